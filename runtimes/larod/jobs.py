"""A client's job request: its checks against the model, its steps, and its bytes."""

import fcntl
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np

from cyclebed.devices.edge import pixels
from cyclebed.devices.edge.images import Conversion, Crop
from cyclebed.devices.edge.steps import Step
from cyclebed.models.graph import DTYPE_BYTES
from cyclebed.runtimes import values
from cyclebed.runtimes.api import Refusal
from cyclebed.runtimes.larod import constants as c
from cyclebed.runtimes.larod import ports
from cyclebed.runtimes.larod.buffers import Allocated
from cyclebed.runtimes.larod.connection import larodConnection
from cyclebed.runtimes.larod.handles import Params, larodJobRequest, larodTensor
from cyclebed.runtimes.larod.lanes import Done
from cyclebed.runtimes.larod.loading import warn_of_strays
from cyclebed.runtimes.larod.service import Job, Model
from cyclebed.sim.errors import InputError

_CROP = "image.input.crop"
_SKIPS = {"input": "skip-input-dma-sync", "output": "skip-output-dma-sync"}


class _Binding:
    """A tensor of a request at a port of its model."""

    def __init__(
        self, conn: larodConnection, side: str, index: int, tensor: larodTensor, port: ports.Port
    ) -> None:
        self.side, self.index, self.port = side, index, port
        self._tensor = tensor
        self._what = f"{side.capitalize()} {index} ({port.tensor.name})"
        self._tracked = tensor.tracked if tensor.tracked in conn.tracked else None
        self._fd = self._tracked.fd if self._tracked else tensor.fd
        self._props, self._scheduler = tensor.props, conn.scheduler
        self._is_pipe = False

    def check(self, model: Model) -> None:
        tensor, port = self._tensor, self.port
        attributes = {
            "dims": (list(tensor.dims), list(port.tensor.shape)),
            "pitches": (list(tensor.pitches), list(port.pitches)),
            "the data type": (_named(tensor.data_type), _named(port.data_type)),
            "the layout": (_named(tensor.layout), _named(port.layout)),
        }
        for name, (has, needs) in attributes.items():
            if has and needs and has != needs:
                reason = f"{self._what} has {name} {has}, but {model.name!r} needs {needs}."
                raise Refusal(c.LAROD_ERROR_TENSOR_MISMATCH, reason)
        if 0 < tensor.size_bytes < port.size_bytes:
            raise Refusal(c.LAROD_ERROR_TENSOR_MISMATCH, self._too_short(tensor.size_bytes))
        if tensor.offset and not model.backend.dma_offsets:
            # It is still a dma-buf, whose cache must be synchronised if it is mapped.
            self.port = replace(port, ways=[way for way in port.ways if way != "dmabuf"])
        if not self.port.way(self._props):
            at_zero = "" if model.backend.dma_offsets else ", and a dma-buf only at offset 0"
            raise self._bad_fd(
                f"has the fd properties {tensor.props:#x} at offset {tensor.offset}, but "
                f"{model.backend.name} takes only {', '.join(port.ways)}{at_zero}"
            )
        self._check_file()

    def step(self, conn: larodConnection, model: Model, params: Params) -> Step:
        skips = params.get(_SKIPS[self.side], 0) if model.backend.skips_sync else 0
        syncs = not (isinstance(skips, int) and skips >> self.index & 1)
        known, spec = bool(self._tracked and self._tracked.is_mapped), conn.service.machine.spec
        if self._tracked:
            self._tracked.is_mapped = True
        return ports.access(self.port, self._props, model.backend, spec, known=known, syncs=syncs)

    def read(self) -> bytes:
        with self._file() as fd:
            data = os.pread(fd, self.port.size_bytes, self._tensor.offset)
        if len(data) < self.port.size_bytes:
            raise Refusal(c.LAROD_ERROR_FD, self._too_short(len(data)))
        return data

    def unpadded(self) -> bytes:
        tensor, data = self.port.tensor, self.read()
        if len(data) == tensor.size_bytes:
            return data
        rows = np.frombuffer(data, np.uint8).reshape(-1, self.port.pitches[-1])
        return rows[:, : tensor.shape[-1] * DTYPE_BYTES[tensor.dtype]].tobytes()

    def write(self, data: bytes) -> None:
        with self._file() as fd:
            if self._is_pipe:
                written_bytes = _write_at_once(fd, data)
                self._scheduler.check_descriptors()
            else:
                written_bytes = os.pwrite(fd, data, self._tensor.offset)
        if written_bytes < len(data):
            raise self._bad_fd(f"had room for only {written_bytes} of its {len(data)} bytes")

    def _check_file(self) -> None:
        if self._fd < 0:
            raise self._bad_fd("has no descriptor")
        self._check_not_freed()
        with self._failing():
            self._status = os.fstat(self._fd)
            mode = fcntl.fcntl(self._fd, fcntl.F_GETFL) & os.O_ACCMODE
        if mode == (os.O_WRONLY if self.side == "input" else os.O_RDONLY):
            use = "reading" if self.side == "input" else "writing"
            raise self._bad_fd(f"has a descriptor that is not open for {use}")
        # Only a write can make a file longer. A device, as /dev/zero, has no length to go by.
        held_bytes = max(self._status.st_size - self._tensor.offset, 0)
        grows = self.side == "output" and self.port.way(self._props) == "readwrite"
        self._is_pipe = grows and stat.S_ISFIFO(self._status.st_mode)
        is_device = stat.S_ISCHR(self._status.st_mode)
        if held_bytes < self.port.size_bytes and not (grows or is_device):
            raise Refusal(c.LAROD_ERROR_FD, self._too_short(held_bytes))

    def _check_not_freed(self) -> None:
        tracked = self._tracked or self._tensor.tracked
        if tracked and not tracked.is_open and (self._tracked or isinstance(tracked, Allocated)):
            raise self._bad_fd("has been destroyed, and its buffer with it")

    @contextmanager
    def _file(self) -> Iterator[int]:
        """The descriptor, if it is still the same file: its number may have been reused."""
        self._check_not_freed()
        with self._failing():
            if not os.path.samestat(os.fstat(self._fd), self._status):
                raise self._bad_fd("was closed while its job was under way")
            yield self._fd
            if self.port.way(self._props) == "readwrite" and not self._is_pipe:
                os.lseek(self._fd, self._tensor.offset + self.port.size_bytes, os.SEEK_SET)

    @contextmanager
    def _failing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self._bad_fd(f"has the descriptor {self._tensor.fd}: {error.strerror}") from None

    def _too_short(self, held_bytes: int) -> str:
        return f"{self._what} holds {held_bytes} bytes, but the model needs {self.port.size_bytes}."

    def _bad_fd(self, problem: str) -> Refusal:
        return Refusal(c.LAROD_ERROR_FD, f"{self._what} {problem}.")


def _write_at_once(pipe: int, data: bytes) -> int:
    """As much as fits. To wait for its reader would stop the simulator, and so the reader too."""
    with suppress(OSError, AttributeError):  # only Linux can enlarge one, and only so far
        if fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ) < len(data):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, len(data))
    was_blocking = os.get_blocking(pipe)
    os.set_blocking(pipe, False)
    try:
        return os.write(pipe, data)
    except BlockingIOError:
        return 0
    finally:
        os.set_blocking(pipe, was_blocking)


def run(conn: larodConnection, request: larodJobRequest, priority: int, done: Done) -> None:
    """Send a request to the service. `done` hears of its end, or of the service's refusal."""
    service, model = conn.service, request.model
    try:
        service.check_access(model, conn.session)
        inputs = _bind(conn, model, "input", request.inputs, model.inputs)
        outputs = _bind(conn, model, "output", request.outputs, model.outputs)
        work, compute = _work(conn, model, request.params, inputs)
    except Refusal as refusal:
        service.refuse(refusal, done)
        return

    def ran(failure: Refusal | None) -> None:
        try:
            if not failure:
                service.check_open(conn.session)
                for binding, data in zip(outputs, compute(), strict=True):
                    binding.write(data)
        except Refusal as refusal:
            failure = refusal
        done(failure)

    before, after = (
        [binding.step(conn, model, request.params) for binding in side]
        for side in (inputs, outputs)
    )
    Job(service, conn.session, model, [*before, *work, *after], ran, priority).submit()


def _bind(
    conn: larodConnection,
    model: Model,
    side: str,
    tensors: list[larodTensor],
    wanted: list[ports.Port],
) -> list[_Binding]:
    if len(tensors) != len(wanted):
        reason = f"The request has {len(tensors)} {side}s, but {model.name!r} has {len(wanted)}."
        raise Refusal(c.LAROD_ERROR_TENSOR_MISMATCH, reason)
    pairs = enumerate(zip(tensors, wanted, strict=True))
    bindings = [_Binding(conn, side, index, *pair) for index, pair in pairs]
    for binding in bindings:
        binding.check(model)
    return bindings


def _work(
    conn: larodConnection, model: Model, params: Params, inputs: list[_Binding]
) -> tuple[list[Step], Callable[[], list[bytes]]]:
    """The back end's steps, and what gives the outputs once they are done."""
    program, machine = model.program, conn.service.machine
    known = [_CROP] * model.backend.preprocesses + [*_SKIPS.values()] * model.backend.skips_sync
    warn_of_strays(machine, model.backend, params, known)
    if not isinstance(program, Conversion):
        return program.steps, lambda: _network_outputs(model, inputs)
    given = params.get(_CROP, program.source.whole)
    if not (isinstance(given, tuple) and len(given) == len(Crop._fields)):
        raise Refusal(c.LAROD_ERROR_JOB, f"{_CROP} must come from larodMapSetIntArr4.")
    crop = Crop(*given)
    try:
        step = program.step(crop, machine.spec)
    except InputError as error:
        raise Refusal(c.LAROD_ERROR_JOB, str(error)) from None
    return [step], lambda: [pixels.convert(program, crop, inputs[0].read())]


def _network_outputs(model: Model, inputs: list[_Binding]) -> list[bytes]:
    contents = [binding.unpadded() for binding in inputs]
    if model.compute_outputs is None:
        return [bytes(port.size_bytes) for port in model.outputs]
    arrays = values.read([port.tensor for port in model.inputs], contents)
    # The user's own function: what it raises ends the run, as in any of their threads.
    given = model.compute_outputs(arrays)
    return [x.tobytes() for x in values.conform([port.tensor for port in model.outputs], given)]


def _named(member: c.larodTensorDataType | c.larodTensorLayout) -> str:
    return "" if member.name.endswith("UNSPECIFIED") else member.name
