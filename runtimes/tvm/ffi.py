"""How a library compiled by TVM 0.27 takes its arguments and reports its errors."""

import ctypes
import importlib.util
import shutil
import tempfile
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_double, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from functools import cache
from numbers import Integral, Real
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cyclebed.runtimes.tvm.structs import kDLCPU, kTempAllocaAlignment
from cyclebed.sim.errors import InputError

ENTRY_PREFIX = "__tvm_ffi_"

_INT, _BOOL, _FLOAT, _DLTENSOR = 1, 2, 3, 7
_DTYPE_CODES = {"i": 0, "u": 1, "f": 2, "b": 6}
_OBJECT_HEADER_BYTES = 24


class _Value(ctypes.Union):
    _fields_ = (("int64", c_int64), ("float64", c_double))


class _Any(ctypes.Structure):
    _fields_ = (("type_index", c_int32), ("padding", c_int32), ("value", _Value))


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _Text(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("size", ctypes.c_size_t))


Entry = ctypes.CFUNCTYPE(ctypes.c_int, c_void_p, POINTER(_Any), c_int32, POINTER(_Any))


def call(entry: Callable[..., int], values: Sequence[object]) -> int:
    """Call an entry point with numbers and arrays, and return its status."""
    arrays = {id(value): value for value in values if isinstance(value, np.ndarray)}
    aligned = {key: _aligned(array) for key, array in arrays.items()}
    before = {key: copy.tobytes() for key, copy in aligned.items()}
    tensors = {key: _tensor(array) for key, array in aligned.items()}
    packed = [_pack(tensors.get(id(value), value)) for value in values]
    status = entry(None, (_Any * len(packed))(*packed), len(packed), _Any())
    for key, copy in aligned.items():
        if copy.tobytes() != before[key]:  # an input may be read-only, or changed meanwhile
            arrays[key][...] = copy
    return status


def _pack(value: object) -> _Any:
    if isinstance(value, _DLTensor):
        return _Any(_DLTENSOR, 0, _Value(int64=ctypes.addressof(value)))
    if isinstance(value, Integral):
        return _Any(_BOOL if isinstance(value, bool) else _INT, 0, _Value(int64=int(value)))
    if isinstance(value, Real):
        return _Any(_FLOAT, 0, _Value(float64=float(value)))
    raise TypeError(f"A compiled kernel takes arrays and numbers, not {type(value).__name__}.")


def _aligned(array: NDArray[np.generic]) -> NDArray[np.generic]:
    """A compact copy, with the alignment that compiled code counts on and NumPy does not give."""
    if array.dtype.kind not in _DTYPE_CODES or not array.dtype.isnative:
        raise TypeError(f"A compiled kernel cannot take an array of {array.dtype}.")
    padded = np.empty(array.nbytes + kTempAllocaAlignment, np.uint8)
    offset = -padded.ctypes.data % kTempAllocaAlignment
    copy = padded[offset : offset + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _tensor(array: NDArray[np.generic]) -> _DLTensor:
    sizes = c_int64 * array.ndim
    shape, strides = sizes(*array.shape), sizes(*(s // array.itemsize for s in array.strides))
    dtype = _DTYPE_CODES[array.dtype.kind], 8 * array.itemsize, 1
    return _DLTensor(array.ctypes.data, kDLCPU, 0, array.ndim, *dtype, shape, strides, 0)


def open_library(path: Path) -> ctypes.CDLL:
    """Load a copy of the file, whose slots neither TVM's own loader nor a rebuild can touch."""
    has_support = _support() is not None
    try:
        with tempfile.TemporaryDirectory() as folder:
            return ctypes.CDLL(shutil.copy(path, folder))
    except OSError as error:
        reason = error.strerror or str(error).partition(": ")[2]
        needs_support = "TVMFFI" in reason and not has_support
        hint = " It needs the package apache-tvm-ffi." * needs_support
        raise InputError(f"{path}: cannot load this library: {reason}.{hint}") from None


def take_error() -> str:
    """The error that compiled code has raised, if any."""
    support, error = _support(), c_void_p()
    if support:
        support.TVMFFIErrorMoveFromRaised(ctypes.byref(error))
    if not support or not error.value:
        return ""
    texts = (_Text * 2).from_address(error.value + _OBJECT_HEADER_BYTES)  # its kind and message
    message = b": ".join(ctypes.string_at(text.data, text.size) for text in texts)
    support.TVMFFIObjectDecRef(error)
    return message.decode(errors="replace")


@cache
def _support() -> ctypes.CDLL | None:
    """The library to which compiled code reports its errors, if it is installed."""
    package = importlib.util.find_spec("tvm_ffi")
    folders = package.submodule_search_locations if package else None
    for folder in folders or ():
        for file in Path(folder, "lib").glob("libtvm_ffi.*"):
            return ctypes.CDLL(str(file), ctypes.RTLD_GLOBAL)
    return None
