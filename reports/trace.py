"""The timeline in Chrome's trace event format, which Perfetto opens."""

import json
from collections import defaultdict
from collections.abc import Iterator
from operator import attrgetter

from cyclebed.reports.folder import GENERATOR
from cyclebed.reports.recording import Recording
from cyclebed.sim.recorder import Span
from cyclebed.sim.units import US

FORMAT = 1


def trace_json(recording: Recording) -> str:
    header = {"generator": GENERATOR, "format": FORMAT}
    events = list(_events([*recording.spans, *recording.instructions]))
    return json.dumps({"otherData": header, "displayTimeUnit": "ns", "traceEvents": events})


def _events(spans: list[Span]) -> Iterator[dict[str, object]]:
    """A process for each machine, and a thread for each of its tracks."""
    machines: dict[str, dict[str, list[Span]]] = defaultdict(lambda: defaultdict(list))
    for span in sorted(spans, key=attrgetter("track", "start_ps")):
        group, index, track = span.track.split("/", 2)
        machines[f"{group}/{index}"][track].append(span)
    tid = 0
    for pid, (machine, tracks) in enumerate(machines.items(), 1):
        yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": machine}}
        for track, on_track in tracks.items():
            for lane in _lanes(on_track):
                tid += 1
                where = {"pid": pid, "tid": tid}
                yield {"ph": "M", "name": "thread_name", **where, "args": {"name": track}}
                for _, name, start_ps, end_ps in lane:
                    when = {"ts": start_ps / US, "dur": (end_ps - start_ps) / US}
                    yield {"ph": "X", "name": name, **where, **when}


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
