from collections.abc import Callable
from typing import Any

from cyclebed.devices.machine import Machine


def kernel_models(machine: Machine) -> dict[str, Callable[..., Any] | None]:
    raise NotImplementedError
