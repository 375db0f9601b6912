"""What every simulated machine has, whatever its accelerator."""

from typing import Literal

from cyclebed.devices.cpu.host import HostCpu
from cyclebed.devices.figures import Spec
from cyclebed.sim.recorder import Recorder

Detail = Literal["tile", "request"]


class Machine:
    def __init__(self, name: str, spec: Spec, recorder: Recorder, detail: Detail) -> None:
        self.name = name
        self.spec = spec
        self.recorder = recorder
        self.clock = recorder.clock
        self.detail = detail
        self.cpu = HostCpu(name, spec, recorder)
