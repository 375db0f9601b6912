"""One measured row: what ran, on what, and the figures that it gave."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from cyclebed.devices.spec import Spec
from cyclebed.sim.errors import InputError


@dataclass(frozen=True)
class ClosedLoop:
    """Threads that call a network back to back, as the table of an `inference` workload."""

    workload: Mapping[str, Any]
    cores: int
    workers_per_core: int
    is_staged: bool = False
    """If so, all the cores serve one request at a time."""

    @property
    def threads(self) -> int:
        return 1 if self.is_staged else self.cores * self.workers_per_core


@dataclass(frozen=True)
class Generation:
    """A batch of prompts through a decoder. The two buckets are lengths after padding."""

    model: str
    batch: int
    prefill_bucket: int
    decode_bucket: int
    output_tokens: int
    tp: int
    lnc: int | None
    dtype: str | None
    weight_dtype: str | None


@dataclass(frozen=True)
class KernelRun:
    """A tile kernel, timed on the device alone."""

    address: str
    sizes: Mapping[str, int]


@dataclass(frozen=True)
class Served:
    """Copies of a server under a client, as the table of an `llm` workload."""

    workload: Mapping[str, Any]
    replicas: int
    window_ps: int | None
    ttft_stat: str
    tpot_stat: str


@dataclass(frozen=True)
class CardTest:
    """A test of an FPGA card's memory, its PCIe link or its launches."""

    name: str
    parameters: tuple[tuple[str, str], ...]
    unit: str


Experiment = ClosedLoop | Generation | KernelRun | Served | CardTest


@dataclass(frozen=True, eq=False)
class Measurement:
    id: str
    where: str
    """The file and the line."""
    machine: str
    """A name in the catalog, or the path of a machine file."""
    spec: Spec
    model: str
    simulated_as: str
    family: str
    architecture: str
    experiment: Experiment
    measured: Mapping[str, float]
    """By the column's name."""

    @property
    def is_coarse(self) -> bool:
        """Whether only the counts of its network are known."""
        return self.family == "coarse"

    @property
    def is_fitted(self) -> bool:
        """Whether the catalog may be fitted to it. The others test it on new kinds of network."""
        return self.family not in ("encdec", "diffusion", "diffusion-transformer", "two-towers")

    @property
    def server(self) -> str | None:
        return self.experiment.workload["server"] if isinstance(self.experiment, Served) else None

    @property
    def is_loaded(self) -> bool:
        """Whether a server had more than one user."""
        run = self.experiment
        return isinstance(run, Served) and run.workload["arrivals"].get("clients") != 1

    @property
    def main_metrics(self) -> list[str]:
        """Those that are fitted and scored. In a closed loop the others follow from the first."""
        return list(self.measured)[
            : None if isinstance(self.experiment, Generation | Served) else 1
        ]


class Skipped(NamedTuple):
    id: str
    reason: str


@contextmanager
def at(where: str) -> Iterator[None]:
    """Say which row an error comes from."""
    try:
        yield
    except InputError as error:
        text = str(error)
        raise InputError(text if text.startswith(where) else f"{where}: {text}") from None
