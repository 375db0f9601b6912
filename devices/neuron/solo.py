"""One execution on a core that has its HBM stack to itself, instruction by instruction."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from cyclebed.devices.neuron.core import NeuronCore
from cyclebed.devices.neuron.hbm import HbmStack
from cyclebed.devices.neuron.instructions import Dma
from cyclebed.devices.neuron.mapper.repeats import HEAD, TAIL, Repeats
from cyclebed.devices.neuron.program import ENGINES, FIRST_DMA_QUEUE, Program
from cyclebed.devices.neuron.sequencer import ProgramRun
from cyclebed.devices.spec import Spec
from cyclebed.sim.clock import Clock
from cyclebed.sim.meter import Floats, accumulated
from cyclebed.sim.recorder import Recorder

UNITS = (*ENGINES, "dma")
"""What `unit` counts through in a `Solo`."""

ROW = np.dtype(
    [(name, np.int64) for name in ("stream", "label", "start", "end", "bytes", "critical")]
)
_STEADY = 0.004  # the spread of layer times under which a few may stand for all, within 1%


@dataclass(frozen=True)
class Solo:
    """When each instruction of one physical core ran. The others of a logical core do the same."""

    rows: NDArray[Any]

    @classmethod
    def of(cls, run: ProgramRun) -> "Solo":
        critical = _critical_path(run)
        rows = []
        for number, stream in run.streams.items():
            timed = zip(stream.instructions, stream.starts, stream.ends, strict=True)
            for each, start, end in timed:
                size_bytes = each.work.size_bytes if isinstance(each.work, Dma) else 0
                on_path_ps = critical.get((number, end), 0)
                rows.append((number, each.label, start, end, size_bytes, on_path_ps))
        return cls(np.array(rows, dtype=ROW))

    @property
    def duration_ps(self) -> int:
        return int(self.rows["end"].max(initial=0))

    @property
    def hbm_bytes(self) -> int:
        return int(self.rows["bytes"].sum())

    @property
    def units(self) -> NDArray[np.int64]:
        """For each instruction, the index in `UNITS` of what ran it."""
        return cast(NDArray[np.int64], np.minimum(self.rows["stream"], FIRST_DMA_QUEUE))

    def busy_ps(self) -> list[float]:
        """For each of `UNITS`."""
        return self._by_unit(self.rows["end"] - self.rows["start"])

    def critical_ps(self) -> list[float]:
        """For each of `UNITS`, its part of the chain of instructions that sets the duration."""
        return self._by_unit(self.rows["critical"])

    def bytes_moved_by(self, times_ps: Floats) -> Floats:
        transfers = self.rows[self.rows["bytes"] > 0]
        return accumulated(transfers["start"], transfers["end"], transfers["bytes"], times_ps)

    def lengthened(self, repeats: Repeats) -> "Solo | None":
        """Put back the layers left out, or return None unless the run had become steady."""
        rows, label = self.rows, self.rows["label"]
        simulated = [*range(HEAD), repeats.count - TAIL]
        layers = [rows[np.isin(label, repeats.layer(index))] for index in simulated]
        periods = []
        for stream in np.unique(layers[-2]["stream"]):
            ends = [layer["end"][layer["stream"] == stream].max(initial=0) for layer in layers]
            periods += np.diff(ends[1:]).tolist()
        if not periods or max(periods) - min(periods) > _STEADY * max(periods):
            return None

        period_ps = round(sum(periods) / len(periods))
        parts = [rows[label < repeats.layer(HEAD).start]]
        for copy in range(1, repeats.left_out + 1):
            parts.append(_shifted(layers[HEAD - 1], copy * period_ps, copy * repeats.period))
        rest = rows[label >= repeats.layer(HEAD).start]
        return Solo(np.concatenate([*parts, _shifted(rest, repeats.left_out * period_ps, 0)]))

    def _by_unit(self, times_ps: NDArray[np.int64]) -> list[float]:
        return cast(list[float], np.bincount(self.units, times_ps, len(UNITS)).tolist())


def run_alone(program: Program, spec: Spec, lnc: int) -> Solo:
    """Run a program on each physical core of a logical one, on a clock of its own."""
    recorder = Recorder(Clock())
    stack = HbmStack(recorder, "chip", 0, spec)
    spec.use("hbm.bandwidth")
    cores = [NeuronCore(recorder, f"core{index}", spec, stack) for index in range(lnc)]
    runs = [ProgramRun(core, program, lambda: None) for core in cores]
    recorder.clock.advance()
    return Solo.of(runs[0])


def _critical_path(run: ProgramRun) -> dict[tuple[int, int], int]:
    """Walk back from the last instruction, each time to the one whose end let it start.

    Returns what each on that path added, its latency included, by its stream and its end.
    """
    by_end = {
        end: (number, start)
        for number, stream in run.streams.items()
        for start, end in zip(stream.starts, stream.ends, strict=True)
        if end > start
    }
    path, end = {}, max(by_end, default=0)
    while end in by_end:
        number, start = by_end[end]
        cause = start if start in by_end else start - run.streams[number].latency_ps
        path[number, end], end = end - cause, cause
    return path


def _shifted(rows: NDArray[Any], time_ps: int, labels: int) -> NDArray[Any]:
    rows = rows.copy()
    rows["start"] += time_ps
    rows["end"] += time_ps
    rows["label"] += labels
    return rows
