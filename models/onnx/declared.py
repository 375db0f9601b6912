"""What a file declares about an input, and the part that each open dimension plays."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from onnx import TensorShapeProto, ValueInfoProto

from cyclebed.models.onnx.node import dtype_of
from cyclebed.models.onnx.time_axes import Axes
from cyclebed.models.shapes import Shape, spell
from cyclebed.sim.errors import InputError

_BATCH_NAME = re.compile(r"batch", re.IGNORECASE)
_SEQUENCE_NAME = re.compile(r"seq|token|^(max_?)?len(gth)?$", re.IGNORECASE)
_OTHER_NAME = re.compile(r"past|cache|total|kv_|height|width|channel|\+", re.IGNORECASE)

Dim = int | str
"""A fixed size, or the name of an open one. An open dimension without a name is ''."""


class Role(Enum):
    BATCH = auto()
    SEQUENCE = auto()


@dataclass(frozen=True, slots=True)
class Input:
    name: str
    element_type: int
    dims: tuple[Dim, ...]
    axes: Axes | None = None
    """Known only of an input that a recurrent node reads."""

    @property
    def batch_axis(self) -> int | None:
        return self.axes.batch if self.axes else 0

    @property
    def holds_tokens(self) -> bool:
        indices = dtype_of(self.element_type) in ("int32", "int64", "bool")
        return len(self.dims) == 2 and (indices or "mask" in self.name.lower())

    def role(self, axis: int) -> Role | None:
        dim = self.dims[axis]
        if self.axes and isinstance(dim, str):
            return {self.axes.time: Role.SEQUENCE, self.axes.batch: Role.BATCH}.get(axis)
        if isinstance(dim, int) or _OTHER_NAME.search(dim):
            return None
        if _BATCH_NAME.search(dim):
            return Role.BATCH
        if _SEQUENCE_NAME.search(dim):
            return Role.SEQUENCE
        if axis == 0 and not any(_BATCH_NAME.search(str(other)) for other in self.dims):
            return Role.BATCH
        return Role.SEQUENCE if axis == 1 and self.holds_tokens else None


def dim_of(dim: TensorShapeProto.Dimension) -> Dim:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return int(dim.dim_value)
    return "" if dim.dim_param in ("?", "-1", "None") else str(dim.dim_param)


def read_input(value: ValueInfoProto, whole: Shape | None, axes: Axes | None = None) -> Input:
    """`whole` is the shape that the user gave it, if any."""
    name, tensor_type = value.name, value.type.tensor_type
    if not value.type.HasField("tensor_type"):
        raise InputError(f"the input {name!r} is not a tensor, and only tensors are supported.")
    try:
        dtype_of(tensor_type.elem_type)
    except ValueError as error:
        raise InputError(f"the input {name!r} cannot be read: {error}.") from None
    if tensor_type.HasField("shape"):
        dims = tuple(map(dim_of, tensor_type.shape.dim))
    elif whole is not None:
        dims = ("",) * len(whole)
    else:
        raise InputError(f"the input {name!r} has no shape. {_mend(name, (1, 3, 224, 224))}")
    if whole is not None and len(whole) != len(dims):
        raise InputError(
            f"the input {name!r} has {len(dims)} dimensions ({spell([d or '?' for d in dims])}), "
            f"but shapes gives it {len(whole)} ({spell(whole)})."
        )
    return Input(name, tensor_type.elem_type, dims, axes)


def unknown_dim(input_: Input, axis: int) -> InputError:
    dim = str(input_.dims[axis])
    example = [
        size if isinstance(size, int) else 1 if input_.role(i) is Role.BATCH else 224
        for i, size in enumerate(input_.dims)
    ]
    return InputError(
        f"the input {input_.name!r} ({spell([d or '?' for d in input_.dims])}) needs a size for "
        f"{f'its dimension {dim!r}' if dim else f'axis {axis}'}. {_mend(input_.name, example, dim)}"
    )


def _mend(name: str, example: Sequence[int], dim: str = "") -> str:
    whole = f"`--shape {name}={spell(example)}`"
    if dim.isidentifier():
        setting, option = f"{dim} = 224", f"`--shape {dim}=224` or {whole}"
    else:
        setting, option = f'"{name}" = {list(example)}', whole
    return (
        f"Give it, for example, as `shapes = {{ {setting} }}` in a scenario or compile(), "
        f"or as {option} on the command line."
    )
