"""larod's client-side handles: devices, maps, tensors, models and job requests."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field

from cyclebed.devices.edge.backends import Backend
from cyclebed.runtimes.arrays import WithArrays, array
from cyclebed.runtimes.handles import H, Handle, HandleTable
from cyclebed.runtimes.larod import constants as c
from cyclebed.runtimes.larod.buffers import Tracked
from cyclebed.runtimes.larod.errors import Errno, given, invalid
from cyclebed.runtimes.larod.lanes import DEFAULT_PRIORITY
from cyclebed.runtimes.larod.service import Model
from cyclebed.sim.ref import Ref

Params = dict[str, str | int | tuple[int, ...]]


@dataclass
class larodTensorDims(WithArrays):
    dims: list[int] = array(int, c.LAROD_TENSOR_MAX_LEN)  # noqa: RUF009
    len: int = 0


@dataclass
class larodTensorPitches(WithArrays):
    """Each is the padded size of one whole dimension, in bytes. They are not NumPy's strides."""

    pitches: list[int] = array(int, c.LAROD_TENSOR_MAX_LEN)  # noqa: RUF009
    len: int = 0


CLIENT_HANDLES = HandleTable(
    null=Errno.EINVAL, stale=Errno.EINVAL, freed="destroyed, or its connection has been closed"
)
live = CLIENT_HANDLES.live


class ClientHandle(Handle):
    """Plain memory of the client. It holds nothing of the service's, so any process may use it."""

    table = CLIENT_HANDLES


def release(ref: Ref[H] | None, kind: type[H]) -> None:
    """Free the handle that `ref` holds, if any, and clear it."""
    if ref is not None and ref.value is not None:
        CLIENT_HANDLES.free(live(of_kind(ref.value, kind), "The handle"))
        ref.clear()


def of_kind(handle: object, kind: type[H]) -> H:
    if not isinstance(handle, kind):
        raise TypeError(f"Expected a {kind.__name__}, not {type(handle).__name__}.")
    return handle


@dataclass(eq=False, repr=False)
class larodDevice(ClientHandle):
    what = "a device"
    backend: Backend


@dataclass(eq=False, repr=False)
class larodMap(ClientHandle):
    what = "a map"
    values: Params = field(default_factory=dict)


@dataclass(eq=False, repr=False)
class larodModel(ClientHandle):
    what = "a model"
    model: Model
    device: larodDevice


@dataclass(eq=False, repr=False)
class larodTensor(ClientHandle):
    what = "a tensor"
    name: str = ""
    dims: tuple[int, ...] = ()
    pitches: tuple[int, ...] = ()
    data_type: c.larodTensorDataType = c.LAROD_TENSOR_DATA_TYPE_UNSPECIFIED
    layout: c.larodTensorLayout = c.LAROD_TENSOR_LAYOUT_UNSPECIFIED
    fd: int = -1
    size_bytes: int = 0
    offset: int = 0
    props: int = c.LAROD_FD_PROP_READWRITE
    tracked: Tracked | None = None


@dataclass(eq=False, repr=False)
class larodJobRequest(ClientHandle):
    """A model with its tensors. They are copies, so the originals may change or be destroyed."""

    what = "a job request"
    model: Model
    inputs: list[larodTensor]
    outputs: list[larodTensor]
    params: Params
    priority: int = DEFAULT_PRIORITY


def params_of(params: larodMap | None) -> Params:
    return {} if params is None else dict(live(params, "params").values)


def listed(tensors: Sequence[larodTensor] | None, count: int, name: str) -> list[larodTensor]:
    """The first `count` of an array."""
    tensors = given(tensors, name)
    if not 0 < count <= len(tensors):
        raise invalid(f"{name} holds {len(tensors)} tensors, but their number is given as {count}.")
    return [
        live(tensor and of_kind(tensor, larodTensor), f"{name}[{index}]")
        for index, tensor in enumerate(tensors[:count])
    ]


def copies(tensors: Sequence[larodTensor] | None, count: int, name: str) -> list[larodTensor]:
    """For a request, of tensors whose attributes agree with each other."""
    chosen = listed(tensors, count, name)
    for index, tensor in enumerate(chosen):
        lengths = {len(tensor.dims), len(tensor.pitches), _RANKS.get(tensor.layout, 0)} - {0}
        if len(lengths) > 1:
            raise invalid(
                f"{name}[{index}] has {len(tensor.dims)} dims and {len(tensor.pitches)} pitches, "
                f"in {tensor.layout.name}. Their lengths must agree, or be 0."
            )
    return [copy.copy(tensor) for tensor in chosen]


_RANKS = {
    c.LAROD_TENSOR_LAYOUT_NHWC: 4,
    c.LAROD_TENSOR_LAYOUT_NCHW: 4,
    c.LAROD_TENSOR_LAYOUT_420SP: 3,
}
