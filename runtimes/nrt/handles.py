"""What the API's opaque handles stand for: tensors, tensor sets and loaded models."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cyclebed.devices.neuron.executable import Executable
from cyclebed.runtimes.handles import Handle
from cyclebed.runtimes.nrt.status import invalid
from cyclebed.runtimes.nrt.vnc import Vnc
from cyclebed.sim.clock import Action
from cyclebed.sim.storage import Storage
from cyclebed.sim.threads import Waiter


@dataclass(slots=True, eq=False)
class Allocation:
    """Memory that a tensor and its slices share. It is freed with the last of them."""

    storage: Storage
    vnc: Vnc | None = None
    """None for host memory."""
    address: int = 0
    free: Action | None = None
    users: int = 0


class Tensor(Handle):
    def __init__(self, name: str | None) -> None:
        self.what = f"tensor {name!r}" if name else "an unnamed tensor"
        self.allocation: Allocation | None = None
        self.offset = self.size = 0
        self.completions = 0
        """The executions that have written it."""
        self.watchers: list[Waiter] = []
        self.pending_writes = 0

    def attach(self, allocation: Allocation, offset: int, size: int) -> None:
        allocation.users += 1
        self.release()
        self.allocation, self.offset, self.size = allocation, offset, size

    def release(self) -> None:
        if allocation := self.allocation:
            self.allocation = None
            allocation.users -= 1
            if not allocation.users and allocation.free:
                allocation.free()
        self._wake_watchers()

    def region(self, offset: int, size: int) -> "Region":
        if self.allocation is None:
            raise invalid(f"{self.what} has no storage. Attach a buffer to it first.")
        if offset < 0 or size < 0 or offset + size > self.size:
            raise invalid(
                f"{size} bytes at offset {offset} are outside {self.what}, which has {self.size}."
            )
        allocation = self.allocation
        return Region(self, allocation.storage, allocation.vnc, self.offset + offset, size)

    def count_completion(self) -> None:
        self.completions += 1
        self._wake_watchers()

    def _wake_watchers(self) -> None:
        while self.watchers:
            self.watchers.pop().wake()


@dataclass(slots=True)
class Region:
    """A checked range of a tensor's bytes."""

    tensor: Tensor
    storage: Storage
    vnc: Vnc | None
    start: int
    size: int


class TensorSet(Handle):
    def __init__(self) -> None:
        self.what = "a tensor set"
        self.tensors: dict[str, Tensor] = {}


class Model(Handle):
    def __init__(self, executable: Executable, vnc: Vnc, timeout_ps: int) -> None:
        self.what = f"model {executable.graph.name!r}"
        self.executable = executable
        self.vnc = vnc
        self.timeout_ps = timeout_ps
        self.launch_ps = executable.spec.whole("runtime.launch")
        self.compute_outputs: Callable[[dict[str, Any]], Any] | None = None
        vnc.memory.add_model(executable)
        vnc.models += 1

    def upload(self, done: Action) -> None:
        """Take the time that loading takes."""
        executable = self.executable
        size_bytes = executable.constant_bytes + executable.code_bytes
        self.vnc.core.write(size_bytes, done, host_ps=executable.spec.whole("runtime.load"))

    def release(self) -> None:
        self.vnc.memory.remove_model(self.executable)
        self.vnc.models -= 1
