"""From a descriptor and a map to what a back end will run."""

import hashlib
import os
from collections.abc import Collection

from cyclebed.devices import artifact
from cyclebed.devices.edge.backends import Backend
from cyclebed.devices.edge.images import Conversion, Image, image_for
from cyclebed.devices.edge.network import Network
from cyclebed.devices.machine import Machine
from cyclebed.models import tflite
from cyclebed.models.shapes import Sizes
from cyclebed.runtimes.api import Refusal
from cyclebed.runtimes.larod import constants as c
from cyclebed.runtimes.larod.buffers import DESCRIPTORS
from cyclebed.runtimes.larod.connection import larodConnection
from cyclebed.runtimes.larod.handles import Params
from cyclebed.runtimes.larod.service import Model
from cyclebed.sim.errors import InputError, suggest

_IMAGE_KEYS = [
    f"image.{side}.{key}" for side in ("input", "output") for key in ("format", "size", "row-pitch")
]


def read_model(
    conn: larodConnection, fd: int, backend: Backend, access: int, name: str, params: Params
) -> Model:
    if access not in (c.LAROD_ACCESS_PRIVATE, c.LAROD_ACCESS_PUBLIC):
        raise Refusal(c.LAROD_ERROR_INVALID_ACCESS, f"access is {access}: not private or public.")
    machine, data = conn.service.machine, b""
    warn_of_strays(machine, backend, params, _IMAGE_KEYS if backend.preprocesses else ())
    program: Network | Conversion
    try:
        if backend.preprocesses:
            images = (_image(backend, side, params) for side in ("input", "output"))
            program = Conversion(backend, *images)
        else:
            data = _content(fd)
            program = _network(machine, backend, data, name)
    except InputError as error:
        raise Refusal(c.LAROD_ERROR_LOAD_MODEL, str(error)) from None
    digest = hashlib.sha256(data).digest()
    return Model(name, program, conn.session, c.larodAccess(access), len(data), digest)


def warn_of_strays(
    machine: Machine, backend: Backend, params: Params, known: Collection[str]
) -> None:
    for key in sorted(params.keys() - set(known)):
        hint = suggest(key, known, list_up_to=0)
        machine.recorder.warn(f"The parameter {key!r} has no effect on {backend.name} here.{hint}")


def _content(fd: int) -> bytes:
    if fd not in DESCRIPTORS:
        raise Refusal(c.LAROD_ERROR_FD, f"fd is {fd}, but this device needs a model file.")
    try:
        return os.pread(fd, max(os.fstat(fd).st_size, 1), 0)
    except OSError as error:
        reason = f"The descriptor {fd} cannot be read as a file: {error.strerror}."
        raise Refusal(c.LAROD_ERROR_FD, reason) from None


def _network(machine: Machine, backend: Backend, data: bytes, name: str) -> Network:
    if artifact.is_artifact(data):
        graph, op_costs_ps = artifact.decode(data, "edge")
    elif tflite.is_tflite(data):
        graph, op_costs_ps = tflite.parse_tflite(data, name, Sizes()), {}
    else:
        raise InputError(
            f"The file of {name!r} is not a .tflite. One from a vendor's compiler does not show "
            "its layers: give the .tflite that it was made from, or what cyclebed.compile returns."
        )
    return Network(graph, backend, machine.spec, op_costs_ps)


def _image(backend: Backend, side: str, params: Params) -> Image:
    key = f"image.{side}"
    format, size, row_bytes = (params.get(f"{key}.{x}") for x in ("format", "size", "row-pitch"))
    if not isinstance(format, str):
        raise InputError(f"{backend.name} needs {key}.format in params, from larodMapSetStr.")
    if not (isinstance(size, tuple) and len(size) == 2):
        raise InputError(f"{backend.name} needs {key}.size in params, from larodMapSetIntArr2.")
    if not isinstance(row_bytes, int | None):
        raise InputError(f"{key}.row-pitch must come from larodMapSetInt.")
    return image_for(backend, format, size[0], size[1], row_bytes)
