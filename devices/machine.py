"""What every simulated machine has, whatever its accelerator."""

from typing import Literal

from cyclebed.devices.cpu.host import HostCpu
from cyclebed.devices.health import Health
from cyclebed.devices.spec import Spec
from cyclebed.sim.recorder import Recorder
from cyclebed.sim.stateful import Stateful

Detail = Literal["tile", "request"]


class Machine(Stateful):
    def __init__(self, name: str, spec: Spec, recorder: Recorder, detail: Detail) -> None:
        super().__init__()
        self.name = name
        self.spec = spec
        self.recorder = recorder
        self.clock = recorder.clock
        self.detail = detail
        self.cpu = HostCpu(name, spec, recorder)
        self.health = Health()
        """Of the machine as a whole."""

    def parts(self) -> dict[str, Health]:
        """Those that can fail by themselves, by their names within the machine."""
        return {}
