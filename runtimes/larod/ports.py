"""What a model expects of each tensor, and what reaching a tensor's bytes costs the service."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from operator import mul

from cyclebed.devices.edge.backends import Backend
from cyclebed.devices.edge.images import INTERLEAVED, NV12, PLANAR, Conversion, Image
from cyclebed.devices.edge.network import Network
from cyclebed.devices.edge.steps import Step
from cyclebed.devices.spec import Spec
from cyclebed.models.graph import DTYPE_BYTES, Tensor
from cyclebed.models.shapes import ceil_div
from cyclebed.runtimes.larod import constants as c
from cyclebed.sim.units import SECOND

WAYS = {
    "dmabuf": c.LAROD_FD_PROP_DMABUF,
    "map": c.LAROD_FD_PROP_MAP,
    "readwrite": c.LAROD_FD_PROP_READWRITE,
}
"""To reach a descriptor's bytes, the cheapest first."""

IMAGE_LAYOUTS = {
    NV12: c.LAROD_TENSOR_LAYOUT_420SP,
    INTERLEAVED: c.LAROD_TENSOR_LAYOUT_NHWC,
    PLANAR: c.LAROD_TENSOR_LAYOUT_NCHW,
}

DATA_TYPES = {
    name: c.larodTensorDataType[f"LAROD_TENSOR_DATA_TYPE_{name.upper().replace('FP', 'FLOAT')}"]
    for name in DTYPE_BYTES
    if name not in ("bf16", "fp8")
}


@dataclass(frozen=True)
class Port:
    """An input or an output of a model."""

    tensor: Tensor
    layout: c.larodTensorLayout
    pitches: tuple[int, ...]
    ways: Sequence[str]

    @property
    def size_bytes(self) -> int:
        return self.pitches[0]

    @property
    def data_type(self) -> c.larodTensorDataType:
        return DATA_TYPES.get(self.tensor.dtype, c.LAROD_TENSOR_DATA_TYPE_UNSPECIFIED)

    @property
    def allocated_props(self) -> int:
        """Those of the buffer that the service allocates for it, if it may choose."""
        return c.LAROD_FD_TYPE_DMA if "dmabuf" in self.ways else c.LAROD_FD_TYPE_DISK

    def way(self, props: int) -> str | None:
        return next((way for way, flag in WAYS.items() if flag & props and way in self.ways), None)


def ports_of(program: Network | Conversion) -> tuple[list[Port], list[Port]]:
    backend = program.backend
    if isinstance(program, Conversion):
        return (
            [_of_image("input", program.source, backend.inputs)],
            [_of_image("output", program.target, backend.outputs)],
        )
    return (
        [_of_input(tensor, backend) for tensor in program.graph.inputs],
        [_port(tensor, backend.outputs) for tensor in program.graph.outputs],
    )


def access(
    port: Port,
    props: int,
    backend: Backend,
    spec: Spec,
    *,
    known: bool = True,
    syncs: bool = True,
) -> Step:
    """The service's own work on one tensor of a job. A `known` one is mapped already."""
    way, size_bytes, time_ps = port.way(props), port.size_bytes, 0.0

    def passing(figure: str) -> float:
        return size_bytes * SECOND / spec[figure]

    copies = way == "readwrite" or (way == "map" and backend.copies)
    if way == "readwrite":
        time_ps += spec["larod.syscall"]
    elif not known:
        time_ps += spec["larod.map"] + (passing("larod.map_bandwidth") if way == "map" else 0)
    if way == "map" and props & c.LAROD_FD_PROP_DMABUF and syncs:
        time_ps += passing("larod.sync_bandwidth")
    if copies:
        time_ps += passing("cpu.copy_bandwidth")
    return Step("cpu", way or "", round(time_ps), 2 * size_bytes * copies)


def _port(tensor: Tensor, ways: Sequence[str]) -> Port:
    tensor = replace(tensor, shape=tensor.shape or (1,))
    layout = c.LAROD_TENSOR_LAYOUT_UNSPECIFIED
    return Port(tensor, layout, _pitches(tensor.shape, DTYPE_BYTES[tensor.dtype]), ways)


def _of_input(tensor: Tensor, backend: Backend) -> Port:
    port = _port(tensor, backend.inputs)
    if len(tensor.shape) != 4:
        return port
    if not backend.planar:
        return replace(port, layout=c.LAROD_TENSOR_LAYOUT_NHWC)
    batch, height, width, channels = tensor.shape
    align = backend.row_alignment
    row_bytes = ceil_div(width * DTYPE_BYTES[tensor.dtype], align) * align
    pitches = (*_pitches((batch, channels, height), row_bytes), row_bytes)
    planes = replace(tensor, shape=(batch, channels, height, width))
    return Port(planes, c.LAROD_TENSOR_LAYOUT_NCHW, pitches, backend.inputs)


def _of_image(name: str, image: Image, ways: Sequence[str]) -> Port:
    layout = IMAGE_LAYOUTS[image.format]
    dims = image_dims(layout, image.width, image.height, 3)
    pitches = image_pitches(layout, image.row_bytes, image.height, 3)
    return Port(Tensor(name, dims, "uint8"), layout, pitches, ways)


def image_dims(layout: int, width: int, height: int, channels: int) -> tuple[int, ...]:
    if layout == c.LAROD_TENSOR_LAYOUT_420SP:
        return channels, height, width
    is_interleaved = layout == c.LAROD_TENSOR_LAYOUT_NHWC
    return (1, height, width, channels) if is_interleaved else (1, channels, height, width)


def image_pitches(layout: int, row_bytes: int, height: int, channels: int) -> tuple[int, ...]:
    """Of an image with a byte for each sample."""
    if layout == c.LAROD_TENSOR_LAYOUT_420SP:
        return height * 3 // 2 * row_bytes, height * row_bytes, row_bytes
    if layout == c.LAROD_TENSOR_LAYOUT_NHWC:
        return *_pitches((1, height), row_bytes), row_bytes, channels
    return *_pitches((1, channels, height), row_bytes), row_bytes


def _pitches(dims: Sequence[int], each_bytes: int) -> tuple[int, ...]:
    """The size of each whole dimension, unpadded, where one step along the last takes that."""
    return tuple(accumulate(reversed(dims), mul, initial=each_bytes))[:0:-1]
