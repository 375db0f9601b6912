"""The view of an `llm` workload. docs/llm.md defines its metrics."""

from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

from cyclebed.reports.summary import Finding, Interval, Statistics, Table, WorkloadSummary
from cyclebed.reports.views.base import Pooling, View
from cyclebed.reports.wording import percent, stage, statistics, time_ms
from cyclebed.sim.units import significant

_MUCH_PADDING = 1.5


class LlmSummary(WorkloadSummary):
    ttft_ms: Statistics
    ttft_ci_ms: dict[str, Interval | None]
    tpot_ms: Statistics
    tpot_ci_ms: dict[str, Interval | None]
    itl_ms: Statistics
    server: str
    max_seq_len: int
    input_tokens: int
    output_tokens: int
    tokens_per_s: float
    goodput_per_s: float
    padding_share: float
    mean_prefill_tokens: dict[str, float]
    prefix_hit_share: float
    kv_occupancy: dict[str, float]
    cost_per_million_tokens: float | None


class LlmView(View):
    summary: LlmSummary

    POOLING: ClassVar[Pooling] = {"input_tokens": sum, "output_tokens": sum}
    COLUMNS: ClassVar[Mapping[str, str]] = {
        "output_tokens": "output tokens",
        "goodput_per_s": "goodput a second",
    }
    KEY_TIMES = ("ttft", "tpot")
    WAITS_IN = ("latency", "ttft")
    HIDES_HEADROOM = "decoding keeps cores busy at any load"

    def details(self) -> dict[str, str]:
        mean, peak = (percent(self.summary["kv_occupancy"][key]) for key in ("mean", "peak"))
        put_out = f"{self.summary['output_tokens']:,} put out, {significant(self.tokens_per_s())}/s"
        details = {"tokens": f"{put_out}; KV cache {mean} full on average, {peak} at most"}
        if "server" in self.summary:  # which older results lack
            details |= self._of_the_server()
        return details

    def _of_the_server(self) -> dict[str, str]:
        summary = self.summary
        text = f"{summary['server']}; {percent(summary['padding_share'])} of its work is padding"
        if summary["prefix_hit_share"]:
            text += f"; {percent(summary['prefix_hit_share'])} of prompt tokens were cached"
        details = {"server": text}
        if summary["slo"]:
            details["goodput"] = f"{significant(summary['goodput_per_s'])}/s within every bound"
        if summary["itl_ms"]["mean"] is not None:
            details["ITL"] = statistics(summary["itl_ms"])
        return details

    def findings(self, name: str, table: Table) -> Iterator[Finding]:
        tokens = self.summary["mean_prefill_tokens"]
        if tokens["padded"] > _MUCH_PADDING * tokens["read"]:
            text = (
                f"A prefill of {name} reads {tokens['read']:,.0f} tokens on average, and is padded "
                f"to {tokens['padded']:,.0f}. Closer prefill_buckets would shorten it, and the "
                "decoding that it holds up."
            )
            yield Finding("padding", name, text, dict(tokens))

    def figures(self) -> dict[str, str]:
        tails = {f"{stage(x)} p99": time_ms(self[f"{x}_ms"]["p99"]) for x in self.KEY_TIMES}
        return {"Output tokens": f"{significant(self.tokens_per_s())}/s"} | tails

    def tokens_per_s(self) -> float:
        return self.summary["tokens_per_s"]

    @classmethod
    def unit_costs(
        cls, workloads: Sequence[LlmSummary], per_hour: float
    ) -> dict[str, float | None]:
        prices = [price for each in workloads if (price := each["cost_per_million_tokens"])]
        return {"a million output tokens": prices[0]} if len(prices) == 1 else {}
