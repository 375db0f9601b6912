"""What every kind of workload is: a table of a scenario, which can start itself."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple

from pydantic import Field, field_validator

from cyclebed.devices import readers
from cyclebed.devices.machine import Detail
from cyclebed.devices.spec import Spec
from cyclebed.sim import units
from cyclebed.sim.errors import InputError, suggest
from cyclebed.sim.limits import Limit
from cyclebed.sim.requests import Slo
from cyclebed.sim.simulation import Simulation
from cyclebed.workloads.fleet.group import Group
from cyclebed.workloads.settings import DOTTED, Table

_STATISTIC = re.compile(r"mean|max|p(\d{1,2}(\.\d+)?)")
_SHARES = ("rejected", "failed", "lost")
_USUAL_SHARE = 0.001


class Scale(NamedTuple):
    """On how much, and for how long, a scenario would run a workload."""

    spec: Spec
    machines: int
    detail: Detail
    duration_s: float


@dataclass
class ExpectedSize:
    """What a workload will take, judged before it runs. It leans low, so as to refuse little."""

    counts: dict[str, tuple[Limit, float]] = field(default_factory=dict)
    """By the key to blame, if there is one."""
    own_per_s: float = 0
    """The requests that it makes itself, having no arrivals."""
    service_ps: float = units.SECOND
    most_per_s: float = math.inf
    """These two bound the rate of a closed loop."""
    events_each: float = 1


class Workload(Table):
    """A kind of workload is a subclass: its fields are its keys, and `kind` is a Literal."""

    SETTLES_QUICKLY: ClassVar[bool] = True
    """Whether the start of a steady run is like the rest, so that a plan may judge by it."""
    WORK_EACH: ClassVar[int] = 1
    """How long one of its requests takes to simulate, roughly, beside a call of a network."""
    MEASURES: ClassVar[tuple[str, ...]] = ("",)
    """What an SLO can bound, as it is written before a statistic. Latency has no name there."""

    kind: str
    on: str | None = None
    """The machine group. It may be left out when there is only one."""
    slo: Annotated[dict[str, str | int | float], DOTTED] = Field(default_factory=dict)

    @field_validator("slo")
    @classmethod
    def _known_bounds(cls, slo: dict[str, str | int | float]) -> dict[str, str | int | float]:
        if {"rejected", "dropped"} <= slo.keys():
            raise InputError("rejected and dropped are the same bound. Remove one.")
        slo = {"rejected" if name == "dropped" else name: bound for name, bound in slo.items()}
        problems = []
        for name, bound in slo.items():
            try:
                slo[name] = cls._bound(name, bound)
            except InputError as error:
                problems.append(str(error))
        if problems:
            raise InputError(" ".join(problems))
        return slo

    @classmethod
    def _bound(cls, name: str, bound: str | int | float) -> str | int | float:
        measure, _, statistic = name.rpartition("_")
        try:
            if name in _SHARES:
                if units.NUMBER.parse(bound) >= 1:
                    raise InputError(f'{bound!r} is all of them. Write a share, like "1%".')
                return units.NUMBER.spell(bound) if isinstance(bound, str) else bound
            if measure in cls.MEASURES and _STATISTIC.fullmatch(statistic):
                readers.positive(units.TIME)(bound)
                return units.TIME.spell(bound)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        if name != "since":
            examples = [f"{each}_p99".lstrip("_") for each in cls.MEASURES]
            raise InputError(
                f"{name!r} is no bound on this kind of workload."
                f"{suggest(name, [*examples, *_SHARES, 'since'], list_up_to=0)} Use "
                f"{', '.join(examples)} or the like (mean, max, p50, p99.9), or a share such as "
                'rejected = "1%".'
            )
        return bound

    def start(self, name: str, group: Group, simulation: Simulation) -> None:
        """Set it up on the group's machines, at time 0."""
        raise NotImplementedError

    def expected_size(self, scale: Scale) -> ExpectedSize:
        return ExpectedSize()

    def files(self) -> Iterator[Path]:
        """Those that it reads, which travel with it to a cluster and tell if it has changed."""
        return iter(())

    def accuracy_family(self, spec: Spec) -> str:
        """The published measurements that its error is taken from, if there are any such."""
        return self.kind

    @property
    def other_groups(self) -> dict[str, str]:
        """The groups that it runs on beside its own, by the key that names each."""
        return {}

    @property
    def script(self) -> str | None:
        """The file of any host code that it runs, to which an exception is traced back."""
        return None

    @property
    def ends_by_itself(self) -> bool:
        return True

    @property
    def objective(self) -> Slo:
        shares = {k: units.NUMBER.parse(bound) for k, bound in self.slo.items() if k in _SHARES}
        if self.slo and "lost" not in shares:
            unbounded = ("rejected", "failed") if shares else ("lost",)
            shares = dict.fromkeys(unbounded, _USUAL_SHARE) | shares
        times = {k: units.ticks(v) for k, v in self.slo.items() if k not in (*_SHARES, "since")}
        return Slo(times, shares)

    def steady_start_keys(self) -> dict[str, Any]:
        """The keys to change for a run that begins in steady state, if it has any."""
        return {}

    def scaled(self, factor: float) -> dict[str, Any]:
        """The keys to change for that many times the load."""
        return {}

    def saturation_keys(self) -> dict[str, Any] | None:
        """The keys with which clients that never pause measure its capacity. None if they can't."""
        return None

    def part_keys(self, spec: Spec) -> dict[str, Any]:
        """Those that confine it to a part of a machine which works as all the others do."""
        return {}

    def levers(self) -> Iterator[dict[str, Any]]:
        """Other values of its keys that its owner could choose, which `--explain` tries."""
        return iter(())
