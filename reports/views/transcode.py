"""The view of a `transcode` workload. docs/transcoding.md defines its metrics."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, NotRequired

from cyclebed.reports.metrics.confidence import ENOUGH_IN_A_TAIL
from cyclebed.reports.summary import Finding, Statistics, Table, WorkloadSummary, share_bounds
from cyclebed.reports.views.base import Pooling, View
from cyclebed.reports.wording import percent, plural, statistics, time_ms
from cyclebed.sim.units import significant

_REJECTIONS = ("rejected", "rejected_by_resource", "rejected_by_fragmentation")
_COUNTS = {
    "fits_card": "fit card",
    "fits_fleet": "fit fleet",
    "admitted": "admitted",
    "rejected": "rejected",
}


class TranscodeSummary(WorkloadSummary):
    offered_streams: NotRequired[float | None]
    admitted: int
    waiting: int
    waits: bool
    wait_ms: Statistics
    rejected_share: float
    rejected_share_ci: list[float] | None
    rejected_by_limit: dict[str, int]
    rejected_by_resource: dict[str, int]
    rejected_by_fragmentation: int
    frames: int
    late_frames: int
    frame_latency_ms: Statistics
    streams_running: dict[str, float]
    stranded_share: float | None
    interruptions: int
    off_air_s: float
    ladders: dict[str, Table]


class TranscodeView(View):
    """Its requests are streams. Few end within a run, so they count once they are admitted."""

    summary: TranscodeSummary

    COLUMNS: ClassVar[Mapping[str, str]] = {
        "admitted": "admitted",
        "frames": "frames",
        "late_frames": "late frames",
    }
    POOLING: ClassVar[Pooling] = dict.fromkeys(
        (*COLUMNS, *_REJECTIONS, "rejected_by_limit", "waiting", "interruptions", "off_air_s"), sum
    )
    NOUN = "streams"
    UNIT_COST = "cost_per_stream_hour"
    TEMPLATE = "streams.html.jinja"
    LATENCY = "frame_latency"
    RATE = THROUGHPUT = SERVED = "admitted"
    IS_AWAITED = False
    NEAR_THE_LIMIT = "Streams are turned away"

    def figures(self) -> dict[str, str]:
        return {
            "Streams running": significant(self.summary["streams_running"]["mean"]),
            "Rejected": percent(self.summary["rejected_share"]),
            "Frame p99": time_ms(self.summary["frame_latency_ms"]["p99"]),
        }

    def rows(self) -> Iterator[tuple[str, str]]:
        summary, running = self.summary, self.summary["streams_running"]
        yield self.NOUN, self.outcome()
        if offered := summary.get("offered_streams"):
            yield "asked for", f"{significant(offered)} at once, on average"
        yield "running", f"{significant(running['mean'])} on average, {running['peak']:,} at most"
        if summary["frames"]:
            yield "frames", f"{summary['frames']:,}, of which {summary['late_frames']:,} late"
            yield "frame latency", statistics(summary["frame_latency_ms"])
        if summary["waits"]:
            yield "wait", statistics(summary["wait_ms"])
        if summary["stranded_share"] is not None:
            yield "stranded", f"{percent(summary['stranded_share'])} of capacity"
        yield from self.details().items()

    def details(self) -> dict[str, str]:
        """What the counts and latencies of its ladders do not show. Older results have none."""
        ladders = self.summary["ladders"].items()
        notes = {
            "lookahead": [
                f"{name}: {plural(each['lookahead_depth'], 'frame')}, which adds "
                f"{time_ms(each['lookahead_ms'])} to frame latency"
                for name, each in ladders
                if each.get("lookahead_depth")
            ],
            "rating": [
                f"{name}: {each['fits_card']:,} fit a card, but plan for at most {rated:,}"
                for name, each in ladders
                if (rated := _overrated(each))
            ],
        }
        return {label: "; ".join(texts) for label, texts in notes.items() if texts}

    def table(self) -> list[dict[str, str | int]]:
        return [
            {"ladder": name}
            | {heading: each[key] for key, heading in _COUNTS.items() if key in each}
            | {"limit hit": self.shortages(each)}
            for name, each in self.summary["ladders"].items()
        ]

    def outcome(self) -> str:
        summary = self.summary
        text = (
            f"{summary['admitted']:,} of {summary['offered']:,} admitted, {summary['rejected']:,} "
            f"rejected ({percent(summary['rejected_share'])})"
        )
        return f"{text}, {summary['waiting']:,} still waiting" if summary["waiting"] else text

    def findings(self, name: str, table: Table) -> Iterator[Finding]:
        if rejected := self.summary["rejected"]:
            text = f"{name} rejected {plural(rejected, 'stream')}: {self.shortages(self.summary)}."
            if fragmented := self.summary["rejected_by_fragmentation"]:
                text += f" For {fragmented:,} of them, the devices together had room."
            yield Finding("rejections", name, text, {key: self[key] for key in _REJECTIONS})

    def fits(self) -> list[str]:
        return [
            f"{name} alone: {plural(each['fits_card'], 'stream')} fit a card, and "
            f"{each['fits_fleet']:,} the fleet"
            + (f", but plan for at most {rated:,} a card." if (rated := _overrated(each)) else ".")
            for name, each in self.summary["ladders"].items()
            if "fits_card" in each  # which older results lack
        ]

    def deployment(self, table: Table) -> dict[str, Any]:
        return {"notes": self.fits(), "streams": self.summary["offered_streams"]}

    def overload(self, name: str) -> Finding:
        usual, waiting = super().overload(name), self.summary["waiting"]
        text = f"{name} is overloaded: {waiting:,} streams were left waiting."
        return usual._replace(text=text, evidence=usual.evidence | {"waiting": waiting})

    def doubts(self, name: str) -> Iterator[str]:
        bounds, offered = share_bounds(self.summary), self.summary["offered"]
        bound = bounds.get("rejected") or bounds.get("lost")
        if bound and (share := bound["bound_share"]) and offered * share < ENOUGH_IN_A_TAIL:
            yield (
                f"{name} had only {offered:,} streams, too few to tell whether {percent(share)} "
                "are rejected in the long run."
            )

    @classmethod
    def unit_costs(
        cls, workloads: Sequence[TranscodeSummary], per_hour: float
    ) -> dict[str, float | None]:
        if not (streams := sum(each["streams_running"]["mean"] for each in workloads)):
            return {}
        return {"an hour of one stream": per_hour / streams, "a million requests": None}

    @staticmethod
    def shortages(streams: Table) -> str:
        """Why the streams of a workload, or of one of its ladders, were rejected."""
        counts = streams["rejected_by_resource"]
        return ", ".join(f"{count:,} for {name}" for name, count in counts.items())


def _overrated(ladder: Table) -> int | None:
    """The card's rating, if more streams than that are admitted."""
    rated: int | None = ladder.get("rated_at_most")
    return rated if rated and ladder["fits_card"] > rated else None
