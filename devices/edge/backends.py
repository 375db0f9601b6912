"""The back ends, which larod calls devices: hardware with the software that drives it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cyclebed.devices.spec import Spec
from cyclebed.inputs.files import read_toml
from cyclebed.sim.errors import InputError, suggest


@dataclass(frozen=True, eq=False)
class Backend:
    name: str
    unit: str
    """`npu`, `gpu`, `ace` or `cpu`."""

    inputs: Sequence[str] = ("readwrite", "map")
    """The ways in which it can reach a tensor's descriptor."""
    outputs: Sequence[str] = ("readwrite", "map")
    copies: bool = False
    """Whether it copies even what it has mapped."""
    dma_offsets: bool = True
    skips_sync: bool = False
    """Whether a job can ask it not to synchronise caches."""
    row_alignment: int = 1

    compiles: bool = False
    """Whether it compiles a network when it first sees it."""
    planar: bool = False
    own_operator: str = ""
    """What the vendor's compiler folds a network into."""

    conversions: Sequence[Sequence[str]] = ()
    """The pairs of image formats between which it can also crop and scale."""
    plain_conversions: Sequence[Sequence[str]] = ()
    width_multiple: int = 1
    height_multiple: int = 1
    least_height: int = 1
    most_pixels: float = math.inf
    most_scale: float = math.inf
    padded_rows: bool = True

    @property
    def preprocesses(self) -> bool:
        return bool(self.conversions or self.plain_conversions)


BACKENDS = {
    name: Backend(name, **table)
    for name, table in read_toml(Path(__file__).with_name("backends.toml")).items()
}


def backends_of(spec: Spec) -> dict[str, Backend]:
    return {name: BACKENDS[name] for name in spec.value("larod.devices")}


def choose(spec: Spec, name: str | None, *, preprocesses: bool = False) -> Backend:
    """A machine's back end of that name. Without one, the CPU preprocesses and the NPU infers."""
    fitting = {n: b for n, b in backends_of(spec).items() if b.preprocesses == preprocesses}
    if name is None and fitting:
        usual = "cpu" if preprocesses else "npu"
        return min(fitting.values(), key=lambda backend: backend.unit != usual)
    if name not in fitting:
        job = "preprocesses images" if preprocesses else "runs networks"
        hint = suggest(name or "", fitting)
        raise InputError(f"{spec.name} has no device {name!r} that {job}.{hint}")
    return fitting[name]
