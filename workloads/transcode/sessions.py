"""What is drawn for each stream as it arrives, so that what-ifs see the same streams."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from cyclebed.sim.streams import Streams
from cyclebed.sim.units import SECOND
from cyclebed.workloads.distributions import draws_ps
from cyclebed.workloads.transcode.summary import Entry
from cyclebed.workloads.transcode.table import TranscodeTable


class Session(NamedTuple):
    source: "Source"
    entry: Entry
    length_ps: int
    phase_ps: int
    """From its admission to its first frame: one to two frames' time.

    Were it fixed, streams that arrive a whole number of frames apart would send theirs at the same
    instants. Were it shorter, one that takes over a full CU would leave it a backlog for good.
    """


@dataclass(frozen=True, eq=False)
class Source:
    """The streams of one workload."""

    name: str
    table: TranscodeTable
    entries: list[Entry]
    mean_session_ps: float

    def sessions_ps(self, streams: Streams, name: str) -> Iterator[int]:
        """Endless. They are 0 where a trace gives each stream its own."""
        return draws_ps(self.table.session or "0 s", streams, name)

    def sessions(self, streams: Streams, name: str) -> Iterator[Session]:
        """Endless, from the random streams under that name."""
        ladders = streams.choices(f"{name}/mix", [entry.weight for entry in self.entries])
        sessions_ps = self.sessions_ps(streams, f"{name}/session")
        phases = streams.generator(f"{name}/phase")
        for index, session_ps in zip(ladders, sessions_ps, strict=True):
            entry = self.entries[index]
            phase_ps = int((1 + phases.random()) * SECOND / entry.ladder.source.fps)
            yield Session(self, entry, session_ps, phase_ps)
