"""Tensors as NumPy arrays, for a user's function that supplies a model's outputs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cyclebed.models.graph import Tensor
from cyclebed.sim.errors import InputError

Array = NDArray[Any]

# NumPy has no bf16 or fp8, so those are given and taken as their bits.
_FLOATS = {
    "fp64": "float64",
    "fp32": "float32",
    "fp16": "float16",
    "bf16": "uint16",
    "fp8": "uint8",
}


def read(tensors: Sequence[Tensor], contents: Iterable[bytes | memoryview]) -> dict[str, Array]:
    return {
        tensor.name: np.frombuffer(data, _dtype(tensor)).reshape(tensor.shape).copy()
        for tensor, data in zip(tensors, contents, strict=True)
    }


def conform(tensors: Sequence[Tensor], given: object) -> list[Array]:
    """An array for each output, from arrays by name, or one array for the first. Others are 0."""
    by_name = given if isinstance(given, Mapping) else {tensors[0].name: given}
    names = [tensor.name for tensor in tensors]
    if strays := [name for name in by_name if name not in names]:
        raise InputError(f"set_outputs: the model has no output {strays[0]!r}, only {names}.")
    return [_array(tensor, by_name.get(tensor.name, 0)) for tensor in tensors]


def has_nan(arrays: Sequence[Array]) -> bool:
    return any(array.dtype.kind == "f" and np.isnan(array).any() for array in arrays)


def _dtype(tensor: Tensor) -> np.dtype[Any]:
    return np.dtype(_FLOATS.get(tensor.dtype, tensor.dtype))


def _array(tensor: Tensor, value: Any) -> Array:
    try:
        if isinstance(value, bytes | bytearray | memoryview):
            value = np.frombuffer(value, _dtype(tensor))
        array = np.asarray(value, _dtype(tensor))
        if array.size == tensor.elements:
            return array.reshape(tensor.shape)
        return np.broadcast_to(array, tensor.shape)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"set_outputs: {tensor.name!r} must be {tensor.dtype} {list(tensor.shape)}: {error}"
        ) from None
