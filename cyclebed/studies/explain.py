"""`run --explain`: the same run with one thing changed at a time, ranked by what it gains.

In a busy queue the least change reshuffles who waits for whom, and moves a tail by chance. So a
gain counts only if it recurs, over pairs of runs with other seeds and a load a shade different.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from statistics import fmean
from typing import Any

from cyclebed import scenario as scenarios
from cyclebed.devices import catalog
from cyclebed.devices.spec import Spec
from cyclebed.reports import wording
from cyclebed.reports.metrics.confidence import half_width
from cyclebed.reports.metrics.requests import turned_away
from cyclebed.reports.summary import RunSummary, table_of, time_bounds
from cyclebed.reports.summary import used as share_used
from cyclebed.reports.views import view_of
from cyclebed.scenario.tables import Scenario
from cyclebed.sim.errors import InputError
from cyclebed.sim.units import SECOND
from cyclebed.studies.executors.executor import Executor
from cyclebed.studies.executors.jobs import RunFailed
from cyclebed.studies.planning import loads
from cyclebed.studies.planning.trial import attempt
from cyclebed.studies.progress import Progress, unlogged

_BETTER = 1.2
_LEAST_GAIN = 0.005
_FEWEST_PAIRS, _MOST_PAIRS, _WIDER = 3, 6, 1.5
_SHADE = 0.001  # of a trace's speed, which no seed changes

# Each resource's figures, with the unit that they are read in. Times fall, and all else rises.
_RESOURCES = {
    "Tensor engine": {"tensor.clock": "Hz"},
    "Vector engine": {"vector.clock": "Hz"},
    "Scalar engine": {"scalar.clock": "Hz"},
    "DMA engines": {"dma.engine_bandwidth": "B/s"},
    "HBM bandwidth": {"hbm.bandwidth": "B/s"},
    "SBUF size": {"sbuf.capacity": "B"},
    "NeuronLink": {"neuronlink.bandwidth": "B/s"},
    "launch time": {"runtime.launch": "ps", "cu.launch": "ps"},
    "PCIe bandwidth": {"pcie.bandwidth": "B/s"},
    "CU clock": {"cu.clock": "Hz"},
    "DDR bandwidth": {"ddr.bandwidth": "B/s"},
    "video CUs": {"video.pixel_rate": ""},
    "NPU clock": {"npu.clock": "Hz"},
    "NPU memory link": {"npu.bandwidth": "B/s"},
    "host CPU": {"cpu.clock": "Hz", "cpu.copy_bandwidth": "B/s"},
    "host memory bandwidth": {"memory.bandwidth": "B/s"},
}


def explain(
    settings: Scenario, summary: RunSummary, used: Mapping[str, set[str]], executor: Executor
) -> dict[str, Any] | None:
    """`used` has, for each group, the figures that the run read. No other can matter."""
    metric = _Metric(summary)
    if not (before := metric.of(summary)):
        return None
    changes = [*_changes(settings, used), *_levers(settings)]
    keys = [change.pop("keys") for change in changes]
    gains: dict[int, list[float]] = {number: [] for number in range(len(changes))}
    with Progress("explaining") as progress, unlogged():

        def run(pair: int, change: Mapping[str, object]) -> RunSummary | None:
            progress.advance()
            shade = loads.scaled(settings, 1 + pair * _SHADE) if metric.is_replayed else {}
            other = {"seed": settings.seed + pair, "replications": 1, **shade, **change}
            try:
                changed = scenarios.load(settings.resolved(), other)
                outcome = executor.run(attempt, changed, "", 0, False, False)
            except RunFailed:
                raise
            except InputError:  # a key that cannot take that value
                return None
            workloads = outcome["summary"]["workloads"].values()
            is_deployable = not (change and any(each.get("obstacles") for each in workloads))
            return outcome["summary"] if is_deployable else None

        for pair in range(_MOST_PAIRS):
            if not (left := [n for n, each in gains.items() if _is_open(each, pair)]):
                break
            base, *others = executor.map(partial(run, pair), [{}, *(keys[n] for n in left)])
            if not (base and (was := metric.of(base))):
                break
            for number, other in zip(left, others, strict=True):
                if not other or (now := metric.of(other)) is None:
                    continue
                gain = metric.gain(was, now)
                if gain > 0 and _misses(other) - _misses(base):
                    gains[number].clear()  # it is bought with what the run must also do
                else:
                    gains[number].append(gain)
    ranked = []
    for change, found in zip(changes, gains.values(), strict=True):
        if found:
            gain = fmean(found)
            after = before * (1 - gain if metric.unit == "ms" else 1 + gain)
            ranked.append(change | {"after": after, "gain": gain, "beyond_noise": _is_real(found)})
    ranked.sort(key=lambda each: (0, -each["gain"]) if each["beyond_noise"] else (1, 0))
    return {"metric": metric.words, "before": before, "unit": metric.unit, "changes": ranked}


def _misses(summary: RunSummary) -> set[tuple[str, str]]:
    """By workload, the bounds that it missed, and whether it fell behind."""
    workloads = summary["workloads"].items()
    missed = {(name, key) for name, x in workloads for key, b in x["slo"].items() if not b["met"]}
    return missed | {(name, "overloaded") for name, each in workloads if each["overloaded"]}


def _is_open(gains: list[float], pairs: int) -> bool:
    """Whether another pair of runs could tell more."""
    is_slight = bool(gains) and max(map(abs, gains)) < _LEAST_GAIN
    return len(gains) == pairs and not (is_slight or _is_real(gains))


def _is_real(gains: list[float]) -> bool:
    """Many changes are tested, again after each pair, so a 95% interval would let too many pass."""
    if len(gains) < _FEWEST_PAIRS:
        return False
    return abs(fmean(gains)) >= max(_LEAST_GAIN, _WIDER * half_width(gains))


def _levers(settings: Scenario) -> Iterator[dict[str, Any]]:
    for name, table in settings.workloads.items():
        for lever in table.levers():
            shown = {key: value for key, value in lever.items() if value is not None}
            what = "buckets" if "buckets" in lever else next(iter(lever))
            yield {
                "group": settings.group_of(name),
                "workload": name,
                "resource": f"{what} of {name}" if len(settings.workloads) > 1 else what,
                "set": shown,
                "keys": {f"workloads.{name}.{key}": value for key, value in lever.items()},
            }


def _changes(settings: Scenario, used: Mapping[str, set[str]]) -> Iterator[dict[str, Any]]:
    for group, table in settings.machines.items():
        spec = catalog.load(table.type, table.set)
        for resource, figures in _RESOURCES.items():
            better = {
                k: _improved(spec, k, unit) for k, unit in figures.items() if k in used[group]
            }
            if better:
                keys = {f"machines.{group}.set.{key}": value for key, value in better.items()}
                yield {"group": group, "resource": resource, "set": better, "keys": keys}
        more = round(table.count * _BETTER)
        if more > table.count and not table.autoscale:
            count = {f"machines.{group}.count": more}
            yield {"group": group, "resource": "machines", "set": {"count": more}, "keys": count}


def _improved(spec: Spec, key: str, unit: str) -> str | float:
    if unit == "ps":
        return f"{spec.peek(key) / _BETTER / SECOND * 1e6:.4g} us"
    value = spec.peek(key) * _BETTER
    if unit == "B":
        return f"{round(value / 1024)} KiB"
    return f"{value / 1e9:.5g} G{unit}" if unit else value


class _Metric:
    """What matters in this run: throughput if a workload is short of it, and else a latency."""

    def __init__(self, summary: RunSummary) -> None:
        workloads = summary["workloads"]
        self.words, self.unit = "", ""
        tables = summary["scenario"]["workloads"].values()
        self.is_replayed = any(x.get("arrivals", {}).get("kind") == "trace" for x in tables)
        self._path: tuple[str, ...] = ()
        for name, each in workloads.items():
            is_closed = table_of(summary, name).get("arrivals", {}).get("kind") == "closed"
            if each["overloaded"] or turned_away(each) > each["offered"] / 100 or is_closed:
                view = view_of(each)
                key, is_rate = view.THROUGHPUT, view.THROUGHPUT.endswith("_per_s")
                self.words = f"throughput of {name}" if is_rate else f"{view.NOUN} {key} of {name}"
                self.unit, self._path = "/s" if is_rate else "", (name, key)
                return
        bounds = [
            (share_used(bound), name, key)
            for name, each in workloads.items()
            for key, bound in time_bounds(each).items()
            if bound["value_ms"]
        ]
        if bounds:
            _, name, key = max(bounds)
            self.words = f"{wording.stage(key)} of {name}"
            self._path = name, "slo", key, "value_ms"
        elif name := next(iter(workloads), ""):
            key = f"{view_of(workloads[name]).LATENCY}_ms"
            self.words, self._path = f"mean latency of {name}", (name, key, "mean")
        self.unit = "ms"

    def of(self, summary: RunSummary) -> float | None:
        found: Any = summary["workloads"] if self._path else None
        for key in self._path:
            found = found[key]
        return found if found is None else float(found)

    def gain(self, before: float, after: float) -> float:
        return 1 - after / before if self.unit == "ms" else after / before - 1
