"""The top of a scenario file. Each kind of workload brings its own table."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from cyclebed.devices import catalog
from cyclebed.sim.errors import InputError, suggest
from cyclebed.sim.units import ticks
from cyclebed.workloads.camera import CameraTable
from cyclebed.workloads.inference import InferenceTable
from cyclebed.workloads.kernel import KernelTable
from cyclebed.workloads.script import ScriptTable
from cyclebed.workloads.settings import Count, PositiveTime, Price, Table, Time, folder
from cyclebed.workloads.video.table import TranscodeTable

FORMAT = 1


def _flat(table: object) -> object:
    return dict(catalog.flatten(table)) if isinstance(table, dict) else table


class MachinesTable(Table):
    type: str
    count: Count = 1
    price: Price | None = None
    set: Annotated[dict[str, Any], BeforeValidator(_flat)] = Field(default_factory=dict)

    @field_validator("type", mode="before")
    @classmethod
    def _locate(cls, machine: object, info: ValidationInfo) -> object:
        if isinstance(machine, str | Path) and catalog.is_file(machine):
            return str((folder(info) / Path(machine).expanduser()).absolute())
        return machine


class Scenario(Table):
    format: int = FORMAT
    name: str = "scenario"
    description: str = ""
    seed: int = 0
    duration: PositiveTime | None = None
    warmup: Time = "0 s"
    detail: Literal["request", "tile"] = "request"
    cold_start: bool = False
    machines: Annotated[dict[str, MachinesTable], Field(min_length=1)]
    workloads: Annotated[
        dict[
            str,
            Annotated[
                InferenceTable | CameraTable | TranscodeTable | KernelTable | ScriptTable,
                Field(discriminator="kind"),
            ],
        ],
        Field(min_length=1),
    ]

    @model_validator(mode="after")
    def _holds_together(self) -> Self:
        if self.duration and ticks(self.warmup) >= ticks(self.duration):
            raise InputError(
                f"warmup = {self.warmup!r} leaves nothing of duration = {self.duration!r}, which "
                "includes it."
            )
        if slashed := [name for name in self.machines if "/" in name]:
            raise InputError(f"machines.{slashed[0]}: a group's name cannot hold a slash.")
        for name, workload in self.workloads.items():
            if self.group_of(name) not in self.machines:
                raise InputError(
                    f"workloads.{name}.on = {workload.on!r} must name a table in machines."
                    f"{suggest(workload.on or '', self.machines)}"
                )
            if not self.duration and not workload.ends_by_itself:
                raise InputError(
                    f'workloads.{name} would never end. Give the scenario a duration = "10 s", or '
                    "its arrivals a count."
                )
        return self

    def group_of(self, workload: str) -> str:
        only = next(iter(self.machines)) if len(self.machines) == 1 else ""
        return self.workloads[workload].on or only

    def resolved(self) -> dict[str, Any]:
        """With defaults filled in and whole paths, so that it runs again from anywhere."""
        return self.model_dump(mode="json", exclude_none=True)
