"""What every simulated machine has, whatever its accelerator."""

from collections.abc import Callable
from typing import Any, Literal, Self, TypeVar

from cyclebed.devices.cpu.host import HostCpu
from cyclebed.devices.figures import Spec
from cyclebed.devices.health import Health
from cyclebed.sim.recorder import Recorder

T = TypeVar("T")
Detail = Literal["tile", "request"]


class Machine:
    def __init__(self, name: str, spec: Spec, recorder: Recorder, detail: Detail) -> None:
        self.name = name
        self.spec = spec
        self.recorder = recorder
        self.clock = recorder.clock
        self.detail = detail
        self.cpu = HostCpu(name, spec, recorder)
        self.health = Health()
        """Of the machine as a whole."""
        self._states: dict[object, Any] = {}

    def parts(self) -> dict[str, Health]:
        """Those that can fail by themselves, by their names within the machine."""
        return {}

    def state(self, create: Callable[[Self], T]) -> T:
        """This machine's one `create(machine)`: a daemon, or whatever else its processes share."""
        if create not in self._states:
            self._states[create] = create(self)
        state: T = self._states[create]
        return state
