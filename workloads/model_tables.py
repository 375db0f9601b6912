"""How a scenario names a model: by a name or a file, by its counts, or by a measured time."""

import re
from collections.abc import Iterable, Iterator
from itertools import repeat
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Discriminator, Field, Tag, ValidationInfo

from cyclebed.devices.neuron.kernel.source import is_kernel, split
from cyclebed.models import loader
from cyclebed.models.coarse import coarse
from cyclebed.models.graph import Graph
from cyclebed.sim.errors import InputError
from cyclebed.sim.streams import Streams
from cyclebed.sim.units import ticks
from cyclebed.workloads import user_code
from cyclebed.workloads.distributions import Amount
from cyclebed.workloads.settings import Count, PositiveTime, Table, folder, present, written_as


def sizes(written: object, example: str) -> tuple[int, ...]:
    """The numbers in a text like `example`, which is "1920x1080" or "224x224x3"."""
    parts = re.split(r"\s*[x×]\s*", str(written).strip().lower())  # noqa: RUF001
    if len(parts) != example.count("x") + 1 or not all(
        re.fullmatch(r"[1-9]\d{0,4}", part) for part in parts
    ):
        raise InputError(f'{written!r} is not a size like "{example}".')
    return tuple(map(int, parts))


class TimedModel(Table):
    service_time: PositiveTime
    distribution: Literal["constant", "exponential"] = "constant"

    def times_ps(self, streams: Streams, name: str) -> Iterator[int]:
        mean_ps = ticks(self.service_time)
        if self.distribution == "constant":
            return repeat(mean_ps)
        return streams.exponential(name, mean_ps)


class CoarseModel(Table):
    macs: Count
    params: Count
    input: Annotated[str, written_as(lambda text: sizes(text, "224x224x3"))] = Field("224x224x3")

    def graph(self) -> Graph:
        height, width, channels = sizes(self.input, "224x224x3")
        return coarse(self.macs, self.params, (height, width, channels))


def is_tile_kernel(model: object) -> bool:
    """One from a notebook or a prompt has an address too, but no .py file."""
    return is_kernel(model) or bool(re.search(r":[\w<>]+$", str(model)))


def _located(model: object, info: ValidationInfo) -> object:
    if not isinstance(model, str | Path):
        return model
    if is_tile_kernel(model):  # which may be a bundled one, or a function that is in no file
        return str(loader.locate(Path(model), folder(info)))
    found = loader.locate(model, folder(info))
    return present(str(found)) if isinstance(found, Path) else found


def _form(model: object) -> str:
    if isinstance(model, list):
        return "<stages>"
    if not isinstance(model, dict | Table):
        return "<name>"
    return "<coarse>" if dict(model).keys() & CoarseModel.model_fields else "<timed>"


_Named = Annotated[str, Tag("<name>")]
_Coarse = Annotated[CoarseModel, Tag("<coarse>")]

NetworkModel = Annotated[
    _Named | _Coarse,
    Discriminator(lambda model: "<coarse>" if isinstance(model, dict | Table) else "<name>"),
    BeforeValidator(_located),
]


class StageTable(Table):
    """One of the models that a request runs in turn."""

    model: NetworkModel
    name: str | None = None
    times: Amount = 1
    copies: Count = 1
    """Calls that are made side by side, each on a core of its own."""
    batch: Count = 1
    """Samples for each request."""
    seq_len: Count | None = None
    shapes: dict[str, Count | list[Count]] = Field(default_factory=dict)
    kept: list[str] = Field(default_factory=list)
    """Inputs and outputs that stay on the device, by name. * stands for any text."""


def _stage(entry: object) -> object:
    return {"model": entry} if isinstance(entry, str | Path) else entry


_Stages = Annotated[list[Annotated[StageTable, BeforeValidator(_stage)]], Field(min_length=1)]
AnyModel = Annotated[
    _Named | Annotated[TimedModel, Tag("<timed>")] | _Coarse | Annotated[_Stages, Tag("<stages>")],
    Discriminator(_form),
    BeforeValidator(_located),
]


def source(model: str | CoarseModel) -> str | Graph:
    """What a compiler takes."""
    return model.graph() if isinstance(model, CoarseModel) else model


def files_of(model: object) -> Iterable[Path]:
    """A model in a file has a whole path, and a name has not."""
    if isinstance(model, list):
        return [file for stage in model for file in files_of(stage.model)]
    if not isinstance(model, str) or not (path := Path(model)).is_absolute():
        return []
    if kernel := split(model):
        return user_code.files_of(kernel[0])
    return loader.files_of(path)
