"""The data of a collective: gathering, reducing and scattering real bytes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cyclebed.runtimes.nrt.constants import nrt_dtype_t, nrt_op_type_t
from cyclebed.runtimes.nrt.handles import Region
from cyclebed.sim.storage import Storage, as_bytes

_CHUNK_BYTES = 1 << 20
_BFLOAT16 = nrt_dtype_t.NRT_DTYPE_BFLOAT16
_STORED_AS = {_BFLOAT16: "uint16", nrt_dtype_t.NRT_DTYPE_FP32R: "float32"}

OPERATIONS: dict[int, np.ufunc] = {
    nrt_op_type_t.NRT_OP_ADD: np.add,
    nrt_op_type_t.NRT_OP_MAX: np.maximum,
    nrt_op_type_t.NRT_OP_MIN: np.minimum,
}


def is_fp8(dtype: nrt_dtype_t) -> bool:
    return "FP8" in dtype.name


def stored_as(dtype: nrt_dtype_t) -> np.dtype[Any]:
    name = _STORED_AS.get(dtype, dtype.name.removeprefix("NRT_DTYPE_").lower())
    return np.dtype("uint8" if is_fp8(dtype) else name)


def joined(regions: Sequence[Region]) -> Storage:
    """A copy of the regions, end to end."""
    whole, offset = Storage(sum(region.size for region in regions)), 0
    for region in regions:
        region.storage.copy_to(region.start, whole, offset, region.size)
        offset += region.size
    return whole


def spread(whole: Storage, offset: int, regions: Sequence[Region]) -> None:
    """Fill the regions in turn, from that offset on."""
    for region in regions:
        whole.copy_to(offset, region.storage, region.start, region.size)
        offset += region.size


def reduced(parts: Sequence[Storage], dtype: nrt_dtype_t, op: nrt_op_type_t) -> Storage:
    """In the order of the ranks. 16-bit floats are combined in FP32, and rounded once."""
    result = Storage(parts[0].size_bytes)
    for offset in range(0, result.size_bytes, _CHUNK_BYTES):
        size = min(_CHUNK_BYTES, result.size_bytes - offset)
        chunks = np.stack([np.frombuffer(p.read(offset, size), stored_as(dtype)) for p in parts])
        if chunks.any():  # so that bytes never written still cost no memory
            with np.errstate(all="ignore"):
                result.write(offset, as_bytes(_combined(chunks, dtype, OPERATIONS[op])))
    return result


def _combined(chunks: NDArray[Any], dtype: nrt_dtype_t, operation: np.ufunc) -> Any:
    if dtype is not _BFLOAT16:
        wide = np.float32 if chunks.dtype == np.float16 else chunks.dtype
        return operation.reduce(chunks, dtype=wide).astype(chunks.dtype)
    # BF16 is the upper half of FP32. The lower half is rounded off, ties to even.
    bits = operation.reduce((chunks.astype(np.uint32) << 16).view(np.float32)).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)
