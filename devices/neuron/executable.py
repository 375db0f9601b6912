"""A compiled network or kernel, mapped for one type of machine. All loaded copies share it."""

import json
import sys
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, cast

import numpy as np
import simpy

from cyclebed import devices, models, sim
from cyclebed.devices.neuron.kernel.lowering import Lowered, lower
from cyclebed.devices.neuron.kernel.steps import Kernel, as_tensor
from cyclebed.devices.neuron.kernel.tiles import array_of
from cyclebed.devices.neuron.mapper import Mapped, map_stages
from cyclebed.devices.neuron.mapper.repeats import shorten
from cyclebed.devices.neuron.mapper.stages import Stage, fuse
from cyclebed.devices.neuron.options import Options
from cyclebed.devices.neuron.program import Program
from cyclebed.devices.neuron.solo import ROW, UNITS, Solo, run_alone
from cyclebed.devices.spec import Spec
from cyclebed.inputs import cache
from cyclebed.models.graph import Graph, Kind, Operator

_PHASES = 16
_CODE = cache.source_digest(sim, models, devices), sys.version, np.__version__, simpy.__version__
# The parts whose figures a mapping is given. Machines that agree on these share their mappings.
_OF_THE_CORE = (
    "core", "tensor", "vector", "scalar", "gpsimd", "sbuf", "psum", "dma", "hbm", "compiler",
)  # fmt: skip


class Phase(NamedTuple):
    """A stretch of an execution, as its HBM stack sees it."""

    duration_ps: int
    hbm_bytes: float


class _Division(NamedTuple):
    """A way to divide a network among the physical cores of a logical one."""

    cores: int
    split_weights: bool


class _Timed(NamedTuple):
    solo: Solo
    scratch_bytes: int
    division: _Division


class Executable:
    """Mapping and timing happen when first needed. `merge=False` simulates every tile and layer."""

    def __init__(self, graph: Graph, options: Options, spec: Spec, *, merge: bool = True) -> None:
        self.graph = graph
        self.options = options
        self.spec = spec
        self._merge = merge

    @cached_property
    def stages(self) -> list[Stage]:
        """Those of a kernel are the lines that issue its instructions."""
        if not isinstance(self.graph, Kernel):
            return fuse(self.graph)
        results = {site: as_tensor(array_of(step.out)) for site, step in self.lowered.sites.items()}
        return [
            Stage((Operator(f"{site.line} {site.name}", Kind.OPAQUE, (), result),))
            for site, result in results.items()
        ]

    @cached_property
    def lowered(self) -> Lowered:
        """Only a kernel has this."""
        return lower(cast(Kernel, self.graph), self.spec)

    @cached_property
    def program(self) -> Program:
        """With every layer. Its labels index `stages`."""
        if isinstance(self.graph, Kernel):
            return self.lowered.program
        return self._map(dict(enumerate(self.stages)), self._timed.division).program

    @property
    def cores(self) -> int:
        """The physical cores that run it: one, where passing results to another costs too much."""
        return self._timed.division.cores

    @property
    def solo(self) -> Solo:
        return self._timed.solo

    @cached_property
    def duration_ps(self) -> int:
        """From the first instruction to the last, without neighbours."""
        return self.solo.duration_ps

    @cached_property
    def phases(self) -> list[Phase]:
        edges = np.linspace(0, self.duration_ps, _PHASES + 1).round()
        moved = np.diff(self.solo.bytes_moved_by(edges)) * self.cores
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
        return self._timed.scratch_bytes * self.cores

    @property
    def code_bytes(self) -> int:
        return len(self.solo.rows) * self.cores * self.spec.whole("compiler.instruction_size")

    @cached_property
    def _timed(self) -> _Timed:
        if isinstance(self.graph, Kernel):  # which is written for one physical core
            solo = run_alone(self.program, self.spec, 1)
            return _Timed(solo, self.graph.scratch_bytes, _Division(1, split_weights=False))
        figures = {k: v for k, v in self.spec.figures.items() if k.split(".")[0] in _OF_THE_CORE}
        values = sorted((name, figure.value) for name, figure in figures.items())
        key = repr((_CODE, self.graph, self.options, self._merge, values))
        spec = replace(self.spec, figures=figures)
        fresh = Executable(self.graph, self.options, spec, merge=self._merge)
        head, _, rows = cache.cached(key, fresh._entry).partition(b"\n")
        scratch_bytes, division, used = json.loads(head)
        self.spec.use(*used)
        return _Timed(Solo(np.frombuffer(rows, ROW)), scratch_bytes, _Division(*division))

    def _entry(self) -> bytes:
        """A line of JSON, which lists the figures that the mapping used, and then the rows."""
        solo, scratch_bytes, division = self._fastest()
        head = json.dumps([scratch_bytes, division, sorted(self.spec.used)])
        return f"{head}\n".encode() + solo.rows.tobytes()

    def _fastest(self) -> _Timed:
        """Paired cores divide the columns. Where loading weights matters, other ways are tried."""
        lnc = self.options.lnc
        tried = [self._time(_Division(lnc, split_weights=False))]
        solo = tried[0].solo
        if lnc > 1 and solo.busy_ps()[UNITS.index("dma")] > solo.duration_ps / 3:
            tried += map(self._time, (_Division(lnc, split_weights=True), _Division(1, False)))
        return min(tried, key=lambda timed: timed.solo.duration_ps)

    def _time(self, division: _Division) -> _Timed:
        if self._merge and (shortened := shorten(self.stages)):
            stages, repeats = shortened
            program, scratch_bytes = self._map(stages, division)
            if solo := run_alone(program, self.spec, division.cores).lengthened(repeats):
                return _Timed(solo, scratch_bytes, division)
        program, scratch_bytes = self._map(dict(enumerate(self.stages)), division)
        return _Timed(run_alone(program, self.spec, division.cores), scratch_bytes, division)

    def _map(self, stages: dict[int, Stage], division: _Division) -> Mapped:
        options = replace(self.options, lnc=division.cores)
        return map_stages(
            stages, self.spec, options, merge=self._merge, split_weights=division.split_weights
        )
