"""What a scenario's tables say of each other, and of the catalog.

These checks read the document and not the finished tables, so that they still find their problems
when a table has others. What has the wrong type is passed over: its table reports that.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from cyclebed.devices import catalog
from cyclebed.devices.families import build_machine
from cyclebed.devices.spec import Spec
from cyclebed.scenario.tables import Scenario
from cyclebed.sim.errors import InputError, suggest
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.units import ticks
from cyclebed.workloads.fleet.faults import OF_HARDWARE, Target
from cyclebed.workloads.serving.queued import QueuedWorkload
from cyclebed.workloads.workload import Workload


class References:
    def __init__(self, document: dict[str, Any], folder: Path) -> None:
        self._document, self._folder = document, folder
        self._machines = named_tables(document, "machines")
        self._workloads = named_tables(document, "workloads")
        self.specs: dict[str, Spec] = {}
        """Of the groups in which `problems` found nothing wrong."""

    def problems(self, sound: Mapping[str, Workload]) -> Iterator[str]:
        """`sound` has the workloads whose own tables are in order."""
        yield from self._warmup()
        for name, table in self._machines.items():
            yield from self._group(name, table)
        for name, table in self._workloads.items():
            yield from self._placement(name, table, sound.get(name))
            yield from self._pipeline(name, table)
        injected = self._document.get("faults")
        for index, fault in enumerate(injected if isinstance(injected, list) else ()):
            try:
                self._check_target(fault)
            except InputError as error:
                yield f"faults.{index}: {error}"

    def _warmup(self) -> Iterator[str]:
        warmup, duration = _text(self._document, "warmup"), _text(self._document, "duration")
        with suppress(InputError):
            if 0 < ticks(duration) <= ticks(warmup):
                yield (
                    f"warmup = {warmup!r} leaves nothing of duration = {duration!r}, which "
                    "includes it."
                )

    def _group(self, name: str, table: dict[str, Any]) -> Iterator[str]:
        if "/" in name:
            yield f"machines.{name}: a group's name cannot hold a slash."
        if not isinstance(machine := table.get("type"), str | Path):
            return
        overrides = table["set"] if isinstance(table.get("set"), dict) else {}
        try:
            self.specs[name] = catalog.load(catalog.locate(machine, self._folder), overrides)
        except InputError as error:
            yield from (f"machines.{name}: {line}" for line in str(error).splitlines())

    def _placement(self, name: str, table: dict[str, Any], sound: Workload | None) -> Iterator[str]:
        only = next(iter(self._machines)) if len(self._machines) == 1 else ""
        group = _text(table, "on") or only
        if self._machines and (not group or group not in self._machines):
            yield (
                f"workloads.{name}.on = {table.get('on')!r} must name a table in machines."
                f"{suggest(group, self._machines)}"
            )
        if not sound:
            return
        for key, other in sound.other_groups.items():
            if other not in self._machines:
                yield (
                    f"workloads.{name}.{key} = {other!r} must name a table in machines."
                    f"{suggest(other, self._machines)}"
                )
        has_duration = self._document.get("duration") is not None
        strays = map(str, self._document.keys() - Scenario.model_fields.keys())
        is_misspelt = suggest("duration", strays, list_up_to=0)  # which is reported already
        if not (has_duration or is_misspelt or sound.ends_by_itself):
            yield (
                f'workloads.{name} would never end. Give the scenario a duration = "10 s", or '
                "its arrivals a count."
            )
        if self._machines.get(group, {}).get("autoscale") and not isinstance(sound, QueuedWorkload):
            yield (
                f"workloads.{name}: a {sound.kind} runs on every machine of its group, so that "
                "cannot autoscale."
            )

    def _pipeline(self, name: str, table: dict[str, Any]) -> Iterator[str]:
        chain = [name]
        while (earlier := self._before(chain[0])) in self._workloads and earlier not in chain:
            chain.insert(0, earlier)
        if earlier == name == min(chain):  # once for each circle
            yield f"workloads.{name} comes after itself, and would never start."
        if earlier is not None:
            if chain == [name] and earlier != name:
                yield (
                    f"workloads.{name}.arrivals.workload: there is no workload {earlier!r}."
                    f"{suggest(earlier, self._workloads)}"
                )
            return
        slo = table.get("slo")
        since = slo.get("since", name) if isinstance(slo, dict) else name
        if since not in chain:
            yield (
                f"workloads.{name}.slo.since: {since!r} is no stage before it."
                f"{suggest(str(since), chain[:-1])}"
            )
        elif since not in (name, chain[0]):
            stage = chain[chain.index(since) + 1]
            if self._workloads[stage]["arrivals"].get("join"):
                yield (
                    f"workloads.{name}.slo.since: {stage} joins several requests of {since}. "
                    f"Count from {self._before(since)}, which started them."
                )

    def _before(self, workload: str) -> str | None:
        arrivals = self._workloads[workload].get("arrivals")
        if isinstance(arrivals, dict) and isinstance(earlier := arrivals.get("workload"), str):
            return earlier
        return None

    def _check_target(self, table: object) -> None:
        if not (written := _text(table, "target")):
            return
        target = Target.parse(written, {name: _most(x) for name, x in self._machines.items()})
        spec = self.specs.get(target.group)
        if target.part and spec and _text(table, "kind") in OF_HARDWARE:
            name, recorder = f"{target.group}/{target.machine}", Simulation(0).recorder
            target.healths(build_machine(name, spec.copy(), recorder, "request"))


def _most(group: dict[str, Any]) -> float:
    scaling = group.get("autoscale")
    most = scaling.get("max") if isinstance(scaling, dict) else group.get("count", 1)
    return most if isinstance(most, int) else math.inf


def named_tables(document: dict[str, Any], key: str) -> dict[str, dict[str, Any]]:
    entries = document[key].items() if isinstance(document.get(key), dict) else ()
    return {str(name): table if isinstance(table, dict) else {} for name, table in entries}


def _text(table: object, key: str) -> str:
    """What stands under that key, if it is text or a path."""
    value = table.get(key) if isinstance(table, dict) else None
    return str(value) if isinstance(value, str | Path) else ""
