"""Tensors as NumPy arrays, for a user's function that supplies a model's outputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cyclebed.models.graph import Tensor
from cyclebed.runtimes.nrt.handles import Region
from cyclebed.sim.errors import InputError
from cyclebed.sim.storage import as_bytes

# NumPy has no bf16 or fp8, so those are given and taken as their bits.
_FLOATS = {
    "fp64": "float64",
    "fp32": "float32",
    "fp16": "float16",
    "bf16": "uint16",
    "fp8": "uint8",
}


def read(tensors: Sequence[Tensor], regions: Sequence[Region]) -> dict[str, NDArray[Any]]:
    return {
        tensor.name: np.frombuffer(region.storage.read(region.start, region.size), _dtype(tensor))
        .reshape(tensor.shape)
        .copy()
        for tensor, region in zip(tensors, regions, strict=True)
    }


def conform(tensors: Sequence[Tensor], given: object) -> list[NDArray[Any]]:
    """An array for each output, from arrays by name, or one array for the first. Others are 0."""
    by_name = given if isinstance(given, Mapping) else {tensors[0].name: given}
    names = [tensor.name for tensor in tensors]
    if strays := [name for name in by_name if name not in names]:
        raise InputError(f"set_outputs: the model has no output {strays[0]!r}, only {names}.")
    return [_array(tensor, by_name.get(tensor.name, 0)) for tensor in tensors]


def write(arrays: Sequence[NDArray[Any]], regions: Sequence[Region]) -> None:
    for array, region in zip(arrays, regions, strict=True):
        region.storage.write(region.start, as_bytes(array.reshape(-1)))


def has_nan(arrays: Sequence[NDArray[Any]]) -> bool:
    return any(array.dtype.kind == "f" and np.isnan(array).any() for array in arrays)


def _dtype(tensor: Tensor) -> np.dtype[Any]:
    return np.dtype(_FLOATS.get(tensor.dtype, tensor.dtype))


def _array(tensor: Tensor, value: Any) -> NDArray[Any]:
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
