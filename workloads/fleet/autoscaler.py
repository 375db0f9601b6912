"""Machines are started and stopped as the demand on their group changes."""

import math
from collections import deque
from statistics import fmean
from typing import Self

from pydantic import model_validator
from simpy.events import ProcessGenerator

from cyclebed.devices.machine import Machine
from cyclebed.sim.errors import InputError
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.units import NUMBER, ticks
from cyclebed.workloads.fleet.group import Group
from cyclebed.workloads.settings import Count, PositiveTime, Share, Table, Time

LOOKS = 30
"""How many times the demand is sampled in each interval."""


class AutoscaleTable(Table):
    min: Count = 1
    max: Count
    target: Share = "70%"
    interval: PositiveTime = "30 s"
    startup: Time = "2 min"
    cooldown: Time = "5 min"

    @model_validator(mode="after")
    def _holds_together(self) -> Self:
        if self.min > self.max:
            raise InputError(f"min = {self.min} is more than max = {self.max}.")
        return self


class Autoscaler:
    """It keeps enough machines for the mean demand of the last interval to fill `target` of them.

    It stops one only when none of the decisions within the cooldown has wanted it. A machine is
    paid for from the decision to start it until it has finished its last request.
    """

    def __init__(self, table: AutoscaleTable, group: Group, simulation: Simulation) -> None:
        self._table, self._group, self._clock = table, group, simulation.clock
        self._wishes = deque([(0, len(group.serving))])
        self._off = [each for each in reversed(group.machines) if each not in group.serving]
        self._starting = 0
        self._draining: list[Machine] = []
        self._recorder = simulation.recorder
        self._on = {machine.name: self._recorder.level() for machine in group.machines}
        for machine in group.serving:
            self._on[machine.name].change(+1)
        self._recorder.before_reading(self._tell_meters)
        self._clock.process(self._run())

    def _switch(self, machine: Machine, by: int) -> None:
        self._on[machine.name].change(by)
        self._group.bill(by)

    def _tell_meters(self) -> None:
        """A machine that is switched off is not idle."""
        shares = {name: level.mean() for name, level in self._on.items()}
        for name, meter in self._recorder.meters.items():
            meter.share_on = shares.get("/".join(name.split("/")[:2]), meter.share_on)

    def _run(self) -> ProcessGenerator:
        group, target = self._group, NUMBER.parse(self._table.target)
        step_ps, demands = max(ticks(self._table.interval) // LOOKS, 1), []
        while True:
            yield self._clock.in_background(step_ps)
            demands.append(sum(tenant.demand() for tenant in group.tenants))
            if len(demands) == LOOKS:
                self._decide(math.ceil(fmean(demands) / target))
                demands.clear()
            for machine in list(self._draining):
                if not any(tenant.is_using(machine) for tenant in group.tenants):
                    self._draining.remove(machine)
                    self._off.append(machine)
                    self._switch(machine, -1)

    def _decide(self, wanted: int) -> None:
        table, group, now = self._table, self._group, self._clock.now
        down = sum(machine.health.is_down for machine in group.serving)
        self._wishes.append((now, wanted := min(max(wanted, table.min) + down, table.max)))
        while self._wishes[0][0] < now - ticks(table.cooldown):
            self._wishes.popleft()
        for _ in range(wanted - len(group.serving) - self._starting):
            if self._draining:
                group.use(self._draining.pop())
            else:
                self._clock.process(self._start_up(self._off.pop()))
        for _ in range(len(group.serving) - max(wish for _, wish in self._wishes)):
            machine = max(reversed(group.serving), key=lambda machine: machine.health.is_down)
            self._draining.append(machine)
            group.drain(machine)

    def _start_up(self, machine: Machine) -> ProcessGenerator:
        self._starting += 1
        self._switch(machine, +1)
        yield self._clock.timeout(ticks(self._table.startup))
        self._starting -= 1
        self._group.use(machine)
