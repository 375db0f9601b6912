"""Faults that a scenario injects."""

from collections.abc import Callable, Mapping
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, model_validator
from simpy.events import ProcessGenerator

from cyclebed.devices.health import Health
from cyclebed.devices.machine import Machine
from cyclebed.sim.clock import Action
from cyclebed.sim.errors import InputError, suggest
from cyclebed.sim.recorder import Fault
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.units import format_time, ticks
from cyclebed.workloads.fleet.group import Group
from cyclebed.workloads.settings import PositiveTime, Table, Time

OF_HARDWARE = ("down", "slow")
"""The kinds of fault that any machine can have."""
OF_RUNTIMES = {"power": "larod, and so no power controller", "xrm-restart": "XRM daemon"}
"""Those that hit the runtime of one family, each with what other machines lack for it."""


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
        if self.kind not in OF_HARDWARE and not self.duration:
            raise InputError(f'kind = "{self.kind}" needs a duration.')
        return self


class Target(NamedTuple):
    """What a fault hits: `fleet`, `fleet/1` or `fleet/1/chip0`."""

    group: str
    machine: int | None
    part: str

    @classmethod
    def parse(cls, written: str, sizes: Mapping[str, float]) -> Self:
        """`sizes` has the most machines of each group."""
        group, _, rest = written.strip("/").partition("/")
        if group not in sizes:
            raise InputError(f"target: there is no group {group!r}.{suggest(group, sizes)}")
        index, _, part = rest.partition("/")
        if index and not (index.isdecimal() and len(index) < 20 and int(index) < sizes[group]):
            raise InputError(
                f"target: {group} has no machine {index!r}. They run from 0 to {sizes[group] - 1}."
            )
        return cls(group, int(index) if index else None, part)

    def healths(self, machine: Machine) -> list[Health]:
        """Of the part and all within it, or else of every part and the machine."""
        parts = machine.parts()
        if not self.part:
            return [*parts.values(), machine.health]
        if hit := [each for name, each in parts.items() if f"{name}/".startswith(f"{self.part}/")]:
            return hit
        raise InputError(
            f"target: {machine.name} has no part {self.part!r}.{suggest(self.part, parts)}"
        )


RuntimeFault = Callable[[str, Machine, str, int], Action]
"""Given a fault's kind, a machine, a part and the fault's end, it returns what begins the fault."""


def inject(
    fault: FaultTable, groups: Mapping[str, Group], simulation: Simulation, of_runtime: RuntimeFault
) -> None:
    """Without a duration, a fault lasts for the rest of the run."""
    clock, start_ps, duration_ps = simulation.clock, ticks(fault.at), ticks(fault.duration or 0)
    target = Target.parse(fault.target, {name: len(x.machines) for name, x in groups.items()})
    groups[target.group].has_faults = True
    end_ps = start_ps + duration_ps
    simulation.recorder.faults.append(
        Fault(fault.target.strip("/"), fault.kind, start_ps, end_ps if duration_ps else None)
    )
    machines = groups[target.group].machines
    machines = machines if target.machine is None else [machines[target.machine]]
    if simulation.end_ps is not None and start_ps >= simulation.end_ps:
        simulation.recorder.warn(f"The fault at {format_time(start_ps)} comes after the run's end.")

    def hit_hardware(healths: list[Health]) -> ProcessGenerator:
        yield clock.in_background(start_ps)
        for health in healths:
            health.begin_fault(fault.factor)
        if duration_ps:
            yield clock.timeout(duration_ps)
            for health in healths:
                health.end_fault(fault.factor)

    def hit_runtime(beginnings: list[Action]) -> ProcessGenerator:
        yield clock.in_background(start_ps)
        for begin in beginnings:
            begin()

    if fault.kind in OF_HARDWARE:
        clock.process(hit_hardware([x for machine in machines for x in target.healths(machine)]))
    else:
        clock.process(
            hit_runtime([of_runtime(fault.kind, x, target.part, end_ps) for x in machines])
        )
