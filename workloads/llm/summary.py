"""What an `llm` workload adds to a result. docs/llm.md defines each metric."""

from collections.abc import Callable, Iterator, Sequence
from math import ceil
from typing import Any

import numpy as np

from cyclebed.sim.histogram import Histogram
from cyclebed.sim.meter import Floats, Tally
from cyclebed.sim.recorder import Recorder
from cyclebed.sim.requests import Outcome, RequestLog
from cyclebed.sim.rows import Rows, Status
from cyclebed.sim.units import MS, SECOND
from cyclebed.workloads.llm.goodput import Goodness
from cyclebed.workloads.llm.placement import Placement
from cyclebed.workloads.llm.scheduler import Prefill
from cyclebed.workloads.llm.slots import Slot
from cyclebed.workloads.llm.table import LENGTHS

STAGES = ("queue", "prefill", "decode")

_STATISTICS = ("mean", "p50", "p90", "p99", "max")
_MOST_SHORT_PROMPTS = 0.05  # a distribution's tail may fall within the shared prefix


def ttft_ps(rows: Rows) -> Floats:
    """A pipeline's row has no tokens until it ends, and so says nothing of its first."""
    has_token = rows.columns["output_tokens"] > 0
    return np.where(has_token, _first_token_ps(rows) - rows.arrival_ps, np.nan)


def tpot_ps(rows: Rows) -> Floats:
    gaps = rows.columns["output_tokens"] - 1
    return (rows.end_of("decode") - _first_token_ps(rows)) / np.where(gaps > 0, gaps, np.nan)


def _first_token_ps(rows: Rows) -> Floats:
    return rows.marks_ps[:, rows.stages.index("decode") - 1]


class Totals:
    """Of all the copies of one workload."""

    def __init__(
        self, log: RequestLog, placements: Sequence[Placement], recorder: Recorder
    ) -> None:
        """The first placement is that of the copies which decode."""
        self._log, self._placements, self._recorder = log, placements, recorder
        self._clock, self._warmup_ps = recorder.clock, recorder.warmup_ps
        self._group = placements[0].group
        self._copies = len(placements[0].copies) * len(self._group.machines)
        self._running, self._occupancy = recorder.level(), recorder.level()
        self._peak = 0.0
        self._steps, self._sequences, self._places, self._full_steps, self._decoding_ps = (
            Tally(self._clock, self._warmup_ps, over_time=False) for _ in range(5)
        )
        self._max_batch = placements[0].deployment.table.max_batch
        self._read_tokens = self._padded_tokens = self._prompt_tokens = self._cached_tokens = 0
        self._shared_tokens = placements[0].deployment.table.shared_prefix or 0
        self._short_prompts = 0
        self._prefills = 0
        self._gaps_ps = Histogram()
        self._goodness = Goodness(log.slo, placements[0].deployment.step_tokens)
        self._good = 0
        self._input_tokens = self._output_tokens = self._delivered_tokens = 0
        self._first_arrival_ps: int | None = None
        self._last_end_ps = 0

        log.columns = LENGTHS
        log.measures |= {"ttft": ttft_ps, "tpot": tpot_ps}
        log.series = {"KV cache occupancy": self._occupancy, "requests running": self._running}
        log.on_end.append(self._ended)
        log.summaries.append(self._summary)
        recorder.before_reading(self._warn_of_short_prompts)

    @property
    def mean_cache_share(self) -> float:
        """How much of a copy's cache one running request holds just now."""
        running = self._running.value
        return self._occupancy.value * self._copies / running if running else 0.0

    def occupancy_of(self, placement: Placement) -> Callable[[int, float, float], object]:
        """Where its caches report. Those of copies that only read prompts are not counted."""
        return self._held if placement is self._placements[0] else lambda *change: None

    def _held(self, requests: int, share_before: float, share: float) -> None:
        """A copy has that many more requests, and so another share of its cache taken."""
        self._running.change(requests)
        self._occupancy.change((share - share_before) / self._copies)
        if self._clock.now >= self._warmup_ps:
            self._peak = max(self._peak, share_before, share)

    def prefilled(self, step: Prefill) -> None:
        if self._clock.now > self._warmup_ps:
            self._prefills += 1
            self._read_tokens += step.tokens
            self._padded_tokens += step.padded
            for slot in step.begun:
                self._prompt_tokens += slot.input_tokens
                self._cached_tokens += slot.cached_tokens

    def decoded(self, running: int, padded: int, start_ps: int, end_ps: int, steps: float) -> None:
        self._steps.add(start_ps, end_ps, steps)
        self._sequences.add(start_ps, end_ps, steps * running)
        self._places.add(start_ps, end_ps, steps * padded)
        self._decoding_ps.add(start_ps, end_ps, running * (end_ps - start_ps))
        if running == self._max_batch:
            self._full_steps.add(start_ps, end_ps, steps)

    def gaps(self, start_ps: float, end_ps: int, slots: Sequence[Slot], steps: int = 1) -> None:
        """Each of these got tokens so many times in an interval, the last time at its end."""
        if slots and steps:
            each_ps = (end_ps - start_ps) / steps
            self._goodness.note_gaps(each_ps, steps, slots)
            if end_ps > self._warmup_ps:
                counted = min(steps, ceil((end_ps - self._warmup_ps) / each_ps))
                self._gaps_ps.add(each_ps, len(slots) * counted)

    def _ended(self, outcome: Outcome) -> None:
        now = self._clock.now
        for request in outcome[0]:
            if request.id == 0:
                self._first_arrival_ps = request.arrival_ps
            if not request.turns_left:
                request.prefix = ()  # the log keeps the request for a while, and this may be long
            is_good = self._goodness.judge(request, outcome[3][-2], now)
            if outcome[2] is Status.COMPLETED:
                input_tokens, output_tokens = request.values
                self._last_end_ps = now
                self._short_prompts += input_tokens < self._shared_tokens
                if now > self._warmup_ps:
                    self._delivered_tokens += output_tokens
                    self._good += is_good
                if request.arrival_ps >= self._warmup_ps:
                    self._input_tokens += input_tokens
                    self._output_tokens += output_tokens

    def _warn_of_short_prompts(self) -> None:
        if self._short_prompts > _MOST_SHORT_PROMPTS * self._log.arrived:
            self._recorder.warn(
                f"{self._log.name}: over {_MOST_SHORT_PROMPTS:.0%} of its prompts are shorter than "
                f"shared_prefix = {self._shared_tokens}, and so have no text of their own. The "
                "prefix is counted within input_tokens, and is not added to them."
            )

    def _summary(self) -> dict[str, Any]:
        group, deployment = self._group, self._placements[0].deployment
        steps, sequences = self._steps.total(), self._sequences.total()
        per_s = self._per_s(self._delivered_tokens)
        mean = self._occupancy.mean() * len(group.machines) / (group.mean_count or 1)
        places = self._padded_tokens + self._places.total()
        return {
            "server": deployment.server.name,
            "obstacles": self._log.obstacles,
            "max_seq_len": deployment.max_seq_len,
            "input_tokens": self._input_tokens,
            "output_tokens": self._output_tokens,
            "tokens_per_s": per_s,
            "goodput_per_s": self._per_s(self._good),
            "itl_ms": {name: self._itl_ms(name) for name in _STATISTICS},
            "kv_occupancy": {"mean": mean, "peak": max(self._peak, mean)},
            "mean_batch": round(sequences / steps, 9) if steps else None,
            "padding_share": round(1 - (self._read_tokens + sequences) / places, 9)
            if places
            else 0.0,
            "mean_prefill_tokens": {
                "read": self._read_tokens / (self._prefills or 1),
                "padded": self._padded_tokens / (self._prefills or 1),
            },
            "decode": self._of_decoding(steps, sequences) if steps else None,
            "copies_per_machine": len(self._placements[0].copies),
            "prefix_cache": deployment.has_prefix_cache,
            "prefix_hit_share": self._cached_tokens / (self._prompt_tokens or 1),
            "cost_per_million_tokens": self._cost_of_a_million(per_s),
            "slo": dict(self._itl_bounds()),
        }

    def _of_decoding(self, steps: float, sequences: float) -> dict[str, float]:
        deployment, places = self._placements[0].deployment, self._places.total()
        step_ps = self._decoding_ps.total() / sequences  # as a request sees it
        sampling_ps = (sequences * deployment.sampling_ps + places * deployment.logits_ps) / steps
        gap_ps = self._gaps_ps.statistic("mean") if self._gaps_ps.count else step_ps
        return {
            "full_share": min(self._full_steps.total() / steps, 1),
            "mean_places": round(places / steps, 9),
            "sampling_share": min(sampling_ps / step_ps, 1),
            "stalled_share": max(1 - step_ps / gap_ps, 0),
        }

    def _itl_ms(self, statistic: str) -> float | None:
        return self._gaps_ps.statistic(statistic) / MS if self._gaps_ps.count else None

    def _itl_bounds(self) -> Iterator[tuple[str, dict[str, Any]]]:
        for name, bound_ps in self._log.slo.bounds_ps.items():
            if name.startswith("itl_"):
                value_ms = self._itl_ms(name.removeprefix("itl_"))
                met = value_ms is not None and value_ms <= bound_ps / MS
                yield (
                    name,
                    {"bound_ms": bound_ps / MS, "value_ms": value_ms, "ci_ms": None, "met": met},
                )

    def _cost_of_a_million(self, tokens_per_s: float) -> float | None:
        per_hour = 0.0
        for group in dict.fromkeys(each.group for each in self._placements):
            if group.price_per_hour is None or not tokens_per_s:
                return None
            own_share = sum(each.share for each in self._placements if each.group is group)
            paid_share = own_share if group.is_shared else 1
            per_hour += group.price_per_hour * group.mean_count * paid_share
        return per_hour / (tokens_per_s * 3600 / 1e6)

    def _per_s(self, count: int) -> float:
        """Over the same time as `throughput_per_s`."""
        start_ps, end_ps = self._warmup_ps, self._clock.now
        if not self._recorder.has_duration:
            start_ps, end_ps = max(start_ps, self._first_arrival_ps or 0), self._last_end_ps
        return count * SECOND / max(end_ps - start_ps, 1)
