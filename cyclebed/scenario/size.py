"""Holding a scenario against the limits before it runs.

The estimates lean low where the scenario does not say, so that nothing feasible is refused.
"""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from cyclebed.devices.spec import Spec
from cyclebed.scenario.tables import Scenario
from cyclebed.sim import limits
from cyclebed.sim.errors import InputError
from cyclebed.sim.units import RATE, SECOND, ticks
from cyclebed.workloads.arrivals import times
from cyclebed.workloads.arrivals.tables import After, Closed, Open, Profiled
from cyclebed.workloads.distributions import Spread, mean_ps
from cyclebed.workloads.fleet.autoscaler import LOOKS
from cyclebed.workloads.workload import Scale


def excesses(scenario: Scenario, specs: Mapping[str, Spec]) -> list[str]:
    """A sentence for each limit that is passed."""
    size, problems = _Size(scenario, specs), []
    for limit, amount, key in size.counts():
        try:
            limit.check(amount, key)
        except limits.OverLimit as error:
            problems.append(str(error))
    if problems:
        return problems
    events = dict(size.events())
    mend = "Shorten the duration or lower the load."
    if scenario.detail == "tile":
        mend = 'At detail = "tile" each instruction or frame is one: use "request", or a short run.'
    try:
        total = sum(events.values()) * scenario.replications
        limits.EVENTS.check(total, max(events, key=events.__getitem__), mend)
    except limits.OverLimit as error:
        return [str(error)]
    return []


class _Size:
    def __init__(self, scenario: Scenario, specs: Mapping[str, Spec]) -> None:
        self._scenario = scenario
        self._duration_s = ticks(scenario.duration) / SECOND if scenario.duration else math.inf
        self._expected = {}
        for name, table in scenario.workloads.items():
            group = scenario.group_of(name)
            machines = scenario.machines[group].most
            scale = Scale(specs[group], machines, scenario.detail, self._duration_s)
            self._expected[name] = table.expected_size(scale)

    def counts(self) -> Iterator[tuple[limits.Limit, float, str]]:
        scenario = self._scenario
        yield limits.REPLICATIONS, scenario.replications, "replications"
        name, largest = max(scenario.machines.items(), key=lambda group: group[1].most)
        key = f"machines.{name}.{'autoscale.max' if largest.autoscale else 'count'}"
        yield limits.MACHINES, sum(group.most for group in scenario.machines.values()), key
        for name, table in scenario.workloads.items():
            at, arrivals = f"workloads.{name}", getattr(table, "arrivals", None)
            for key, (limit, amount) in self._expected[name].counts.items():
                yield limit, amount, f"{at}.{key}" if key else at
            if isinstance(arrivals, Closed):
                yield limits.CLIENTS, arrivals.clients, f"{at}.arrivals.clients"
            peak = (
                self._curve(arrivals).levels.max(initial=0) if isinstance(arrivals, Profiled) else 0
            )
            if peak and isinstance(arrivals, Profiled) and arrivals.is_concurrent:
                yield limits.CLIENTS, peak, f"{at}.arrivals"
            if isinstance(arrivals, After):
                fan_out = arrivals.fan_out
                most = fan_out.quantile(0.99) if isinstance(fan_out, Spread) else fan_out
                yield limits.FAN_OUT, most, f"{at}.arrivals.fan_out"

    def events(self) -> Iterator[tuple[str, float]]:
        """Of one replication, by the key that causes them."""
        scenario = self._scenario
        requests: dict[str, float] = {}
        for name in scenario.in_order():
            requests[name] = self._requests(name, requests)
            yield f"workloads.{name}", requests[name] * self._expected[name].events_each
        for name, group in scenario.machines.items():
            if group.autoscale and scenario.duration:
                looks = LOOKS * ticks(scenario.duration) / max(ticks(group.autoscale.interval), 1)
                yield f"machines.{name}.autoscale.interval", looks

    def _requests(self, name: str, earlier: Mapping[str, float]) -> float:
        """A trace's are left to the limit on its rows, and a script's cannot be known."""
        table = self._scenario.workloads[name]
        match arrivals := getattr(table, "arrivals", None):
            case Open():
                return min(RATE.parse(arrivals.rate) * self._duration_s, arrivals.count or math.inf)
            case Closed():
                per_s = self._closed_per_s(name, arrivals.clients, mean_ps(arrivals.think))
                return min(per_s * self._duration_s, arrivals.count or math.inf)
            case Profiled():
                curve = self._curve(arrivals)
                edges_s = (curve.edges_ps / SECOND).clip(max=self._duration_s)
                area = float(curve.levels @ (edges_s[1:] - edges_s[:-1]))
                is_rate = not (area and arrivals.is_concurrent)
                return area if is_rate else area * self._closed_per_s(name, 1, 0)
            case After():
                fan_out = arrivals.fan_out
                joined = self._scenario.before(arrivals.workload) if arrivals.join else None
                parents = earlier[joined or arrivals.workload]
                return parents * (fan_out.average if isinstance(fan_out, Spread) else fan_out)
        own_per_s = self._expected[name].own_per_s
        return own_per_s and own_per_s * self._duration_s

    def _closed_per_s(self, name: str, clients: int, think_ps: float) -> float:
        """More clients than can be served only wait."""
        size = self._expected[name]
        return min(clients * SECOND / max(size.service_ps + think_ps, 1), size.most_per_s)

    def _curve(self, arrivals: Profiled) -> times.Curve:
        duration = self._scenario.duration
        try:
            return times.Curve.of(arrivals, ticks(duration) if duration else None)
        except InputError:  # which the run reports, in its place
            return times.Curve(np.zeros(1), np.zeros(0), {})
