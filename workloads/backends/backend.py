"""What a family of machines must provide for models to be served and profiled on it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

from cyclebed.devices.machine import Detail, Machine
from cyclebed.devices.spec import Spec
from cyclebed.models.graph import Graph
from cyclebed.models.shapes import Sizes
from cyclebed.sim.clock import Action
from cyclebed.sim.errors import InputError
from cyclebed.workloads.fleet.faults import OF_RUNTIMES
from cyclebed.workloads.fleet.group import Group
from cyclebed.workloads.serving.replica import Replica
from cyclebed.workloads.serving.station import Report


class Compiled(Protocol):
    @property
    def graph(self) -> Graph: ...


C = TypeVar("C", bound=Compiled)


@dataclass(frozen=True)
class CompileOptions:
    """As in `cyclebed.compile`. A backend refuses those that do not apply to it."""

    sizes: Sizes
    dtype: str | None = None
    tp: int = 1
    lnc: int | None = None
    device: str | None = None
    op_costs: Mapping[str, str | float] = field(default_factory=dict)
    merge: bool = True


class Deployment(NamedTuple):
    """Where the replicas of an `inference` workload go, and what their workers report to."""

    name: str
    group: Group
    report: Report
    workers_per_core: int
    cores: str | None
    lnc: int | None
    arrives_at_random: bool = False
    """If not, requests may keep workers in step with each other."""


@dataclass(frozen=True)
class Facts:
    """What a profile says of a compiled model, beside the time of a call."""

    runs_on: str
    needs_bytes: Mapping[str, int]
    """By use, without the tensors of a call. A lower bound, unless it `is_mapped`."""
    limit_bytes: int
    memory: str = "memory"
    """What has that limit: `HBM on one core`."""
    is_mapped: bool = True
    warnings: Sequence[str] = ()
    critical_path_ms: Callable[[], dict[str, float]] = dict
    operators: Callable[[], list[dict[str, Any]]] = list
    """These two are asked only of a model that fits."""


class Backend(Generic[C]):
    """How one family of machines compiles a model and serves it. This base can do neither."""

    STAGES: ClassVar[tuple[str, ...]] = ()
    """Of a request that its workers serve. The first is `queue`."""
    PROFILE_DETAIL: ClassVar[Detail] = "request"

    def __init__(self, spec: Spec) -> None:
        self.spec = spec

    @property
    def cores(self) -> int:
        """How many replicas of one model a machine has."""
        return 1

    def compile(self, model: str | Graph, options: CompileOptions) -> C:
        raise self.runs_no_network()

    def compile_kernel(self, function: Callable[..., object], options: CompileOptions) -> C:
        raise InputError(f"{self.spec.name} has no NeuronCores, so it cannot run a tile kernel.")

    def artifact(self, model: str | Path, options: CompileOptions) -> bytes:
        """What `cyclebed.compile` returns, for the family's runtime to load."""
        raise self.runs_no_network()

    def replicas(self, deployment: Deployment, compiled: C) -> list[Replica]:
        raise self.runs_no_network()

    def padding_replicas(self, deployment: Deployment, by_length: Mapping[int, C]) -> list[Replica]:
        """Replicas that hold a copy for each length, and pad a batch to one of them."""
        raise InputError(f"On {self.spec.name} a model has one size, so seq_len cannot vary.")

    def timed_replicas(self, deployment: Deployment, times_ps: Iterator[int]) -> list[Replica]:
        """Replicas of a model that is only a `service_time`."""
        raise InputError(
            f"A service_time holds a NeuronCore or a core of generic-cpu, and {self.spec.name} "
            "has neither."
        )

    def facts(self, compiled: C, machine: Machine) -> Facts:
        raise InputError(f"A model cannot be profiled on {self.spec.name}.")

    def tile_cost(self, compile: Callable[[], C]) -> tuple[int, int] | None:
        """The time and the events of one execution, if `tile` detail simulates each instruction."""
        return None

    def accuracy_family(self, architecture: str, options: CompileOptions) -> str:
        """Which published measurements say something of a network of that architecture."""
        return architecture

    def runtime_fault(self, kind: str, machine: Machine, part: str, end_ps: int) -> Action:
        """What begins a fault that hits the family's runtime, and not its hardware."""
        raise InputError(f"{self.spec.name} has no {OF_RUNTIMES[kind]}.")

    def runs_no_network(self) -> InputError:
        lack = f"its family, {self.spec.family}, has no backend that compiles one"
        return InputError(f"{self.spec.name} cannot run a network: {lack}.")
