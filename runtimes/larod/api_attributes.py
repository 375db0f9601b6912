"""API functions that set and get the attributes of a tensor."""

import os
from math import prod

from cyclebed.models.graph import DTYPE_BYTES
from cyclebed.runtimes.api import Refusal
from cyclebed.runtimes.larod import constants as c
from cyclebed.runtimes.larod.buffers import DESCRIPTORS
from cyclebed.runtimes.larod.connection import API
from cyclebed.runtimes.larod.errors import Error, given, invalid
from cyclebed.runtimes.larod.handles import larodTensor, larodTensorDims, larodTensorPitches, live
from cyclebed.runtimes.larod.ports import DATA_TYPES, IMAGE_LAYOUTS, image_dims, image_pitches
from cyclebed.sim.ref import Ref

_ELEMENT_BYTES = {data_type: DTYPE_BYTES[name] for name, data_type in DATA_TYPES.items()}
_ALL_PROPS = c.LAROD_FD_TYPE_DISK | c.LAROD_FD_TYPE_DMA


def _untracked(tensor: larodTensor | None) -> larodTensor:
    tensor = live(tensor, "tensor")
    if tensor.tracked and tensor.tracked.is_open:
        raise invalid("The tensor is tracked, so its descriptor, size, offset and properties stay.")
    return tensor


def _sizes(sizes: list[int], length: int) -> tuple[int, ...]:
    if not 0 <= length <= c.LAROD_TENSOR_MAX_LEN:
        raise invalid(f"len is {length}, but can be 0 to {c.LAROD_TENSOR_MAX_LEN}.")
    return tuple(_in_range(int(size), "A size") for size in sizes[:length])


def _in_range(value: int, name: str) -> int:
    if value < 0:
        raise invalid(f"{name} is {value}, but cannot be negative.")
    if value >= 2**63:
        raise invalid(f"{name} is {value}, which is more than any file can hold.")
    return value


def _check_image(layout: int, **sizes: int) -> None:
    if layout not in IMAGE_LAYOUTS.values():
        raise invalid(f"layout is {int(layout)}, but that of an image is NHWC, NCHW or 420SP.")
    for name, size in sizes.items():
        if not _in_range(size, name):
            raise invalid(f"{name} is 0.")


@API.plain(on_failure=False)
def larodSetTensorDims(
    tensor: larodTensor | None, dims: larodTensorDims | None, error: Error = None
) -> bool:
    dims = given(dims, "dims")
    live(tensor, "tensor").dims = _sizes(dims.dims, dims.len)
    return True


@API.plain(on_failure=None)
def larodGetTensorDims(tensor: larodTensor | None, error: Error = None) -> larodTensorDims | None:
    dims = live(tensor, "tensor").dims
    return larodTensorDims(list(dims), len(dims))


@API.plain(on_failure=False)
def larodSetTensorPitches(
    tensor: larodTensor | None, pitches: larodTensorPitches | None, error: Error = None
) -> bool:
    pitches = given(pitches, "pitches")
    live(tensor, "tensor").pitches = _sizes(pitches.pitches, pitches.len)
    return True


@API.plain(on_failure=None)
def larodGetTensorPitches(
    tensor: larodTensor | None, error: Error = None
) -> larodTensorPitches | None:
    pitches = live(tensor, "tensor").pitches
    return larodTensorPitches(list(pitches), len(pitches))


@API.plain(on_failure=False)
def larodBuildTensorDims(
    tensor: larodTensor | None,
    layout: int,
    width: int,
    height: int,
    num_channels: int,
    error: Error = None,
) -> bool:
    """Give it the dims of one image in that layout. Its own layout is set apart."""
    _check_image(layout, width=width, height=height, num_channels=num_channels)
    live(tensor, "tensor").dims = image_dims(layout, width, height, num_channels)
    return True


@API.plain(on_failure=False)
def larodBuildTensorPitches(
    tensor: larodTensor | None,
    layout: int,
    pitch: int,
    height: int,
    num_channels: int,
    error: Error = None,
) -> bool:
    """Give it the pitches of one image of bytes, whose rows take `pitch` each."""
    _check_image(layout, pitch=pitch, height=height, num_channels=num_channels)
    pitches = image_pitches(layout, pitch, height, num_channels)
    live(tensor, "tensor").pitches = _sizes(list(pitches), len(pitches))
    return True


@API.plain(on_failure=False)
def larodSetTensorDataType(tensor: larodTensor | None, dataType: int, error: Error = None) -> bool:
    if not c.LAROD_TENSOR_DATA_TYPE_INVALID < dataType < c.LAROD_TENSOR_DATA_TYPE_MAX:
        raise invalid(f"dataType is {int(dataType)}, which no tensor can have.")
    live(tensor, "tensor").data_type = c.larodTensorDataType(dataType)
    return True


@API.plain(on_failure=c.LAROD_TENSOR_DATA_TYPE_INVALID)
def larodGetTensorDataType(
    tensor: larodTensor | None, error: Error = None
) -> c.larodTensorDataType:
    return live(tensor, "tensor").data_type


@API.plain(on_failure=False)
def larodSetTensorLayout(tensor: larodTensor | None, layout: int, error: Error = None) -> bool:
    if not c.LAROD_TENSOR_LAYOUT_INVALID < layout < c.LAROD_TENSOR_LAYOUT_MAX:
        raise invalid(f"layout is {int(layout)}, which no tensor can have.")
    live(tensor, "tensor").layout = c.larodTensorLayout(layout)
    return True


@API.plain(on_failure=c.LAROD_TENSOR_LAYOUT_INVALID)
def larodGetTensorLayout(tensor: larodTensor | None, error: Error = None) -> c.larodTensorLayout:
    return live(tensor, "tensor").layout


@API.plain(on_failure=False)
def larodSetTensorFd(tensor: larodTensor | None, fd: int, error: Error = None) -> bool:
    tensor = _untracked(tensor)
    if fd not in DESCRIPTORS:
        raise Refusal(c.LAROD_ERROR_FD, f"fd is {fd}, which is no descriptor.")
    tensor.fd, tensor.tracked = fd, None
    return True


@API.plain(on_failure=c.LAROD_INVALID_FD)
def larodGetTensorFd(tensor: larodTensor | None, error: Error = None) -> int:
    return live(tensor, "tensor").fd


@API.plain(on_failure=c.LAROD_INVALID_FD)
def larodConvertVmemFdToDmabuf(fd: int, offset: int, error: Error = None) -> int:
    """A new descriptor for the buffer, which the caller closes. Any file can be a dma-buf here."""
    if offset:
        raise invalid(
            f"offset is {offset}, but a descriptor for a part of a file is not simulated. Give "
            "each buffer a file of its own, or convert at 0 and use larodSetTensorFdOffset."
        )
    try:
        return os.dup(fd)
    except (OSError, OverflowError):
        raise Refusal(c.LAROD_ERROR_FD, f"fd is {fd}, which is no open descriptor.") from None


@API.plain(on_failure=False)
def larodSetTensorFdSize(tensor: larodTensor | None, size: int, error: Error = None) -> bool:
    _untracked(tensor).size_bytes = _in_range(size, "size")
    return True


@API.plain(on_failure=False)
def larodGetTensorFdSize(
    tensor: larodTensor | None, size: Ref[int] | None, error: Error = None
) -> bool:
    given(size, "size").value = live(tensor, "tensor").size_bytes
    return True


@API.plain(on_failure=False)
def larodSetTensorFdOffset(tensor: larodTensor | None, offset: int, error: Error = None) -> bool:
    _untracked(tensor).offset = _in_range(offset, "offset")
    return True


@API.plain(on_failure=-1)
def larodGetTensorFdOffset(tensor: larodTensor | None, error: Error = None) -> int:
    return live(tensor, "tensor").offset


@API.plain(on_failure=False)
def larodSetTensorFdProps(
    tensor: larodTensor | None, fdPropFlags: int, error: Error = None
) -> bool:
    if not fdPropFlags or fdPropFlags & ~_ALL_PROPS:
        raise invalid(f"fdPropFlags is {fdPropFlags:#x}, but must be some of LAROD_FD_PROP_*.")
    _untracked(tensor).props = fdPropFlags
    return True


@API.plain(on_failure=False)
def larodGetTensorFdProps(
    tensor: larodTensor | None, fdPropFlags: Ref[int] | None, error: Error = None
) -> bool:
    given(fdPropFlags, "fdPropFlags").value = live(tensor, "tensor").props
    return True


@API.plain(on_failure=None)
def larodGetTensorName(tensor: larodTensor | None, error: Error = None) -> str | None:
    return live(tensor, "tensor").name


@API.plain(on_failure=False)
def larodGetTensorByteSize(
    tensor: larodTensor | None, byteSize: Ref[int] | None, error: Error = None
) -> bool:
    """By its pitches, or else by its dims and data type. 0 if it has neither."""
    tensor, byteSize = live(tensor, "tensor"), given(byteSize, "byteSize")
    elements = prod(tensor.dims or [0]) // (
        2 if tensor.layout == c.LAROD_TENSOR_LAYOUT_420SP else 1
    )
    unpadded_bytes = elements * _ELEMENT_BYTES.get(tensor.data_type, 0)
    byteSize.value = tensor.pitches[0] if tensor.pitches else unpadded_bytes
    return True
