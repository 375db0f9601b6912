"""`cyclebed.run`: what happens in a scenario?"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from cyclebed import scenario as scenarios
from cyclebed.devices import catalog
from cyclebed.outcome import result_of
from cyclebed.reports.result import Result
from cyclebed.scenario.tables import Scenario
from cyclebed.sim.errors import Deadlock, InputError
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.units import PRICE, ticks
from cyclebed.workloads import script
from cyclebed.workloads.camera import Camera
from cyclebed.workloads.group import Group
from cyclebed.workloads.inference import start_inference
from cyclebed.workloads.kernel import start_kernel
from cyclebed.workloads.video.transcode import Transcode

_STARTERS: dict[str, Callable[[str, Any, Group, Simulation], object]] = {
    "inference": start_inference,
    "camera": Camera,
    "transcode": Transcode,
    "kernel": start_kernel,
    "script": script.start_script,
}


def run(
    scenario: str | Path | Mapping[str, Any], *, set: Mapping[str, object] | None = None
) -> Result:
    """Run a scenario: a TOML or JSON file, a bundled example's name, or a dict.

    `set` changes keys first, as in {"machines.fleet.count": 8}. Nothing is written to disk.
    """
    settings = scenarios.load(scenario, set)
    where = "" if isinstance(scenario, Mapping) else f"{scenario}: "
    end_ps = ticks(settings.duration) if settings.duration else None
    simulation = Simulation(
        settings.seed, ticks(settings.warmup), end_ps, cold_start=settings.cold_start
    )
    groups = {}
    for name in settings.machines:
        with _at(f"{where}machines.{name}"):
            groups[name] = build_group(name, settings, simulation)

    scripts = []
    with ExitStack() as stack:
        for name, table in settings.workloads.items():
            group = groups[settings.group_of(name)]
            with _at(f"{where}workloads.{name}"):
                if isinstance(table, script.ScriptTable):
                    scripts.append(table.file)
                    stack.enter_context(script.importable(table))
                _STARTERS[table.kind](name, table, group, simulation)
        _simulate(simulation, scripts)
    if simulation.recorder.warmup_ps >= simulation.clock.now > 0:
        simulation.recorder.warn("All was done within the warm-up, so nothing was measured.")
    return result_of(simulation, list(groups.values()), settings.resolved())


def build_group(name: str, settings: Scenario, simulation: Simulation) -> Group:
    table = settings.machines[name]
    group = Group(
        name, catalog.load(table.type, table.set), table.count, simulation, settings.detail
    )
    if table.price:
        group.price_per_hour = PRICE.parse(table.price)
    return group


def _simulate(simulation: Simulation, scripts: list[str]) -> None:
    scheduler = simulation.scheduler
    try:
        scheduler.run(simulation.end_ps)
    except Deadlock:
        if not scheduler.unjoined:  # else a thread that died is the likely cause
            raise
    except Exception as error:
        if scripts:
            raise script.explain(error, scripts) from error
        raise
    finally:
        scheduler.shut_down()
    for cause in scheduler.unjoined.values():
        raise script.explain(cause, scripts) from cause


@contextmanager
def _at(key: str) -> Iterator[None]:
    """Say where in the scenario an error comes from."""
    try:
        yield
    except InputError as error:
        lines = (f"{key}: {line}" for line in str(error).splitlines())
        raise InputError("\n".join(lines)) from error.__cause__
