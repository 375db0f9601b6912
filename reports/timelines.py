"""The report's timelines: a few executions among their copies, and the inside of one."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from cyclebed.reports.plots import BLUE, GREY, PALETTE, rows_figure, time_unit
from cyclebed.reports.recording import Recording
from cyclebed.reports.resources import LABELS, rank
from cyclebed.sim.meter import Floats, accumulated
from cyclebed.sim.recorder import Span

_EXECUTIONS_SHOWN, _MOST_TRACKS, _MOST_BARS = 8, 24, 1500
_SLICES = 400
_LONGEST_NAME = 44


def calls(recording: Recording) -> Figure | None:
    """Cores, links and threads, over the first few executions after the warm-up."""
    executions = _executions(recording)
    if executions:
        lead_ps = executions[0].end_ps - executions[0].start_ps
        start_ps = max(executions[0].start_ps - lead_ps, recording.warmup_ps)
        same_core = [span for span in executions if span.track == executions[0].track]
        end_ps = min(same_core[:_EXECUTIONS_SHOWN][-1].end_ps + lead_ps, recording.now_ps)
    else:
        start_ps, end_ps = recording.warmup_ps, recording.now_ps
    shown = _within(recording.spans, start_ps, end_ps)
    present = dict.fromkeys(span.track for span in shown)
    hardware = [name for name in recording.resources if name in present]
    tracks = list(dict.fromkeys([*hardware, *sorted(present)]))[:_MOST_TRACKS]  # threads come last
    shown = [span for span in shown if span.track in tracks]
    if len(shown) > _MOST_BARS:  # spans are in the order of their ends
        end_ps = shown[_MOST_BARS].end_ps
        shown = _within(shown, start_ps, end_ps)
    return _bars(shown, {track: track for track in tracks}, start_ps, end_ps) if shown else None


class Inside:
    """The instructions of the first execution that has any on record."""

    def __init__(self, recording: Recording) -> None:
        first = recording.instructions[0]
        self.core = first.track.rpartition("/")[0]
        self.execution = next(
            span
            for span in recording.spans
            if span.track == self.core and span.start_ps <= first.start_ps < span.end_ps
        )
        self._tracks = {
            name: LABELS[entry["kind"]]
            for name, entry in sorted(recording.resources.items(), key=lambda e: rank(e[1]["kind"]))
            if name.rpartition("/")[0] == self.core
        }
        _, _, start_ps, end_ps = self.execution
        self._spans = [
            Span(span.track, span.name, span.start_ps - start_ps, span.end_ps - start_ps)
            for span in _within(recording.instructions, start_ps, end_ps)
            if span.track in self._tracks
        ]
        self._length_ps = end_ps - start_ps
        self._zoom_ps = self._zoom()

    def whole(self) -> Figure:
        """How busy each engine is, slice by slice."""
        figure, axes = rows_figure(list(self._tracks.values()), 0.34)
        unit_ps, unit = time_unit(self._length_ps)
        edges_ps = np.linspace(0, self._length_ps, _SLICES + 1)
        for row, track in enumerate(self._tracks):
            busy = _busy_share([span for span in self._spans if span.track == track], edges_ps)
            floor = row + 0.92
            axes.stairs(
                floor - 0.84 * busy, edges_ps / unit_ps, baseline=floor, fill=True, color=BLUE
            )
            axes.axhline(floor, color=GREY, linewidth=0.3)
        start_ps, end_ps = self._zoom_ps
        if end_ps - start_ps < self._length_ps:
            axes.axvspan(
                start_ps / unit_ps, end_ps / unit_ps, color=PALETTE[1], alpha=0.25, linewidth=0
            )
        axes.set(xlim=(0, self._length_ps / unit_ps), xlabel=f"time in the execution ({unit})")
        return figure

    def close_up(self) -> Figure:
        """Single instructions, coloured by operator."""
        return _bars(_within(self._spans, *self._zoom_ps), self._tracks, *self._zoom_ps)

    def _zoom(self) -> tuple[int, int]:
        """From the middle on, for as many operators and bars as can be told apart."""
        ordered = sorted(self._spans, key=lambda span: span.start_ps)
        if len(ordered) <= _MOST_BARS // 3 and len({span.name for span in ordered}) <= len(PALETTE):
            return 0, self._length_ps
        later, names = ordered[len(ordered) // 2 :][: _MOST_BARS // 3], set[str]()
        for span in later:
            names.add(span.name)
            if len(names) >= len(PALETTE):
                break
        return later[0].start_ps, max(span.start_ps, later[0].end_ps)


def _executions(recording: Recording) -> list[Span]:
    cores = {
        name
        for name, entry in recording.resources.items()
        if entry["kind"] in ("core", "cu", "npu")
    }
    return [span for span in recording.spans if span.track in cores]


def _within(spans: Iterable[Span], start_ps: int, end_ps: int) -> list[Span]:
    return [span for span in spans if span.end_ps > start_ps and span.start_ps < end_ps]


def _busy_share(spans: list[Span], edges_ps: Floats) -> Floats:
    starts, ends = np.array([span[2:] for span in spans], np.float64).reshape(-1, 2).T
    return np.diff(accumulated(starts, ends, ends - starts, edges_ps)) / np.diff(edges_ps)


def _bars(spans: list[Span], tracks: dict[str, str], start_ps: int, end_ps: int) -> Figure:
    time_ps = Counter[str]()
    for span in spans:
        time_ps[span.name] += span.end_ps - span.start_ps
    names = [name for name, _ in time_ps.most_common()]
    least_ps = (end_ps - start_ps) / _SLICES  # a shorter bar would vanish under its outline
    colours = dict(zip(names, PALETTE, strict=False))
    legend = [Patch(color=colour, label=_shortened(name)) for name, colour in colours.items()]
    legend += [Patch(color=GREY, label="others")] * (len(names) > len(colours))
    columns = 4 if max(len(str(patch.get_label())) for patch in legend) <= 28 else 2
    below_in = 0.6 + 0.2 * -(-len(legend) // columns)
    figure, axes = rows_figure(list(tracks.values()), 0.26, below_in)

    unit_ps, unit = time_unit((end_ps - start_ps) * 10)
    by_track: defaultdict[str, list[Span]] = defaultdict(list)
    for span in spans:
        by_track[span.track].append(span)
    for row, track in enumerate(tracks):
        bars = by_track[track]
        axes.broken_barh(
            [
                (span.start_ps / unit_ps, max(span.end_ps - span.start_ps, least_ps) / unit_ps)
                for span in bars
            ],
            (row + 0.12, 0.76),
            facecolors=[colours.get(span.name, GREY) for span in bars],
            edgecolor="white",
            linewidth=0.25,
        )
    axes.set(xlim=(start_ps / unit_ps, end_ps / unit_ps), xlabel=f"time ({unit})")
    figure.legend(handles=legend, loc="lower center", ncols=columns, handlelength=1)
    return figure


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else "…" + name[1 - _LONGEST_NAME :]
