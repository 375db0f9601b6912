"""One stack of high-bandwidth memory."""

from functools import cached_property

from cyclebed.devices.capacity import Capacity
from cyclebed.devices.spec import Spec
from cyclebed.sim.clock import Action
from cyclebed.sim.link import Link
from cyclebed.sim.recorder import Recorder

_ROUNDING = 1.0001


class HbmStack(Link):
    """Its bandwidth and its room are shared by the cores that it serves, and the host link."""

    def __init__(self, recorder: Recorder, chip_name: str, index: int, spec: Spec) -> None:
        self._stacks = spec.whole("hbm.stacks")
        bytes_per_s = spec.peek("hbm.bandwidth") / self._stacks
        super().__init__(recorder, f"{chip_name}/hbm{index}", "hbm", bytes_per_s)
        self.index = index
        self.demand = 0.0
        """The sum of the peak rates of the executions and the copies that may contend for it."""
        self.coasting: dict[Action, None] = {}
        """For each of those that nothing can hold up yet, what makes it contend after all."""
        self._spec = spec
        self._recorder = recorder

    def has_room_for(self, bytes_per_s: float) -> bool:
        """If not, all executions contend from now on."""
        if self.demand + bytes_per_s <= self.bytes_per_s * _ROUNDING:
            return True
        for contend in list(self.coasting):
            contend()
        return False

    @cached_property
    def capacity(self) -> Capacity:
        size_bytes = self._spec.whole("hbm.capacity") // self._stacks
        return Capacity("its HBM stack", self._recorder.memory(self.name, "hbm", size_bytes))

    @cached_property
    def can_saturate(self) -> bool:
        """Whether all its users at their peaks would want more than it gives.

        If not, none can ever slow another, and their bytes need only be counted.
        """
        spec = self._spec
        spec.use("hbm.bandwidth")
        cores = spec["chip.cores"] / self._stacks
        # Beside its DMA engines, a core may have a copy between tensors under way on one more.
        peak = cores * (spec["dma.engines"] + 2) * spec["dma.engine_bandwidth"]
        return peak + 2 * spec.peek("pcie.bandwidth") > self.bytes_per_s
