"""The choices that a user makes when compiling a network."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from cyclebed.sim.errors import InputError, suggest


class Precision(NamedTuple):
    weight_bytes: int
    matmul: str
    """The type of products with weights."""
    activations: str


PRECISIONS = {
    "bf16": Precision(2, "bf16", "bf16"),
    "fp16": Precision(2, "fp16", "fp16"),
    "fp32": Precision(4, "fp32", "fp32"),
    "tf32": Precision(4, "tf32", "fp32"),
    "fp8": Precision(1, "fp8", "bf16"),
    "int8": Precision(1, "bf16", "bf16"),  # storage only: no cycle costs are published for INT8
}
_ALIASES = {"bfloat16": "bf16", "float16": "fp16", "float32": "fp32", "float8": "fp8"}


def dtype_name(written: str) -> str:
    name = _ALIASES.get(written.lower(), written.lower())
    if name not in PRECISIONS:
        raise InputError(f"There is no dtype {written!r}.{suggest(written, PRECISIONS)}")
    return name


@dataclass(frozen=True)
class Options:
    dtype: str = "bf16"
    lnc: int = 1
    """The physical cores that share the work."""
    op_costs_ps: Mapping[str, int] = field(default_factory=dict)
    """The times of operators that we cannot cost, by name or by type."""
    stored_bits: float | None = None
    """Of each weight of a product, where they are stored narrower than they are multiplied."""
    flash: bool = False
    """Whether attention is a flash kernel, which passes over its scores fewer times."""

    @property
    def precision(self) -> Precision:
        return PRECISIONS[self.dtype]
