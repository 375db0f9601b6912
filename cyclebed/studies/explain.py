"""`run --explain`: the same run with each resource made a fifth better, ranked by what it gains."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from cyclebed import scenario as scenarios
from cyclebed.devices import catalog
from cyclebed.devices.spec import Spec
from cyclebed.reports import wording
from cyclebed.reports.metrics.requests import turned_away
from cyclebed.reports.result import Result
from cyclebed.reports.summary import RunSummary, table_of, time_bounds
from cyclebed.reports.summary import used as share_used
from cyclebed.reports.views import view_of
from cyclebed.scenario.tables import Scenario
from cyclebed.sim.errors import InputError
from cyclebed.sim.units import SECOND
from cyclebed.studies.progress import Progress, unlogged

_BETTER = 1.2
_LEAST_GAIN = 0.005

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
    settings: Scenario,
    summary: RunSummary,
    used: Mapping[str, set[str]],
    simulate: Callable[[Scenario], Result],
) -> dict[str, Any] | None:
    """`used` has, for each group, the figures that the run read. No other can matter."""
    metric = _Metric(summary)
    if not (before := metric.of(summary)):
        return None
    changes = list(_changes(settings, used))
    with Progress("explaining", len(changes)) as progress, unlogged():
        for change in changes:
            keys = {f"machines.{change['group']}.{k}": v for k, v in change.pop("keys").items()}
            try:
                after = metric.of(simulate(scenarios.load(settings.resolved(), keys)).summary)
            except InputError:  # a figure that cannot take that value
                after = None
            gain = metric.gain(before, after) if after is not None else 0
            change |= {"after": after, "gain": gain, "beyond_noise": abs(gain) >= metric.noise}
            progress.advance()
    changes = sorted((c for c in changes if c["after"] is not None), key=lambda c: -c["gain"])
    return {"metric": metric.words, "before": before, "unit": metric.unit, "changes": changes}


def _changes(settings: Scenario, used: Mapping[str, set[str]]) -> Iterator[dict[str, Any]]:
    for group, table in settings.machines.items():
        spec = catalog.load(table.type, table.set)
        for resource, figures in _RESOURCES.items():
            better = {
                k: _improved(spec, k, unit) for k, unit in figures.items() if k in used[group]
            }
            if better:
                keys = {f"set.{key}": value for key, value in better.items()}
                yield {"group": group, "resource": resource, "set": better, "keys": keys}
        more = round(table.count * _BETTER)
        if more > table.count and not table.autoscale:
            count = {"count": more}
            yield {"group": group, "resource": "machines", "set": count, "keys": count}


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
        self.words, self.unit, self.noise = "", "", _LEAST_GAIN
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
        # The reruns see the same arrivals, so most of the run's own noise is common to all.
        completed = workloads[name]["completed"] if name else 1
        self.noise = max(_LEAST_GAIN, (3 if bounds else 1) / max(completed, 1) ** 0.5)

    def of(self, summary: RunSummary) -> float | None:
        found: Any = summary["workloads"] if self._path else None
        for key in self._path:
            found = found[key]
        return found if found is None else float(found)

    def gain(self, before: float, after: float) -> float:
        return 1 - after / before if self.unit == "ms" else after / before - 1
