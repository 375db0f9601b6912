"""The figures that a fit may move: where each starts, and how far it is likely and able to go."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from typing import Any, NamedTuple

from cyclebed import published
from cyclebed.devices import catalog
from cyclebed.devices.families import FAMILIES
from cyclebed.devices.neuron.multicore.llm_server import prefix_of
from cyclebed.devices.spec import Figure, Spec
from cyclebed.inputs.files import read_toml
from cyclebed.sim.errors import InputError


@dataclass(frozen=True)
class Unknown:
    """Its `move` is the logarithm of how much more time it makes things take than at `start`."""

    key: str
    machines: tuple[str, ...]
    start: object
    """As a machine file has it."""
    spread: float
    is_rate: bool
    bounds: tuple[float, float]
    """Of its move."""

    def written(self, move: float, digits: int = 9) -> object:
        return catalog.scaled(self.start, math.exp(-move if self.is_rate else move), digits)


Values = Mapping[Unknown, object]
"""As a machine file has them."""


class Chip(NamedTuple):
    """The catalog's machines that are fitted together."""

    name: str
    machines: tuple[str, ...]
    unknowns: list[Unknown]
    noise: float
    is_served: bool
    """Whether it is fitted to the rows of servers, and not to lone calls."""


def with_values(spec: Spec, machine: str, values: Values) -> Spec:
    readers, figures = FAMILIES[spec.family].figures, dict(spec.figures)
    for unknown, written in values.items():
        if machine in unknown.machines:
            figures[unknown.key] = Figure(written, readers[unknown.key](written), "fitted", "")
    return Spec(spec.name, spec.family, spec.description, figures, spec.sources)


def of_machine(
    machine: str, spec: Spec, servers: Collection[str | None] = (None,)
) -> list[Unknown]:
    """Those for a user's rows, which start at the machine's values. What the user has set stays.

    `servers` are those of the rows, with None for lone calls.
    """
    priors = _priors()
    if spec.family not in priors["figures"]:
        raise InputError(f"No figure of the {spec.family} family is known to be one for fitting.")
    spreads = priors["served"]
    if None in servers:
        spreads = {key: prior["spread"] for key, prior in priors["figures"][spec.family].items()}
    spreads = spreads | {
        prefix_of(server) + key: prior["spread"]
        for server in filter(None, servers)
        for key, prior in priors["figures"]["server"].items()
    }
    return [
        _unknown(key, (machine,), spec.family, figure.written, spread)
        for key, spread in spreads.items()
        if (figure := spec.figures.get(key)) and figure.value and figure.origin != "user"
    ]


def of_catalog() -> list[Chip]:
    chips, priors = [], _priors()["catalog"]
    for name, chip in priors["chips"].items():
        machines = _matching(chip["machines"], catalog.names())
        family = catalog.load(machines[0]).family
        unknowns = [
            _unknown(
                fit["key"],
                _matching(fit.get("machines", ["*"]), machines),
                family,
                fit["start"],
                priors["spread"],
            )
            for fit in chip["fits"]
        ]
        chips.append(Chip(name, machines, unknowns, priors["noise"], chip.get("served", False)))
    return chips


@cache
def _priors() -> dict[str, Any]:
    return read_toml(published.FOLDER / "priors.toml")


def _matching(globs: Collection[str], names: Iterable[str]) -> tuple[str, ...]:
    return tuple(name for name in names if any(fnmatchcase(name, glob) for glob in globs))


def _unknown(
    key: str, machines: tuple[str, ...], family: str, start: object, spread: float
) -> Unknown:
    priors, read = _priors()["figures"], FAMILIES[family].figures[key]
    prior = priors[family].get(key) or priors["server"][key.rpartition(".")[2]]
    is_rate = prior.get("rate", False)
    ends = [math.log(read(prior[end]) / read(start)) for end in ("low", "high")]
    moves = [0.0, *(-end if is_rate else end for end in ends)]
    return Unknown(key, machines, start, spread, is_rate, (min(moves), max(moves)))
