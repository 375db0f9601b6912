"""API functions that make, track and destroy tensors."""

from collections.abc import Callable

from cyclebed.devices.capacity import OutOfMemory
from cyclebed.runtimes.api import Refusal
from cyclebed.runtimes.larod import constants as c
from cyclebed.runtimes.larod.api_sessions import fill
from cyclebed.runtimes.larod.buffers import Allocated, Tracked
from cyclebed.runtimes.larod.connection import API, MOST_TRACKED, connected, larodConnection
from cyclebed.runtimes.larod.errors import Error, invalid
from cyclebed.runtimes.larod.handles import (
    CLIENT_HANDLES,
    larodMap,
    larodModel,
    larodTensor,
    listed,
    live,
    params_of,
)
from cyclebed.runtimes.larod.loading import warn_of_strays
from cyclebed.runtimes.larod.ports import Port
from cyclebed.runtimes.larod.service import Model
from cyclebed.sim.ref import Ref

Tensors = list[larodTensor]


def _described(ports: list[Port], count: Ref[int] | None) -> Tensors:
    fill(count, len(ports))
    return [
        larodTensor(port.tensor.name, port.tensor.shape, port.pitches, port.data_type, port.layout)
        for port in ports
    ]


def _allocated(
    conn: larodConnection,
    model: Model,
    ports: list[Port],
    wanted: int,
    count: Ref[int] | None,
    params: larodMap | None,
) -> Tensors:
    machine = conn.ask().machine
    conn.service.check_access(model, conn.session)
    warn_of_strays(machine, model.backend, params_of(params), ())
    if len(conn.tracked) + len(ports) > MOST_TRACKED:
        raise Refusal(c.LAROD_ERROR_ALLOC, _too_many(conn, len(ports)))
    is_plain = wanted & c.LAROD_FD_PROP_READWRITE
    props = c.LAROD_FD_TYPE_DISK if is_plain or not ports else ports[0].allocated_props
    if wanted & ~props:
        reason = f"{model.backend.name} cannot give buffers with the fd properties {wanted:#x}."
        raise Refusal(c.LAROD_ERROR_ALLOC, reason)
    buffers: list[Allocated] = []
    try:
        buffers += (Allocated(machine.cpu.memory, p.size_bytes, p.tensor.name) for p in ports)
    except (OutOfMemory, OSError) as error:
        for buffer in buffers:
            buffer.close()
        raise Refusal(c.LAROD_ERROR_ALLOC, str(error)) from None
    conn.tracked += buffers
    tensors = _described(ports, count)
    for tensor, buffer in zip(tensors, buffers, strict=True):
        tensor.fd, tensor.size_bytes = buffer.client_fd, tensor.pitches[0]
        tensor.props, tensor.tracked = props, buffer
    return tensors


def _too_many(conn: larodConnection, more: int) -> str:
    return (
        f"A connection can have {MOST_TRACKED} tensors tracked, those that it allocated included. "
        f"This one has {len(conn.tracked)}, and asks for {more} more."
    )


def _released(tensors: Ref[Tensors] | None, count: int) -> Tensors:
    if tensors is None or tensors.value is None:
        return []
    handles = listed(tensors.value, count, "tensors")
    if len(set(handles)) < len(handles):
        raise invalid("tensors holds one tensor twice, and it can be destroyed only once.")
    for tensor in handles:
        CLIENT_HANDLES.free(tensor)
    tensors.clear()
    return handles


@API.plain(on_failure=None)
def larodCreateTensors(numTensors: int, error: Error = None) -> Tensors | None:
    if numTensors < 1:
        raise invalid(f"numTensors is {numTensors}.")
    return [larodTensor() for _ in range(numTensors)]


@API.plain(on_failure=None)
def larodCreateModelInputs(
    model: larodModel | None, numTensors: Ref[int] | None, error: Error = None
) -> Tensors | None:
    """Tensors as the model needs them, without buffers."""
    return _described(live(model, "model").model.inputs, numTensors)


@API.plain(on_failure=None)
def larodCreateModelOutputs(
    model: larodModel | None, numTensors: Ref[int] | None, error: Error = None
) -> Tensors | None:
    """Tensors as the model needs them, without buffers."""
    return _described(live(model, "model").model.outputs, numTensors)


@API.plain(on_failure=None)
def larodAllocModelInputs(
    conn: larodConnection | None,
    model: larodModel | None,
    fdPropFlags: int,
    numTensors: Ref[int] | None,
    params: larodMap | None,
    error: Error = None,
) -> Tensors | None:
    """Tracked tensors with real descriptors, which can be read, written and mapped."""
    conn, loaded = connected(conn), live(model, "model").model
    return _allocated(conn, loaded, loaded.inputs, fdPropFlags, numTensors, params)


@API.plain(on_failure=None)
def larodAllocModelOutputs(
    conn: larodConnection | None,
    model: larodModel | None,
    fdPropFlags: int,
    numTensors: Ref[int] | None,
    params: larodMap | None,
    error: Error = None,
) -> Tensors | None:
    """Tracked tensors with real descriptors, which can be read, written and mapped."""
    conn, loaded = connected(conn), live(model, "model").model
    return _allocated(conn, loaded, loaded.outputs, fdPropFlags, numTensors, params)


@API.plain(on_failure=False)
def larodTrackTensor(
    conn: larodConnection | None, tensor: larodTensor | None, error: Error = None
) -> bool:
    """Have the service map a tensor once, and not for each job."""
    conn, tensor = connected(conn), live(tensor, "tensor")
    conn.ask()
    if tensor.tracked and tensor.tracked.is_open:
        raise invalid("The tensor is tracked already.")
    if len(conn.tracked) >= MOST_TRACKED:
        raise invalid(_too_many(conn, 1))
    if isinstance(tensor.tracked, Allocated):
        raise Refusal(c.LAROD_ERROR_FD, "The tensor's buffer was freed with its connection.")
    try:
        tensor.tracked = Tracked(tensor.fd)
    except OSError as cause:
        reason = f"The tensor has the descriptor {tensor.fd}: {cause.strerror}."
        raise Refusal(c.LAROD_ERROR_FD, reason) from None
    conn.tracked.append(tensor.tracked)
    return True


@API.plain(on_failure=False)
def _destroy_with_buffers(
    conn: larodConnection | None, tensors: Ref[Tensors] | None, numTensors: int, error: Error = None
) -> bool:
    """Free tensors, untrack them and free their buffers. After a disconnect, `conn` may be None.

    The older form, (tensors, numTensors), frees only the handles.
    """
    handles = _released(tensors, numTensors)
    if held := [x.tracked for x in handles if x.tracked and x.tracked.is_open]:
        conn = connected(conn)
        conn.ask()
        if any(tracked not in conn.tracked for tracked in held):
            raise Refusal(c.LAROD_ERROR_PERMISSION, "Another connection tracks these tensors.")
        for tracked in held:
            conn.tracked.remove(tracked)
            tracked.close()
    return True


@API.plain(on_failure=None)
def _destroy_handles(tensors: Ref[Tensors] | None, numTensors: int) -> None:
    _released(tensors, numTensors)


larodDestroyTensors: Callable[..., bool | None] = API.overload(
    "larodDestroyTensors", _destroy_with_buffers, _destroy_handles
)
