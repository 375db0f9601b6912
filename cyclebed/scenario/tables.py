"""The top of a scenario file. Each kind of workload brings its own table."""

from functools import cache, reduce
from operator import or_
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, create_model, field_validator, model_validator

from cyclebed.devices import catalog
from cyclebed.inputs.spelling import fold
from cyclebed.sim.errors import InputError, suggest
from cyclebed.workloads.arrivals.tables import After
from cyclebed.workloads.fleet.autoscaler import AutoscaleTable
from cyclebed.workloads.fleet.faults import FaultTable
from cyclebed.workloads.kinds import KINDS
from cyclebed.workloads.settings import DOTTED, Count, PositiveTime, Price, Table, Time, folder
from cyclebed.workloads.workload import Workload

FORMAT = 1


class MachinesTable(Table):
    type: str
    count: Count = 1
    price: Price | None = None
    autoscale: AutoscaleTable | None = None
    set: Annotated[dict[str, Any], DOTTED] = Field(default_factory=dict)

    @field_validator("type", mode="before")
    @classmethod
    def _locate(cls, machine: object, info: ValidationInfo) -> object:
        if isinstance(machine, str | Path):
            return str(catalog.locate(machine, folder(info)))
        return machine

    @field_validator("set")
    @classmethod
    def _spell(cls, figures: dict[str, Any]) -> dict[str, Any]:
        return {key: catalog.spell(key, entry) for key, entry in figures.items()}

    @property
    def name(self) -> str:
        """Of its type: that in the catalog, or its file's."""
        return Path(self.type).stem if catalog.is_file(self.type) else self.type

    @property
    def first(self) -> int:
        """How many machines there are at first."""
        if not self.autoscale:
            return self.count
        return min(max(self.count, self.autoscale.min), self.autoscale.max)

    @property
    def most(self) -> int:
        return self.autoscale.max if self.autoscale else self.count


class Scenario(Table):
    """Machines, and the workloads that run on them."""

    format: int = FORMAT
    name: str = "scenario"
    description: str = ""
    seed: int = 0
    duration: PositiveTime | None = None
    warmup: Time = "0 s"
    detail: Literal["request", "tile"] = "request"
    cold_start: bool = False
    replications: Count = 1
    machines: Annotated[dict[str, MachinesTable], Field(min_length=1)]
    prices: Annotated[dict[str, Price], DOTTED] | None = None
    """By type of machine."""
    workloads: dict[str, Workload]
    faults: list[FaultTable] = Field(default_factory=list)

    @model_validator(mode="after")
    def _prices_name_machines(self) -> Self:
        known = [*catalog.names(), *(table.name for table in self.machines.values())]
        for name in (self.prices or {}).keys() - map(fold, known):
            raise InputError(f"prices: there is no machine {name!r}.{suggest(name, known)}")
        return self

    def price_of(self, group: str) -> str | None:
        """That of one machine, if the scenario gives it."""
        table = self.machines[group]
        return table.price or (self.prices or {}).get(fold(table.name))

    def group_of(self, workload: str) -> str:
        only = next(iter(self.machines)) if len(self.machines) == 1 else ""
        return self.workloads[workload].on or only

    def groups_of(self, workload: str) -> list[str]:
        """Its own comes first."""
        return [self.group_of(workload), *self.workloads[workload].other_groups.values()]

    def before(self, workload: str) -> str | None:
        """The stage that it follows in a pipeline."""
        after = self._after(workload)
        return after.workload if after else None

    def in_order(self) -> list[str]:
        """The workloads, each after the stage that it follows."""
        return sorted(self.workloads, key=lambda name: len(self.chain(name)))

    def judged_stages(self, workload: str) -> list[str]:
        """Those that its SLO covers, from the one that it counts from."""
        chain = self.chain(workload)
        return chain[chain.index(str(self.workloads[workload].slo.get("since", workload))) :]

    def doubt_about(self, workload: str) -> str:
        after = self._after(workload)
        earlier = after and self._after(after.workload)
        if not (after and earlier and earlier.fan_out != 1 and after.join is None):
            return ""
        return (
            f"{workload} is started by every request of {after.workload}, which fans out. With "
            "join = true in its arrivals it is started once, when all of a fan-out have completed. "
            "join = false keeps it as it is."
        )

    def _after(self, workload: str) -> After | None:
        arrivals = getattr(self.workloads[workload], "arrivals", None)
        return arrivals if isinstance(arrivals, After) else None

    def chain(self, workload: str) -> list[str]:
        """The stages that lead to it, and itself."""
        chain = [workload]
        while earlier := self.before(chain[0]):
            chain.insert(0, earlier)
        return chain

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_resolved, (self.resolved(),)  # its class is made at run time

    def resolved(self) -> dict[str, Any]:
        """With defaults filled in and whole paths, so that it runs again from anywhere."""
        return self.model_dump(mode="json", exclude_none=True)


def _from_resolved(document: dict[str, Any]) -> Scenario:
    return with_all_kinds().model_validate(document)


@cache
def with_all_kinds() -> type[Scenario]:
    """The class that reads scenarios. It is made on first use, when plugins can be imported."""
    kinds: Any = Annotated[reduce(or_, KINDS.values()), Field(discriminator="kind")]
    workloads = dict[str, kinds], Field(min_length=1)
    return create_model(
        "Scenario", __base__=Scenario, __doc__=Scenario.__doc__, workloads=workloads
    )
