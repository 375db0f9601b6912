from typing import Any

from cyclebed.devices.machine import Machine


def load_plugin(machine: Machine, name: str, plugin: Any) -> None:
    raise NotImplementedError
