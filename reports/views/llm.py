"""The view of an `llm` workload. docs/llm.md defines its metrics."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

from cyclebed.reports.metrics.requests import shown, split
from cyclebed.reports.metrics.resources import SATURATED
from cyclebed.reports.summary import (
    WORTH_SAYING,
    Finding,
    Interval,
    Statistics,
    Table,
    WorkloadSummary,
    time_bounds,
)
from cyclebed.reports.views.base import Pooling, View
from cyclebed.reports.views.serve_command import left_out, serve_command
from cyclebed.reports.wording import percent, plural, stage, statistics, time_ms
from cyclebed.sim.units import significant

_MUCH_PADDING, _MUCH_SAMPLING, _HALF, _EVERY = 1.5, 0.3, 0.5, 0.95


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
    decode: dict[str, float] | None
    copies_per_machine: int
    prefix_cache: bool
    prefix_hit_share: float
    kv_occupancy: dict[str, float]
    cost_per_million_tokens: float | None


class LlmView(View):
    summary: LlmSummary

    POOLING: ClassVar[Pooling] = {"input_tokens": sum, "output_tokens": sum}
    COLUMNS: ClassVar[Mapping[str, str]] = {
        "output_tokens": "output tokens",
        "goodput_per_s": "goodput a second",
        "cost_per_million_tokens": "cost per million tokens",
    }
    UNIT_COST = "cost_per_million_tokens"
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
        """The first that names a `cause` is taken to be why the workload fails, if it does."""
        if decode := self.summary["decode"]:
            yield from self._sampling(name, decode)
            yield from self._pace(name, table, decode)
        yield from self._waits(name, table)
        yield from self._padding(name)

    def _misses(self, *measures: str) -> bool:
        return any(
            not x["met"] and split(k)[0] in measures for k, x in time_bounds(self.summary).items()
        )

    def _sampling(self, name: str, decode: Table) -> Iterator[Finding]:
        if (share := decode["sampling_share"]) >= WORTH_SAYING:
            text = (
                f"Sampling on the host takes {percent(share)} of each decode step of {name}. "
                'sampling = "device" would save that.'
            )
            cause = {"cause": "sampling on the host"} if share >= _MUCH_SAMPLING else {}
            yield Finding("host_sampling", name, text, {"share": share} | cause)

    def _waits(self, name: str, table: Table) -> Iterator[Finding]:
        stage_ms, decode = self.summary["breakdown_ms"], self.summary["decode"]
        if not (decode and stage_ms):
            return
        wait_ms = stage_ms["queue"] + stage_ms.get("decode_wait", 0)
        if wait_ms < stage_ms["prefill"]:  # no more than for the prompts of others
            return
        waits = f"requests wait {time_ms(wait_ms)} on average"
        is_cause = self._misses("ttft", "latency") or self["overloaded"]
        if table["batching"] == "static":
            text = (
                f"Each batch of {name} lasts as long as its longest answer, and {waits} for the "
                'next. batching = "continuous" would let them in at once.'
            )
            cause = {"cause": "static batching"} if is_cause else {}
            yield Finding("static_batches", name, text, {"wait_ms": wait_ms} | cause)
        elif (full := decode["full_share"]) >= WORTH_SAYING:
            which = "Every batch" if full >= _EVERY else f"In {percent(full)} of steps, the batch"
            text = (
                f"{which} of {name} is full, and {waits} for a place. Raise max_batch above "
                f"{table['max_batch']} if the memory and the TPOT allow, or add machines."
            )
            evidence = {"full_share": full, "wait_ms": wait_ms}
            cause = {"cause": "its max_batch"} if is_cause else {}
            yield Finding("full_batches", name, text, evidence | cause)
        elif self._may_fill_its_cache(table):
            text = (
                f"The KV cache of {name} fills before its batches do, and {waits} for room. A "
                'higher tp, kv_dtype = "fp8" or a lower max_seq_len would let more run at once.'
            )
            evidence = {**self.summary["kv_occupancy"], "wait_ms": wait_ms}
            cause = {"cause": "its KV cache"} if is_cause else {}
            yield Finding("full_cache", name, text, evidence | cause)

    def _may_fill_its_cache(self, table: Table) -> bool:
        """Whether as many requests as the batch holds would overfill it, and nearly have."""
        occupancy = self.summary["kv_occupancy"]
        each = occupancy["mean"] / (self.summary["mean_batch"] or 1)
        return bool(occupancy["peak"] + each > SATURATED and each * table["max_batch"] > 1)

    def _padding(self, name: str) -> Iterator[Finding]:
        tokens = self.summary["mean_prefill_tokens"]
        if tokens["padded"] > _MUCH_PADDING * tokens["read"]:
            has_one_bucket = self.summary["server"] in ("tgi", "optimum")
            text = (
                f"A prefill of {name} reads {tokens['read']:,.0f} tokens on average, and is padded "
                f"to {tokens['padded']:,.0f}. "
                f"{'A lower max_seq_len' if has_one_bucket else 'Closer prefill_buckets'} would "
                "shorten it, and the decoding that it holds up."
            )
            yield Finding("padding", name, text, dict(tokens))

    def _pace(self, name: str, table: Table, decode: Table) -> Iterator[Finding]:
        keeps_up = not (self["overloaded"] or self._misses("ttft"))
        if self._misses("tpot") and keeps_up:
            places = significant(decode["mean_places"])
            text = (
                f"The tokens of {name} come too slowly, from steps of {places} places. A lower "
                "max_batch or a higher tp shortens a step, though it may take more machines."
            )
            yield Finding(
                "slow_steps", name, text, {"cause": "the length of its decode steps", **decode}
            )
        if (share := decode["stalled_share"]) >= WORTH_SAYING and not table.get("prefill"):
            text = (
                f"Answers of {name} stand still for {percent(share)} of their time, while the "
                "prompts of others are read. More copies, or copies that only read prompts "
                "(prefill), would shorten these stalls."
            )
            cause = {"cause": "the prompts of others"} if self._misses("itl") and keeps_up else {}
            yield Finding("prefill_stalls", name, text, {"share": share} | cause)
        if (running := self.summary["mean_batch"] or 0) <= _HALF * decode["mean_places"]:
            text = (
                f"A decode step of {name} holds {significant(running)} requests on average, and is "
                f"padded to {significant(decode['mean_places'])}. A lower max_batch, or "
                "batch_buckets, would shorten it."
            )
            evidence = {"mean_batch": running, "mean_places": decode["mean_places"]}
            yield Finding("empty_batches", name, text, evidence)

    def figures(self) -> dict[str, str]:
        tails = {
            f"{stage(x)} p99": time_ms(shown(self.summary, x)[0]["p99"]) for x in self.KEY_TIMES
        }
        return {"Output tokens": f"{significant(self.tokens_per_s())}/s"} | tails

    def deployment(self, table: Table) -> dict[str, Any]:
        copies = plural(self.summary["copies_per_machine"], "server")
        note = f"Each machine runs {copies}, on {plural(table['tp'], 'core')} each."
        if "/" not in table["model"]:
            note += f" In place of {table['model']}, give your checkpoint's folder or Hub name."
        if keys := left_out(table, self.summary["server"]):
            note += f" The plan also depends on {', '.join(keys)}, which the command leaves out."
        settings = {
            key: str(self[key]).lower() for key in ("server", "max_seq_len", "prefix_cache")
        }
        return {
            "settings": settings,
            "command": serve_command(table, self.summary),
            "notes": [note],
        }

    def tokens_per_s(self) -> float:
        return self.summary["tokens_per_s"]

    @classmethod
    def unit_costs(
        cls, workloads: Sequence[LlmSummary], per_hour: float
    ) -> dict[str, float | None]:
        prices = [price for each in workloads if (price := each["cost_per_million_tokens"])]
        return {"a million output tokens": prices[0]} if len(prices) == 1 else {}
