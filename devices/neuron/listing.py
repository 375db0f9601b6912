"""A kernel's profile as plain data: by instruction, by line, and by engine or DMA queue."""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from cyclebed.devices.neuron.dma import efficiency
from cyclebed.devices.neuron.executable import Executable
from cyclebed.devices.neuron.instructions import Dma
from cyclebed.devices.neuron.kernel.lowering import Site
from cyclebed.devices.neuron.kernel.rules import room
from cyclebed.devices.neuron.kernel.stalls import CAUSES, Timing, timings
from cyclebed.devices.neuron.kernel.steps import Kernel
from cyclebed.devices.neuron.kernel.tiles import Line
from cyclebed.devices.neuron.program import FIRST_DMA_QUEUE
from cyclebed.devices.neuron.solo import UNITS
from cyclebed.inputs.files import read_text
from cyclebed.sim.errors import InputError
from cyclebed.sim.recorder import Recorder
from cyclebed.sim.units import MS, US


class Listing:
    def __init__(self, executable: Executable) -> None:
        self._executable, self._spec = executable, executable.spec
        self._kernel, lowered = cast(Kernel, executable.graph), executable.lowered
        self._sites, self._stream_names = list(lowered.sites), lowered.stream_names
        self._timings = timings(self._kernel, lowered, executable.solo, self._spec)
        self._reason = cache(self._word_reason)

    def summary(self) -> dict[str, Any]:
        by_site: list[list[Timing]] = [[] for _ in self._sites]
        for timing in self._timings:
            by_site[timing.label].append(timing)
        groups = sorted(zip(self._sites, by_site, strict=True), key=lambda group: group[0])
        streams = [
            {"name": self._stream_names[stream], "unit": UNITS[min(stream, FIRST_DMA_QUEUE)]}
            | _totals([t for site, group in groups if site.stream == stream for t in group])
            for stream in sorted({site.stream for site in self._sites}, key=self._place)
        ]
        return {
            "time_ms": self._executable.duration_ps / MS,
            "instructions": len(self._timings),
            **{
                f"{role}_bytes": sum(sizes_bytes)
                for role, (sizes_bytes, _) in room(self._kernel, self._spec).items()
            },
            "streams": streams,
            "lines": [self._line(site, group) for site, group in groups],
        }

    def columns(self) -> dict[str, NDArray[Any]]:
        """A row for each instruction. Times count from the start of the kernel."""
        ids, labels, _, starts, ends, stalls, awaited = zip(*self._timings, strict=True)
        stalls_us, steps = np.array(stalls) / US, self._kernel.steps

        def by_site(values: list[object]) -> NDArray[Any]:
            return np.array(values, dtype=object)[list(labels)]

        written = {tile: str(tile) for tile in {step.out for step in steps}}
        return {
            "id": np.array(ids),
            "stream": by_site([self._stream_names[site.stream] for site in self._sites]),
            "instruction": by_site([site.name for site in self._sites]),
            "line": by_site([str(site.line) for site in self._sites]),
            "writes": np.array([written[step.out] for step in steps], dtype=object),
            "start_us": np.array(starts) / US,
            "end_us": np.array(ends) / US,
            **{f"{cause}_us": each for cause, each in zip(CAUSES, stalls_us.T, strict=True)},
            "waited_for": np.array(awaited, dtype=object),
            "reason": np.array([self._main_reason(each) for each in self._timings], dtype=object),
        }

    def draw_stalls(self, recorder: Recorder) -> None:
        """Add a track for each engine and queue to a timeline that holds one run of the kernel."""
        core_name = recorder.details[0].track.rpartition("/")[0]
        zero_ps = max(span.end_ps for span in recorder.details) - self._executable.duration_ps
        recorder.add_details(self._stall_spans(core_name, zero_ps))

    def _stall_spans(self, core_name: str, zero_ps: int) -> Iterator[tuple[str, str, int, int]]:
        tracks = [f"{core_name}/stalls of {self._stream_names[s.stream]}" for s in self._sites]
        for timing in self._timings:
            if stalled_ps := sum(timing.stalls_ps):
                end_ps = zero_ps + timing.start_ps
                yield tracks[timing.label], self._main_reason(timing), end_ps - stalled_ps, end_ps

    def _place(self, stream: int) -> tuple[int, str]:
        """The engines, then the loads, then the stores."""
        return min(stream, FIRST_DMA_QUEUE), self._stream_names[stream]

    def _line(self, site: Site, group: list[Timing]) -> dict[str, Any]:
        waits_ps = Counter[tuple[str, str]]()
        for timing in group:
            for cause, stall_ps in zip(CAUSES, timing.stalls_ps, strict=True):
                if stall_ps:
                    waits_ps[cause, self._reason_for(timing, cause)] += stall_ps
        runs = Counter[int]()  # the bytes moved, by the length of their runs
        for timing in group:
            if isinstance(timing.work, Dma):
                runs[timing.work.run_bytes] += timing.work.size_bytes
        run_bytes = runs.most_common(1)[0][0] if runs else None
        return {
            "file": site.line.file,
            "line": site.line.number,
            "where": self._where(site.line),
            "source": _source(site.line),
            "instruction": site.name,
            "stream": self._stream_names[site.stream],
            **_totals(group),
            "waits": [
                {"cause": cause, "for": reason, "time_ms": time_ps / MS}
                for (cause, reason), time_ps in waits_ps.most_common()
            ],
            "traffic_bytes": runs.total(),
            "run_bytes": run_bytes,
            "efficiency": run_bytes and efficiency(self._spec, run_bytes),
        }

    def _where(self, line: Line) -> str:
        in_one_file = all(site.line.file == line.file for site in self._sites)
        return f"line {line.number}" if in_one_file else str(line)

    def _main_reason(self, timing: Timing) -> str:
        longest_ps = max(timing.stalls_ps)
        cause = CAUSES[timing.stalls_ps.index(longest_ps)]
        return self._reason_for(timing, cause) if longest_ps else ""

    def _reason_for(self, timing: Timing, cause: str) -> str:
        other = None if timing.awaited is None else self._timings[timing.awaited].label
        return self._reason(cause, timing.label, other)

    def _word_reason(self, cause: str, label: int, awaited_label: int | None) -> str:
        is_dma = self._sites[label].stream >= FIRST_DMA_QUEUE
        if cause == "turn":
            return "the DMA engines" if is_dma else "a memory port"
        if awaited_label is None:
            return "the first start-up"
        where = self._where(self._sites[awaited_label].line)
        return {
            "data": f"data from {where}",
            "buffer": f"a buffer used at {where}",
            "latency": f"start-up after {where}" if is_dma else f"a signal from {where}",
        }[cause]


def _totals(group: list[Timing]) -> dict[str, Any]:
    stalls_ps = [sum(each) for each in zip(*(timing.stalls_ps for timing in group), strict=True)]
    return {
        "count": len(group),
        "busy_ms": sum(timing.end_ps - timing.start_ps for timing in group) / MS,
        "stalled_ms": sum(stalls_ps) / MS,
        "stalls_ms": {cause: ps / MS for cause, ps in zip(CAUSES, stalls_ps, strict=True)},
    }


def _source(line: Line) -> str:
    """Empty, for a kernel that was not read from a file."""
    try:
        return read_text(Path(line.file)).split("\n")[line.number - 1].strip()
    except (InputError, IndexError):
        return ""
