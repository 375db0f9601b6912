"""What a plan runs of a day or a week of profile: its hardest stretches, at real speed.

A profile that is sped up ends each peak before a queue can build.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cyclebed import scenario as scenarios
from cyclebed.reports import wording
from cyclebed.scenario.tables import Scenario
from cyclebed.sim.meter import Floats
from cyclebed.sim.units import NUMBER, SECOND, format_time, ticks
from cyclebed.studies.capacity import Capacity, sharing_with
from cyclebed.studies.planning import run_length
from cyclebed.studies.planning.loads import seconds
from cyclebed.studies.planning.trial import Trial, waiting_ms
from cyclebed.workloads.arrivals import file_warnings
from cyclebed.workloads.arrivals.tables import Profiled
from cyclebed.workloads.arrivals.times import Curve
from cyclebed.workloads.fleet.autoscaler import AutoscaleTable

_LASTING_PS, _BOUNDS_IN_A_PEAK = 60 * SECOND, 10
"""A level that lasts this long, and so many times any bound, might as well last for ever."""
_PEAKS_IN_A_LONG_PROFILE = 10
_SPIKES, _HIGHER = (2, 8, 64), 1.02
"""So many times shorter than a peak, and worth a run of their own if this much higher."""
_FEW_REQUESTS = 100


class Stretches:
    """`scenarios` are what a fleet must pass. With no profile, that is the one given."""

    def __init__(self, settings: Scenario, capacity: Capacity) -> None:
        self.scenarios = [settings]
        self.cut: list[dict[str, Any]] = []
        """Where each scenario lies in the profile, unless one runs it all."""
        self.warnings: list[str] = []
        self.notes: list[str] = []
        """If it is cut, how its files were read, which no run will then say."""
        self._settings, self._capacity = settings, capacity
        arrivals = {name: getattr(x, "arrivals", None) for name, x in settings.workloads.items()}
        self._tables = {name: x for name, x in arrivals.items() if isinstance(x, Profiled)}
        if not self._tables:
            return
        speed = max(1, *(table.speed for table in self._tables.values()))
        others = [x for name, x in arrivals.items() if name not in self._tables]
        if settings.faults or settings.cold_start or not all(map(run_length.goes_on, others)):
            if speed > 1:
                self.warnings.append(
                    f"The profile is run {speed:g} times as fast as it happened, since other "
                    "things are timed against it. That can hide overload at a peak."
                )
            return
        self._read_curves(speed)
        bounds_ps = (x.objective.bounds_ps.values() for x in settings.workloads.values())
        longest_ps = max((each for bounds in bounds_ps for each in bounds), default=0)
        self._peak_ps = max(_LASTING_PS, _BOUNDS_IN_A_PEAK * longest_ps)
        if self._is_worth_cutting():
            self.scenarios = [*self._peaks(), *self._spikes(), *self._rises()]
            for name in (name for name, table in self._tables.items() if table.file):
                about = self._curves[name].about
                self.notes += [f"{name}: {note}" for note in wording.traffic(about)]
                self.warnings += file_warnings(name, self._tables[name], about)
        else:
            self.scenarios = [self._whole(speed)]

    def mean_per_s(self, name: str, trial: Trial, load: float) -> float | None:
        """The rate over all of a profile that was cut. Clients have that of the peak at most."""
        if not (self.cut and name in self._tables):
            return None
        curve, peak = self._curves[name], trial.workloads[name]
        levels = curve.levels * load
        if self._tables[name].is_concurrent:
            served_ms = (peak["latency_ms"]["mean"] or math.inf) - waiting_ms(peak)
            levels = np.minimum(1000 * levels / served_ms, peak["throughput_per_s"])
        return Curve(curve.edges_ps, levels, {}).mean(0, self._length_ps)

    def mean_count(self, group: str, trial: Trial, load: float) -> float:
        """Of an autoscaled group. Over a profile that was cut, its rule is applied to the rates."""
        simulated: float = trial.summary["machines"][group]["mean_count"]
        if not self.cut:
            return simulated
        rule, needed = self._rule(group), self._needed(group) * load
        # Requests that wait count as demand too, which only the run of the peak can tell.
        if trial.met and simulated > max(rule.min, needed.max() + 0.5):
            needed *= (simulated - 0.5) / needed.max()
        wished = np.clip(np.ceil(needed), rule.min, rule.max)
        kept = ticks(rule.cooldown) // ticks(rule.interval) + 1
        return float(_highest(wished[::-1], kept).mean())

    def _read_curves(self, speed: float) -> None:
        duration = self._settings.duration
        end_ps = round(ticks(duration) * speed) if duration else None
        curves = {
            name: Curve.of(table.model_copy(update={"speed": min(table.speed, 1)}), end_ps)
            for name, table in self._tables.items()
        }
        if end_ps and any(curve.peaks_after(end_ps) for curve in curves.values()):
            self.warnings.append(
                f"duration = {duration!r} ends before the profile's peak, so the plan is for all "
                "of the profile. To plan for a part of it, give its arrivals a window."
            )
            end_ps = None
        self._length_ps = end_ps or max(curve.edges_ps[-1] for curve in curves.values())
        self._curves = {
            name: Curve(np.append(x.edges_ps, math.inf), np.append(x.levels, 0), x.about).cut(
                0, self._length_ps
            )
            for name, x in curves.items()
        }

    def _is_worth_cutting(self) -> bool:
        """An autoscaler's cost is simulated if the budget allows, or if it cannot be worked out."""
        settings = self._settings
        if self._length_ps < _PEAKS_IN_A_LONG_PROFILE * self._peak_ps or not all(
            settings.workloads[name].SETTLES_QUICKLY and curve.levels.any()
            for name, curve in self._curves.items()
        ):
            return False
        work = sum(x.totals[-1] * settings.workloads[n].WORK_EACH for n, x in self._curves.items())
        return all(work > run_length.BUDGET and self._follower(x) for x in self._autoscaled())

    def _whole(self, speed: float) -> Scenario:
        settings = self._settings
        keys: dict[str, object] = {
            f"workloads.{name}.arrivals.speed": min(table.speed, 1)
            for name, table in self._tables.items()
        }
        keys["warmup"] = seconds(ticks(settings.warmup) * speed)
        if settings.duration:
            keys["duration"] = seconds(self._length_ps)
        return scenarios.load(settings.resolved(), keys, limited=False)

    def _peaks(self) -> Iterator[Scenario]:
        """That of all the profiles together and that of each, as steady loads."""
        edges_ps = np.unique(np.concatenate([x.edges_ps for x in self._curves.values()]))
        shares = (
            curve.levels[np.searchsorted(curve.edges_ps, edges_ps[:-1], side="right") - 1]
            / curve.levels.max()
            for curve in self._curves.values()
        )
        together = Curve(edges_ps, np.sum(list(shares), axis=0), {})
        starts_ps = (x.busiest(self._peak_ps) for x in (together, *self._curves.values()))
        request_s = max(map(self._capacity.request_s, self._settings.workloads))
        intervals_ps = [3 * ticks(self._rule(group).interval) for group in self._autoscaled()]
        seen: list[list[float]] = []
        for start_ps in starts_ps:
            end_ps = start_ps + self._peak_ps
            levels = {name: x.mean(start_ps, end_ps) for name, x in self._curves.items()}
            if any(np.allclose(list(levels.values()), each) for each in seen):
                continue
            seen.append(list(levels.values()))
            per_s = max(self._per_s(name, level) for name, level in levels.items())
            times = run_length.first(per_s, request_s, max(intervals_ps, default=0))
            arrivals = {
                name: self._steady(name, x, times["duration"]) for name, x in levels.items()
            }
            yield self._stretch("peak", start_ps, end_ps, arrivals, times)

    def _per_s(self, name: str, level: float) -> float:
        """Clients ask as often as they are answered, if no queue holds them up."""
        is_of_clients = self._tables[name].is_concurrent
        return level / (self._capacity.request_s(name) or 1) if is_of_clients else level

    def _steady(self, name: str, level: float, duration: str) -> dict[str, object]:
        """A workload that is idle just then still sends enough to be judged."""
        table = self._tables[name]
        if table.is_concurrent:
            return {"kind": "closed", "clients": max(math.ceil(round(level, 6)), 1)}
        few_per_s = min(_FEW_REQUESTS * SECOND / ticks(duration), self._curves[name].levels.max())
        kind: dict[str, object] = {"kind": "bursty", "burstiness": table.burstiness}
        arrivals = kind if table.burstiness > 1 else {"kind": "poisson"}
        rate = f"{max(level, few_per_s):.9g}/s"
        return {**arrivals, "rate": rate, "max_in_flight": table.max_in_flight}

    def _spikes(self) -> Iterator[Scenario]:
        """A queue may or may not absorb them, so they are run as they are."""
        spikes_ps, around_ps = [], self._peak_ps / 4
        for curve in self._curves.values():
            start_ps = curve.busiest(self._peak_ps)
            level = lasting = curve.mean(start_ps, start_ps + self._peak_ps)
            for length_ps in (self._peak_ps / times for times in _SPIKES):
                start_ps = curve.busiest(length_ps)
                if (spike := curve.mean(start_ps, start_ps + length_ps)) > _HIGHER * level:
                    level, part = spike, curve.cut(start_ps, start_ps + length_ps)
                    top_ps = start_ps + part.edges_ps[part.levels.argmax() :][:2].mean()
                    spikes_ps.append(self._above(curve, lasting, top_ps))
        for start_ps, end_ps in dict.fromkeys(spikes_ps):
            yield self._as_it_is("spike", start_ps - around_ps, end_ps + around_ps)

    def _above(self, curve: Curve, level: float, top_ps: float) -> tuple[float, float]:
        """The stretch around a spike's top that brings the most requests beyond the level."""
        edges_ps = curve.edges_ps
        excess = curve.totals - level * edges_ps / SECOND
        near = abs(edges_ps - top_ps) <= self._peak_ps
        start = np.where(near & (edges_ps <= top_ps), excess, math.inf).argmin()
        end = np.where(near & (edges_ps > top_ps), excess, -math.inf).argmax()
        return float(edges_ps[start]), float(edges_ps[end])

    def _rises(self) -> Iterator[Scenario]:
        """For each autoscaler, the one that it will be furthest behind."""
        for group in self._autoscaled():
            rule, needed = self._rule(group), self._needed(group)
            interval_ps = ticks(rule.interval)
            lag = math.ceil(ticks(rule.startup) / interval_ps) + 2
            there = np.clip(np.ceil(needed), rule.min, rule.max)
            first = int((_highest(needed, lag + 1) / there).argmax())
            # The worst may lie anywhere within the lag, and then last as long again.
            last = first + int(needed[first : first + lag + 1].argmax()) + lag
            yield self._as_it_is("rise", first * interval_ps, last * interval_ps)

    def _as_it_is(self, what: str, start_ps: float, end_ps: float) -> Scenario:
        start_ps, end_ps = max(start_ps, 0), min(end_ps, self._length_ps)
        arrivals = {}
        for name, curve in self._curves.items():
            table, part = self._tables[name], curve.cut(start_ps, end_ps)
            values, unit = ("concurrent", "") if table.is_concurrent else ("rate", "/s")
            points = [
                [seconds(time_ps), f"{level:.9g}{unit}" if level else 0]
                for time_ps, level in zip(part.edges_ps, [*part.levels, 0], strict=True)
            ]
            kept = table.model_dump(include={"kind", "burstiness", "max_in_flight"})
            arrivals[name] = kept | {"points": points, "values": values}
        times = {"warmup": "0 s", "duration": seconds(end_ps - start_ps)}
        return self._stretch(what, start_ps, end_ps, arrivals, times)

    def _stretch(
        self,
        what: str,
        start_ps: float,
        end_ps: float,
        arrivals: Mapping[str, object],
        times: Mapping[str, str],
    ) -> Scenario:
        text = f"the {what} at {format_time(start_ps)}" if start_ps else f"the {what} at its start"
        self.cut.append({"what": text, "start_s": start_ps / SECOND, "end_s": end_ps / SECOND})
        keys = {f"workloads.{name}.arrivals": each for name, each in arrivals.items()}
        for group in self._autoscaled():
            needed = self._needed(group)[int(start_ps // ticks(self._rule(group).interval))]
            keys[f"machines.{group}.count"] = max(math.ceil(needed), 1)
        return scenarios.load(self._settings.resolved(), {**keys, **times}, limited=False)

    def _autoscaled(self) -> list[str]:
        return [name for name, table in self._settings.machines.items() if table.autoscale]

    def _rule(self, group: str) -> AutoscaleTable:
        rule = self._settings.machines[group].autoscale
        assert rule
        return rule

    def _follower(self, group: str) -> str | None:
        """The workload whose rate alone tells how many machines the group needs."""
        own = (name for name in self._tables if self._settings.group_of(name) == group)
        rates = (name for name in own if not self._tables[name].is_concurrent)
        alone = (name for name in rates if len(sharing_with(self._settings, name)) == 1)
        return next((name for name in alone if self._capacity.per_s(name, 1)), None)

    def _needed(self, group: str) -> Floats:
        """The machines that its load fills to the autoscaler's target, in each of its intervals."""
        rule, name = self._rule(group), self._follower(group) or ""
        curve, interval_ps = self._curves[name], ticks(rule.interval)
        edges_ps = np.arange(0, self._length_ps + interval_ps, interval_ps, dtype=float)
        per_s = np.diff(np.interp(edges_ps, curve.edges_ps, curve.totals)) * SECOND / interval_ps
        needed: Floats = per_s / (self._capacity.per_s(name, 1) or 1) / NUMBER.parse(rule.target)
        return needed.round(6)


def _highest(values: Floats, count: int) -> Floats:
    """Of each value and those after it, so many in all."""
    highest: Floats = sliding_window_view(np.pad(values, (0, count - 1)), count).max(axis=1)
    return highest
