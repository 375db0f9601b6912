"""A camera with one connection, and short ways to what most larod tests need."""

import os
import tempfile
from contextlib import ExitStack, contextmanager
from functools import cache

import cyclebed
from cyclebed import Ref, Testbed
from cyclebed.runtimes import larod

DLPU = "axis-a8-dlpu-tflite"
PRIVATE, PUBLIC = larod.LAROD_ACCESS_PRIVATE, larod.LAROD_ACCESS_PUBLIC
EINVAL = 22


@cache
def compiled(model):
    return cyclebed.compile(model, on="axis-q1656")


def connect():
    assert larod.larodConnect(conn := Ref())
    return conn.value


def fails(function, *args, code=EINVAL, saying="", returns=(None, False)):
    """Check that a call fails with that code, whether or not it is given an error to fill."""
    assert function(*args) in returns
    assert function(*args, error := Ref()) in returns
    assert (error.value.code, saying in error.value.msg) == (code, True), error.value


def out(function, *args):
    """What a call puts in its last parameter."""
    assert function(*args, ref := Ref())
    return ref.value


def params(**values):
    """A map. Underscores in keys stand for dots, and double ones for hyphens."""
    made = larod.larodCreateMap()
    for key, value in values.items():
        key = key.replace("__", "-").replace("_", ".")
        if isinstance(value, tuple):
            assert getattr(larod, f"larodMapSetIntArr{len(value)}")(made, key, *value)
        else:
            setter = larod.larodMapSetStr if isinstance(value, str) else larod.larodMapSetInt
            assert setter(made, key, value)
    return made


def conversion(source, source_size, target, target_size, **more):
    return params(
        image_input_format=source,
        image_input_size=source_size,
        image_output_format=target,
        image_output_size=target_size,
        **more,
    )


def read(tensor):
    size = out(larod.larodGetTensorByteSize, tensor)
    return os.pread(larod.larodGetTensorFd(tensor), size, larod.larodGetTensorFdOffset(tensor))


class Camera:
    def __init__(self, bed, files):
        self.bed, self._files, self.conn = bed, files, connect()

    def file(self, data):
        file = self._files.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
        file.write(data)
        return file.fileno()

    def device(self, name=DLPU):
        return larod.larodGetDevice(self.conn, name, 0)

    def load(self, what="mobilenet_v2", device=DLPU, access=PRIVATE, conn=None):
        """A built-in network, or the conversion in a map."""
        fd, given = (self.file(compiled(what)), None) if isinstance(what, str) else (-1, what)
        name = what if isinstance(what, str) else "conversion"
        return larod.larodLoadModel(conn or self.conn, fd, self.device(device), access, name, given)

    def tensors(self, model, conn=None):
        return [
            allocate(conn or self.conn, model, 0, None, None)
            for allocate in (larod.larodAllocModelInputs, larod.larodAllocModelOutputs)
        ]

    def own(self, model, props=larod.LAROD_FD_PROP_READWRITE):
        """Tensors on files of the client's."""
        sides = (
            larod.larodCreateModelInputs(model, None),
            larod.larodCreateModelOutputs(model, None),
        )
        for tensor in (*sides[0], *sides[1]):
            fd = self.file(bytes(out(larod.larodGetTensorByteSize, tensor)))
            assert larod.larodSetTensorFd(tensor, fd)
            assert larod.larodSetTensorFdProps(tensor, props)
        return sides

    def request(self, model, tensors=None, given=None, conn=None):
        inputs, outputs = tensors or self.tensors(model, conn)
        return larod.larodCreateJobRequest(model, inputs, len(inputs), outputs, len(outputs), given)

    def seconds(self, function, *args):
        start = self.bed.now
        assert function(*args), self.bed.last_failure
        return self.bed.now - start

    def job_seconds(self, request):
        return self.seconds(larod.larodRunJob, self.conn, request)


@contextmanager
def camera(machine="axis-q1656", **options):
    with ExitStack() as files, Testbed(machine, **options) as bed:
        yield Camera(bed, files)
