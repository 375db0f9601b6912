"""What an `llm` workload adds to a result. docs/llm.md defines each metric."""

from typing import Any

import numpy as np

from cyclebed.sim.meter import Floats, Tally
from cyclebed.sim.recorder import Recorder
from cyclebed.sim.requests import Outcome, RequestLog
from cyclebed.sim.rows import Rows, Status
from cyclebed.sim.units import SECOND
from cyclebed.workloads.fleet.group import Group
from cyclebed.workloads.llm.placement import Placement
from cyclebed.workloads.llm.table import LENGTHS

STAGES = ("queue", "prefill", "decode")


def ttft_ps(rows: Rows) -> Floats:
    """A pipeline's row has no tokens until it ends, and so says nothing of its first."""
    has_token = rows.columns["output_tokens"] > 0
    return np.where(has_token, rows.end_of("prefill") - rows.arrival_ps, np.nan)


def tpot_ps(rows: Rows) -> Floats:
    gaps = rows.columns["output_tokens"] - 1
    return (rows.end_of("decode") - rows.end_of("prefill")) / np.where(gaps > 0, gaps, np.nan)


class Totals:
    """Of all the copies of one workload."""

    def __init__(
        self, log: RequestLog, group: Group, placement: Placement, recorder: Recorder
    ) -> None:
        self._group, self._recorder = group, recorder
        self._clock, self._warmup_ps = recorder.clock, recorder.warmup_ps
        self._copies = len(placement.copies) * len(group.machines)
        self._paid_share = placement.share if group.is_shared else 1
        self._running, self._occupancy = recorder.level(), recorder.level()
        self._peak = 0.0
        self._steps, self._sequences = (
            Tally(self._clock, self._warmup_ps, over_time=False) for _ in range(2)
        )
        self._input_tokens = self._output_tokens = self._delivered_tokens = 0
        self._first_arrival_ps: int | None = None
        self._last_end_ps = 0

        log.columns = LENGTHS
        log.measures |= {"ttft": ttft_ps, "tpot": tpot_ps}
        log.series = {"KV cache occupancy": self._occupancy, "requests running": self._running}
        log.on_end.append(self._ended)
        log.summaries.append(self._summary)

    @property
    def mean_cache_share(self) -> float:
        """How much of a copy's cache one running request holds just now."""
        running = self._running.value
        return self._occupancy.value * self._copies / running if running else 0.0

    def held(self, requests: int, share_before: float, share: float) -> None:
        """A copy has that many more requests, and so another share of its cache taken."""
        self._running.change(requests)
        self._occupancy.change((share - share_before) / self._copies)
        if self._clock.now >= self._warmup_ps:
            self._peak = max(self._peak, share_before, share)

    def decoded(self, start_ps: int, end_ps: int, steps: float, sequences: int) -> None:
        self._steps.add(start_ps, end_ps, steps)
        self._sequences.add(start_ps, end_ps, steps * sequences)

    def _ended(self, outcome: Outcome) -> None:
        now = self._clock.now
        for request in outcome[0]:
            if request.id == 0:
                self._first_arrival_ps = request.arrival_ps
            if outcome[2] is Status.COMPLETED:
                input_tokens, output_tokens = request.values
                self._last_end_ps = now
                if now > self._warmup_ps:
                    self._delivered_tokens += output_tokens
                if request.arrival_ps >= self._warmup_ps:
                    self._input_tokens += input_tokens
                    self._output_tokens += output_tokens

    def _summary(self) -> dict[str, Any]:
        group, steps, per_s = self._group, self._steps.total(), self._tokens_per_s()
        cost = None
        if group.price_per_hour is not None and per_s:
            per_hour = group.price_per_hour * group.mean_count * self._paid_share
            cost = per_hour / (per_s * 3600 / 1e6)
        mean = self._occupancy.mean() * len(group.machines) / (group.mean_count or 1)
        return {
            "input_tokens": self._input_tokens,
            "output_tokens": self._output_tokens,
            "tokens_per_s": per_s,
            "kv_occupancy": {"mean": mean, "peak": max(self._peak, mean)},
            "mean_batch": round(self._sequences.total() / steps, 9) if steps else None,
            "cost_per_million_tokens": cost,
        }

    def _tokens_per_s(self) -> float:
        """Over the same time as `throughput_per_s`."""
        start_ps, end_ps = self._warmup_ps, self._clock.now
        if not self._recorder.has_duration:
            start_ps, end_ps = max(start_ps, self._first_arrival_ps or 0), self._last_end_ps
        return self._delivered_tokens * SECOND / max(end_ps - start_ps, 1)
