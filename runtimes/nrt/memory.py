"""What one process keeps in HBM for one logical core."""

from collections import Counter
from math import ceil

from cyclebed.devices.neuron.executable import Executable
from cyclebed.devices.neuron.logical_core import LogicalCore

SharedWeights = Counter[Executable]
"""The loaded copies of each network that use one set of weights."""


class CoreMemory:
    """Takes from the core's stack, and raises OutOfMemory, unchanged, when that is full."""

    def __init__(self, core: LogicalCore, page_bytes: int, shared: SharedWeights | None) -> None:
        self.used_bytes = 0
        self._core = core
        self._page_bytes = page_bytes
        self._shared = shared
        self._models: list[Executable] = []

    @property
    def limit_bytes(self) -> int:
        return self._core.stack.capacity.limit_bytes

    def take(self, size_bytes: int, what: str) -> None:
        self._core.stack.capacity.take(size_bytes, what)
        self.used_bytes += size_bytes

    def give_back(self, size_bytes: int) -> None:
        self._core.stack.capacity.give_back(size_bytes)
        self.used_bytes -= size_bytes

    def add_model(self, executable: Executable) -> None:
        name = executable.graph.name
        # Weights come first: a network that is far too large is then not even mapped.
        self._core.stack.capacity.check(self._weight_bytes(executable), f"For its weights, {name}")
        self.take(sum(self.needs(executable).values()), name)
        self._models.append(executable)
        if self._shared is not None:
            self._shared[executable] += 1

    def remove_model(self, executable: Executable) -> None:
        self._models.remove(executable)
        if self._shared is not None:
            self._shared[executable] -= 1
        self.give_back(sum(self.needs(executable).values()))

    def needs(self, executable: Executable) -> dict[str, int]:
        """What one more copy would add, in the categories of neuron-monitor."""
        spec, models = executable.spec, self._models
        core_code_bytes = len(self._core.cores) * spec.whole("runtime.core_code_size")
        # A core runs one model at a time, so all share the scratchpad of the neediest.
        scratchpad_bytes = self._scratchpad_bytes([*models, executable])
        return {
            "constants": self._weight_bytes(executable),
            "model_code": executable.code_bytes + (0 if models else core_code_bytes),
            "model_shared_scratchpad": scratchpad_bytes - self._scratchpad_bytes(models),
            "runtime_memory": spec.whole("runtime.model_overhead"),
        }

    def _weight_bytes(self, executable: Executable) -> int:
        return 0 if self._shared and self._shared[executable] else executable.constant_bytes

    def _scratchpad_bytes(self, models: list[Executable]) -> int:
        largest = max((model.scratch_bytes for model in models), default=0)
        return ceil(largest / self._page_bytes) * self._page_bytes
