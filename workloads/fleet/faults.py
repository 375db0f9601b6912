"""Faults that a scenario injects."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from cyclebed.devices.edge.machine import EdgeMachine
from cyclebed.devices.fpga.machine import FpgaMachine
from cyclebed.devices.machine import Machine
from cyclebed.runtimes.larod.service import Service
from cyclebed.runtimes.xrm.daemon import Daemon
from cyclebed.sim.clock import Action
from cyclebed.sim.errors import InputError, suggest
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.units import format_time, ticks
from cyclebed.workloads.fleet.group import Group
from cyclebed.workloads.settings import PositiveTime, Table, Time


class FaultTable(Table):
    at: Time
    target: str
    kind: Literal["down", "slow", "xrm-restart", "power"]
    duration: PositiveTime | None = None
    factor: Annotated[float, Field(gt=1, le=1e6)] | None = None

    @model_validator(mode="after")
    def _holds_together(self) -> Self:
        if (self.kind == "slow") != (self.factor is not None):
            raise InputError('kind = "slow", and no other, takes a factor: 2 is half the speed.')
        if self.kind in ("xrm-restart", "power") and not self.duration:
            raise InputError(f'kind = "{self.kind}" needs a duration.')
        return self


def inject(fault: FaultTable, groups: Mapping[str, Group], simulation: Simulation) -> None:
    """Without a duration, a fault lasts for the rest of the run."""
    clock, start_ps = simulation.clock, ticks(fault.at)
    duration_ps = ticks(fault.duration or 0)
    group, _, rest = fault.target.strip("/").partition("/")
    if group not in groups:
        raise InputError(f"target: there is no group {group!r}.{suggest(group, groups)}")
    index, _, part = rest.partition("/")
    machines = groups[group].machines
    if index and not (index.isdecimal() and int(index) < len(machines)):
        raise InputError(
            f"target: {group} has no machine {index!r}. They run from 0 to {len(machines) - 1}."
        )
    pairs = [
        pair
        for machine in ([machines[int(index)]] if index else machines)
        for pair in _actions(fault, machine, part, start_ps + duration_ps)
    ]

    def begin() -> None:
        for start, end in pairs:
            start()
            if duration_ps and end:
                clock.after(duration_ps, end)

    if simulation.end_ps is not None and start_ps >= simulation.end_ps:
        simulation.recorder.warn(f"The fault at {format_time(start_ps)} comes after the run's end.")
    clock.in_background(start_ps, begin)


def _actions(
    fault: FaultTable, machine: Machine, part: str, end_ps: int
) -> list[tuple[Action, Action | None]]:
    """What begins the fault on one machine, and what ends it."""
    if fault.kind == "power":
        if not isinstance(machine, EdgeMachine):
            raise InputError(f"{machine.spec.name} has no larod, and so no power controller.")
        service = machine.state(Service)
        service.refuse_power(0, part or None)  # for its check of the unit
        return [(partial(service.refuse_power, end_ps, part or None), None)]
    if fault.kind == "xrm-restart":
        if not isinstance(machine, FpgaMachine) or part:
            raise InputError(f"target: {fault.target!r} is no machine with an XRM daemon.")
        return [(partial(machine.state(Daemon).restart, end_ps), None)]
    parts = machine.parts()
    chosen = [each for name, each in parts.items() if not part or f"{name}/".startswith(f"{part}/")]
    if not chosen:
        raise InputError(f"target: {machine.name} has no part {part!r}.{suggest(part, parts)}")
    chosen += [machine.health] * (not part)
    if fault.factor:
        factor = fault.factor
        return [(partial(x.slow_down, factor), partial(x.speed_up, factor)) for x in chosen]
    return [(each.fail, each.recover) for each in chosen]
