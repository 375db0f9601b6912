"""The start of the timeline on a few machines, from calls and requests down to instructions."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from cyclebed.reports import wording
from cyclebed.reports.metrics.recording import Recording
from cyclebed.reports.metrics.requests import Requests
from cyclebed.reports.metrics.resources import machine_of
from cyclebed.reports.views import view_of
from cyclebed.sim.recorder import Span
from cyclebed.sim.rows import Status
from cyclebed.sim.text import shortened
from cyclebed.sim.units import MS, SECOND

_MOST_MACHINES, _MOST_TRACKS, _MOST_THREADS, _MOST_LANES = 3, 14, 6, 4
_MOST_SPANS, _MOST_REQUESTS = 4000, 400
_ENOUGH_INSTRUCTIONS, _MOST_INSTRUCTIONS = 12_000, 50_000
_EXECUTIONS_IN_VIEW = 4
LONGEST_NAME, _LONGEST_LABEL = 80, 20
_EXECUTING = ("core", "cu", "npu", "gpu")
_NS = 1000

_start = attrgetter("start_ps")


class Arrow(NamedTuple):
    source: Span
    target: Span


def of(recording: Recording) -> dict[str, Any] | None:
    """Times are nanoseconds after `origin_s`.

    A track's `bars` are triples: the time since the last one started, the length, and an index in
    `names`. An arrow is a track and a time, twice.
    """
    machines = _machines(recording)
    spans, arrows = with_calls(recording)
    by_track = tracks_of(span for span in spans if machine_of(span.track) in machines)
    hardware = [name for name in recording.resources if name in by_track]
    others = sorted(by_track.keys() - set(hardware), key=lambda name: (len(name), name))
    share = max(len(machines), 1)
    chosen = [
        track
        for machine in machines
        for tracks, most in ((others, _MOST_THREADS), (hardware, _MOST_TRACKS))
        for track in _some([x for x in tracks if machine_of(x) == machine], most // share + 1)
    ]
    shown = sorted((span for track in chosen for span in by_track[track]), key=_start)[:_MOST_SPANS]
    end_ps = max((span.end_ps for span in shown), default=recording.now_ps)
    executions = [
        x for x in shown if recording.resources.get(x.track, {}).get("kind") in _EXECUTING
    ]
    instructions, opened = _instructions(recording, executions)
    instructions += _operators(recording, instructions, opened)
    stages, more_arrows = request_spans(recording, machines, end_ps, executions, _MOST_LANES)
    if not (bars := tracks_of([*shown, *stages, *instructions])):
        return None

    inner = sorted(tracks_of(instructions), key=_engines_first)
    order = [
        track
        for machine in machines
        for outer in (*tracks_of(stages), *chosen)
        if machine_of(outer) == machine and outer in bars
        for track in (outer, *(x for x in inner if x.rpartition("/")[0] == outer))
    ]
    origin_ps = min(spans[0].start_ps for spans in bars.values())
    names = dict.fromkeys(span.name for span in (*shown, *stages, *instructions))
    index = {name: number for number, name in enumerate(names)}

    def ns(time_ps: int) -> int:
        return (time_ps - origin_ps) // _NS

    def track(name: str) -> dict[str, Any]:
        starts, ends = np.array([(ns(x.start_ps), ns(x.end_ps)) for x in bars[name]]).T
        columns = np.diff(starts, prepend=0), ends - starts, [index[x.name] for x in bars[name]]
        label = name.rpartition("/")[2] if name in inner else name.split("/", 2)[-1]
        return {
            "machine": machine_of(name),
            "name": name,
            "label": shortened(label, _LONGEST_LABEL),
            "is_inner": name in inner,
            "bars": np.column_stack(columns).ravel().tolist(),
        }

    last_ps = max(span.end_ps for spans in bars.values() for span in spans)
    view = _first_view(opened or executions or stages or shown, executions, origin_ps, last_ps)
    return {
        "origin_s": origin_ps / SECOND,
        "length": max(ns(last_ps), 1),
        "view": list(map(ns, view)),
        "opened": [[ns(span.start_ps), ns(span.end_ps)] for span in opened],
        "names": [shortened(name, LONGEST_NAME) for name in index],
        "tracks": list(map(track, order)),
        "arrows": [
            [order.index(a.track), ns(a.start_ps), order.index(b.track), ns(b.start_ps)]
            for a, b in (*arrows, *more_arrows)
            if a.track in order and b.track in order and b.end_ps <= end_ps
        ],
    }


def tracks_of(spans: Iterable[Span]) -> dict[str, list[Span]]:
    """Each in the order of its starts."""
    tracks: defaultdict[str, list[Span]] = defaultdict(list)
    for span in spans:
        tracks[span.track].append(span)
    return {name: sorted(on_track, key=_start) for name, on_track in tracks.items()}


def with_calls(recording: Recording) -> tuple[list[Span], list[Arrow]]:
    """A call that does not block has no bar until an arrow needs one."""
    if not recording.flows:
        return recording.spans, []
    tracks, added, arrows = tracks_of(recording.spans), [], []
    for call, track, start_ps in recording.flows:
        if not (target := _at(tracks.get(track, []), start_ps)):
            continue
        source = _at(tracks.get(call.track, []), call.start_ps)
        if source is None or source.name != call.name:
            added.append(source := call)
        arrows.append(Arrow(source, target))
    return [*recording.spans, *added], arrows


def request_spans(
    recording: Recording,
    machines: Sequence[str],
    end_ps: int,
    executions: Iterable[Span],
    most_lanes: int,
) -> tuple[list[Span], list[Arrow]]:
    """The stages of the first request of each batch, with an arrow to its execution."""
    starting: defaultdict[tuple[str, int], list[Span]] = defaultdict(list)
    for span in executions:
        starting[machine_of(span.track), span.start_ps].append(span)
    spans, arrows = [], []
    for requests in recording.requests[:_MOST_THREADS]:
        for machine in machines if view_of(requests.summary).IS_AWAITED else ():
            for stages in _in_lanes(requests, machine, end_ps, most_lanes):
                spans += stages
                for stage in stages:
                    alike = starting.get((machine, stage.start_ps), ())
                    if stage.name == "execute" and len(alike) == 1:  # else it could be either
                        arrows.append(Arrow(stage, alike[0]))
    return spans, arrows


def _in_lanes(requests: Requests, machine: str, end_ps: int, most: int) -> Iterator[list[Span]]:
    """A request that finds every lane taken is left out."""
    rows = requests.rows
    ended = (rows.status == Status.COMPLETED) & (rows.marks_ps[:, -1] <= end_ps)
    chosen = np.flatnonzero(ended & requests.measured & (rows.machine == machine))
    firsts = np.sort(np.unique(rows.marks_ps[chosen, -1], return_index=True)[1])[:_MOST_REQUESTS]
    free_ps = [0] * most
    for row in chosen[firsts]:
        marks_ps = [int(rows.arrival_ps[row]), *map(int, rows.marks_ps[row])]
        lane = next((lane for lane, ps in enumerate(free_ps) if ps <= marks_ps[0]), None)
        if lane is not None:
            free_ps[lane] = marks_ps[-1]
            track = f"{machine}/{requests.name} #{lane + 1}"
            stages = zip(rows.stages, marks_ps, marks_ps[1:], strict=False)
            yield [
                Span(track, wording.stage(name), *ends)
                for name, *ends in stages
                if len({*ends}) > 1
            ]


def _machines(recording: Recording) -> list[str]:
    """The first of each group on which anything happened."""
    tracks = {span.track for span in recording.spans}
    tracks |= {
        str(name) for each in recording.requests for name in each.rows.machine[:1000] if name
    }
    present, first = set(map(machine_of, tracks)), dict[str, str]()
    detailed = [machine_of(span.track) for span in recording.instructions[:1]]
    for machine in dict.fromkeys([*detailed, *map(machine_of, recording.resources)]):
        if machine in present:
            first.setdefault(machine.partition("/")[0], machine)
    return list(first.values())[:_MOST_MACHINES]


def _some(tracks: list[str], most: int) -> list[str]:
    """Of a machine with many cores, the links of the first are worth more than further cores."""
    if len(tracks) <= most:
        return tracks
    seen, turns = Counter[str](), {}
    for track in tracks:
        kind = track.rpartition("/")[2].rstrip("0123456789")
        seen[kind] += 1
        turns[track] = seen[kind]
    kept = sorted(tracks, key=turns.__getitem__)[:most]
    return [track for track in tracks if track in kept]


def _instructions(recording: Recording, executions: list[Span]) -> tuple[list[Span], list[Span]]:
    """Those of the first executions on one core, and these executions."""
    cores = {span.track for span in executions}
    parents = {x: x.rpartition("/")[0] for x in {span.track for span in recording.instructions}}
    core = next((parents[x.track] for x in recording.instructions if parents[x.track] in cores), "")
    spans = sorted((x for x in recording.instructions if parents[x.track] == core), key=_start)
    opened, first, count = [], None, 0
    for execution in (each for each in executions if each.track == core):
        start, end = (bisect_right(spans, ps - 1, key=_start) for ps in execution[2:])
        if end > start and count < _ENOUGH_INSTRUCTIONS:
            first, count = start if first is None else first, end
            opened.append(execution)
    return spans[first:count][:_MOST_INSTRUCTIONS], opened


def _operators(recording: Recording, instructions: list[Span], opened: list[Span]) -> list[Span]:
    """As in their table, each lasts from the end of all earlier ones' instructions to its own."""
    rows = [row for network in recording.networks for row in network.get("operators", ())]
    whole_ps = round(sum(row["time_ms"] for row in rows) * MS)
    order, spans = list(dict.fromkeys(row["name"] for row in rows)), []
    for track, _, start_ps, end_ps in opened:
        own = [each for each in instructions if start_ps <= each.start_ps < end_ps]
        ends_ps = {each.name: each.end_ps for each in sorted(own, key=attrgetter("end_ps"))}
        first_ps = max(start_ps, max(ends_ps.values(), default=0) - whole_ps)
        so_far_ps = min([first_ps, *(each.start_ps for each in own)])
        for name in order:
            if ends_ps.get(name, 0) > so_far_ps:
                spans.append(Span(f"{track}/operators", name, so_far_ps, ends_ps[name]))
                so_far_ps = ends_ps[name]
    return spans


def _engines_first(track: str) -> tuple[int, str]:
    name = track.rpartition("/")[2]
    starts = ("operators", "tensor", "vector", "scalar", "gpsimd", "dma", "")
    return next(place for place, start in enumerate(starts) if name.startswith(start)), name


def _first_view(
    anchors: list[Span], executions: list[Span], start_ps: int, end_ps: int
) -> tuple[int, int]:
    """A few executions from the first anchor on, with what leads up to them."""
    first = anchors[0]
    alike = [
        x for x in executions or anchors if x.track == first.track and x.end_ps >= first.end_ps
    ]
    # On a camera each bar is only a layer.
    count = _EXECUTIONS_IN_VIEW * len({span.name for span in alike})
    last_ps = alike[:count][-1].end_ps
    margin_ps = max((last_ps - first.start_ps) // 5, first.end_ps - first.start_ps, _NS)
    return max(first.start_ps - margin_ps, start_ps), min(last_ps + margin_ps // 2, end_ps)


def _at(spans: list[Span], time_ps: int) -> Span | None:
    index = bisect_right(spans, time_ps, key=_start) - 1
    return spans[index] if index >= 0 and spans[index].end_ps > time_ps else None
