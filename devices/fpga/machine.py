"""A host with FPGA devices, which start empty."""

from cyclebed.devices.fpga.device import FpgaDevice
from cyclebed.devices.health import Health
from cyclebed.devices.machine import Detail, Machine
from cyclebed.devices.spec import Spec
from cyclebed.sim.recorder import Recorder


class FpgaMachine(Machine):
    def __init__(self, name: str, spec: Spec, recorder: Recorder, detail: Detail) -> None:
        super().__init__(name, spec, recorder, detail)
        self.devices = [FpgaDevice(self, index) for index in range(spec.whole("devices"))]

    def parts(self) -> dict[str, Health]:
        return {f"device{device.index}": device.health for device in self.devices}
