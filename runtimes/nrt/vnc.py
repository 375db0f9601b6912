"""A logical core, as the process that has reserved it sees it."""

from collections.abc import Callable

from cyclebed.devices.neuron.logical_core import LogicalCore
from cyclebed.runtimes.nrt.constants import nrta_xu_t
from cyclebed.runtimes.nrt.memory import CoreMemory
from cyclebed.runtimes.nrt.queues import ExecutionUnit
from cyclebed.runtimes.nrt.status import invalid


class Vnc:
    def __init__(
        self,
        index: int,
        core: LogicalCore,
        memory: CoreMemory,
        queue_depth: int,
        new_unit: Callable[[str, int], ExecutionUnit],
    ) -> None:
        self.index = index
        self.core = core
        self.memory = memory
        self.models = 0
        spec = core.chip.machine.spec
        self.compute = new_unit(f"the compute queue of core {index}", queue_depth)
        depth, count = spec.whole("runtime.tensor_queue_depth"), spec.whole("runtime.tensor_queues")
        tensor_ops = [new_unit(f"tensor queue {n} of core {index}", depth) for n in range(count)]
        depth = spec.whole("collectives.queue_depth")
        collectives = new_unit(f"the collectives queue of core {index}", depth)
        self._units: dict[int, list[ExecutionUnit]] = {
            nrta_xu_t.NRTA_XU_TENSOR_OP: tensor_ops,
            nrta_xu_t.NRTA_XU_COMPUTE: [self.compute],
            nrta_xu_t.NRTA_XU_COLLECTIVES: [collectives],
        }

    def unit(self, xu: int, queue: int) -> ExecutionUnit:
        queues = self._units.get(xu)
        if queues is None:
            raise invalid(f"{xu} is not a type of execution unit.")
        if not 0 <= queue < len(queues):
            numbers = " or ".join(map(str, range(len(queues))))
            raise invalid(f"queue is {queue}, but for {nrta_xu_t(xu).name} it must be {numbers}.")
        return queues[queue]
