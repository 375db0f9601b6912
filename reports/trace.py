"""The timeline in Chrome's trace event format, which Perfetto opens."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np

from cyclebed.reports.folder import GENERATOR
from cyclebed.reports.metrics.recording import Recording
from cyclebed.reports.metrics.resources import machine_of
from cyclebed.reports.plots import series, timelines
from cyclebed.sim.meter import BINS, Floats
from cyclebed.sim.recorder import MACHINES_OVER_TIME, Span
from cyclebed.sim.units import US

FORMAT = 1

Event = dict[str, object]

_WHOLE_RUN = "workloads and fleet"
_MOST_COUNTERS, _MOST_LANES = 400, 16
_NS = 1000


def trace_json(recording: Recording) -> str:
    header = {"generator": GENERATOR, "format": FORMAT}
    processes: defaultdict[str, int] = defaultdict(count(1).__next__)
    events = [*_bars_and_arrows(recording, processes), *_counters(recording, processes)]
    names = [
        {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}
        for name, pid in processes.items()
    ]
    return json.dumps({"otherData": header, "displayTimeUnit": "ns", "traceEvents": names + events})


def _bars_and_arrows(recording: Recording, processes: dict[str, int]) -> Iterator[Event]:
    """A process for each machine, and a thread for each of its tracks."""
    spans, arrows = timelines.with_calls(recording)
    working = set(map(machine_of, {span.track for span in spans}))
    served = {name for each in recording.requests for name in each.rows.machine[:1000].tolist()}
    machines = sorted(working | served - {""}, key=lambda name: (len(name), name))
    end_ps = max((span.end_ps for span in spans), default=recording.now_ps)
    executions = (x for x in spans if recording.resources.get(x.track, {}).get("kind") != "pcie_in")
    stages, more_arrows = timelines.request_spans(
        recording, machines[:MACHINES_OVER_TIME], end_ps, executions, _MOST_LANES
    )
    arrows, tids = [*arrows, *more_arrows], count(1)
    places: dict[Span, Event] = {span: {} for arrow in arrows for span in arrow}
    tracks = timelines.tracks_of([*spans, *stages, *recording.instructions])
    for track in sorted(tracks):
        for lane in _lanes(tracks[track]):
            where: Event = {"pid": processes[machine_of(track)], "tid": next(tids)}
            name = track.split("/", 2)[-1]
            yield {"ph": "M", "name": "thread_name", **where, "args": {"name": name}}
            for span in lane:
                # Perfetto keeps nanoseconds. Rounded one by one, neighbours would overlap.
                start_ns, end_ns = span.start_ps // _NS, span.end_ps // _NS
                when = {"ts": start_ns / _NS, "dur": (end_ns - start_ns) / _NS}
                yield {"ph": "X", "name": span.name, **where, **when}
                if span in places:  # an arrow binds to the bar that encloses its time
                    places[span] = where | {"ts": (start_ns + min(end_ns - start_ns, 2) // 2) / _NS}
    for number, (source, target) in enumerate(arrows, 1):
        flow = {"name": "execution", "cat": "flow", "id": number}
        yield {"ph": "s", **flow, **places[source]}
        yield {"ph": "f", "bp": "e", **flow, **places[target]}


def _counters(recording: Recording, processes: dict[str, int]) -> Iterator[Event]:
    edges_ps = recording.history.edges_ps
    for history, unit, scale in (
        (recording.history, "percent", 100),
        (recording.occupancy, "bytes used", 1),
    ):
        for name, values in list(history.by_resource.items())[:_MOST_COUNTERS]:
            pid = processes[machine_of(name)]
            yield from _counter(pid, name.split("/", 2)[-1], unit, edges_ps, values * scale)
    for name, values in recording.fleet.by_resource.items():
        yield from _counter(processes[_WHOLE_RUN], name, "count", edges_ps, values)
    even_ps = np.linspace(0, float(recording.now_ps), BINS + 1)
    for each in recording.requests if recording.now_ps else ():
        pid = processes[_WHOLE_RUN]
        for name, depths in series.depths(each, even_ps).items():
            yield from _counter(pid, each.name, name, even_ps, depths)
        for name, values in recording.series[each.name].by_resource.items():
            yield from _counter(pid, each.name, name, edges_ps, values)


def _counter(
    pid: int, name: str, unit: str, edges_ps: Floats, values: Floats | Sequence[float]
) -> Iterator[Event]:
    last = None
    for edge_ps, value in zip(edges_ps.tolist(), series.rounded(values), strict=False):
        if value != last:
            yield {"ph": "C", "name": name, "pid": pid, "ts": edge_ps / US, "args": {unit: value}}
        last = value


def _lanes(spans: list[Span]) -> list[list[Span]]:
    """The format lets no bars on a thread overlap, as transfers on a link do."""
    lanes: list[list[Span]] = []
    for span in spans:
        lane = next((lane for lane in lanes if lane[-1].end_ps <= span.start_ps), None)
        if lane is None:
            lanes.append([span])
        else:
            lane.append(span)
    return lanes
