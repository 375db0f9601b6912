"""A compiled network, mapped for one type of machine. All loaded copies share it."""

from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cyclebed.devices.figures import Spec
from cyclebed.devices.neuron.mapper import Mapped, map_stages
from cyclebed.devices.neuron.mapper.repeats import shorten
from cyclebed.devices.neuron.mapper.stages import Stage, fuse
from cyclebed.devices.neuron.options import Options
from cyclebed.devices.neuron.program import Program
from cyclebed.devices.neuron.solo import Solo, run_alone
from cyclebed.models.graph import Graph

_PHASES = 16


class Phase(NamedTuple):
    """A stretch of an execution, as its HBM stack sees it."""

    duration_ps: int
    hbm_bytes: float


class Executable:
    """Mapping and timing happen when first needed. `merge=False` simulates every tile and layer."""

    def __init__(self, graph: Graph, options: Options, spec: Spec, *, merge: bool = True) -> None:
        self.graph = graph
        self.options = options
        self.spec = spec
        self._merge = merge

    @cached_property
    def stages(self) -> list[Stage]:
        return fuse(self.graph)

    @cached_property
    def program(self) -> Program:
        """With every layer. Its labels index `stages`."""
        return self._mapped.program

    @property
    def solo(self) -> Solo:
        return self._timed[0]

    @cached_property
    def duration_ps(self) -> int:
        """From the first instruction to the last, without neighbours."""
        return self.solo.duration_ps

    @cached_property
    def phases(self) -> list[Phase]:
        edges = np.linspace(0, self.duration_ps, _PHASES + 1).round()
        moved = np.diff(self.solo.bytes_moved_by(edges)) * self.options.lnc
        return [
            Phase(int(end - start), float(size_bytes))
            for (start, end), size_bytes in zip(pairwise(edges), moved, strict=True)
        ]

    @cached_property
    def constant_bytes(self) -> int:
        elements = sum(tensor.elements for tensor in self.graph.constants)
        return elements * self.options.precision.weight_bytes

    @property
    def scratch_bytes(self) -> int:
        return self._timed[1] * self.options.lnc

    @property
    def code_bytes(self) -> int:
        return len(self.solo.rows) * self.options.lnc * self.spec.whole("compiler.instruction_size")

    @cached_property
    def _mapped(self) -> Mapped:
        return map_stages(dict(enumerate(self.stages)), self.spec, self.options, merge=self._merge)

    @cached_property
    def _timed(self) -> tuple[Solo, int]:
        if self._merge and (shortened := shorten(self.stages)):
            stages, repeats = shortened
            program, scratch_bytes = map_stages(stages, self.spec, self.options)
            if solo := run_alone(program, self.spec, self.options.lnc).lengthened(repeats):
                return solo, scratch_bytes
        return run_alone(self.program, self.spec, self.options.lnc), self._mapped.scratch_bytes
