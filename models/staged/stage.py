"""What a model of several stages is made of."""

from dataclasses import dataclass
from typing import NamedTuple

from cyclebed.models.graph import Graph, Tensor
from cyclebed.models.shapes import Sizes


@dataclass(frozen=True)
class Settings:
    """What its graphs depend on, beside its config."""

    sizes: Sizes
    dtype: str = "bf16"
    """Of activations."""
    tp: int = 1
    most_tokens: int = 1
    """That a request puts out. The KV cache is this long, and every step attends to all of it."""
    beams: int = 1
    guidance: bool = True


class Part(NamedTuple):
    """A graph that reads its inputs from memory, and leaves its results there."""

    graph: Graph
    layers: int = 1
    """How many there are, each with weights of its own."""
    bands: float = 1
    """How often each runs, if the graph is for a band of a large image."""
    sums: tuple[int, ...] = ()
    """The bytes of each all-reduce among the ranks."""
    held_bytes: int = 0
    """What is in memory meanwhile, beside its inputs and results: a UNet's skip connections."""

    @property
    def times(self) -> float:
        return self.layers * self.bands


@dataclass(frozen=True)
class Stage:
    """One compiled model. Under tensor parallelism its parts are those of one rank."""

    name: str
    parts: tuple[Part, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    """These cross the host's link in each call."""
    times: int | str = 1
    """The calls for one batch, or the name of the count that each request brings."""
    copies: int = 1
    """Calls that are made side by side, if there are cores for them."""
    kept_bytes: int = 0
    """What stays on the device between calls: a KV cache."""
    searched: int = 0
    """The logits among which the host chooses after each call."""

    @property
    def macs(self) -> int:
        return round(sum(part.times * part.graph.macs for part in self.parts))

    @property
    def params(self) -> int:
        return sum(part.layers * part.graph.params for part in self.parts)


@dataclass(frozen=True)
class Staged:
    name: str
    family: str
    """Which measurements say something of it."""
    stages: tuple[Stage, ...]
    warnings: tuple[str, ...] = ()
    usual_steps: int = 0
    """Of a diffusion model's pipeline."""
