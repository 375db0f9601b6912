"""The forms of larodLoadModel and larodLoadModelAsync, newest first."""

from collections.abc import Callable
from functools import partial
from typing import Any

from cyclebed.runtimes.api import Refusal
from cyclebed.runtimes.larod import constants as c
from cyclebed.runtimes.larod.api_sessions import device_of
from cyclebed.runtimes.larod.connection import API, connected, larodConnection
from cyclebed.runtimes.larod.errors import Error, given, larodError
from cyclebed.runtimes.larod.handles import larodDevice, larodMap, larodModel, live, params_of
from cyclebed.runtimes.larod.loading import read_model
from cyclebed.runtimes.larod.service import Load, Model

larodLoadModelCallback = Callable[[larodModel | None, Any, larodError | None], object]


def _read(
    conn: larodConnection,
    fd: int,
    dev: larodDevice | None,
    access: int,
    name: str | None,
    params: larodMap | None,
) -> Model:
    return read_model(conn, fd, live(dev, "dev").backend, access, name or "", params_of(params))


def _load(conn: larodConnection, model: Model) -> larodModel:
    conn.wait_for(partial(Load, conn.service, model), f"{model.name!r} to be loaded")
    return conn.handle_of(model)


def _load_async(
    conn: larodConnection,
    read: Callable[[], Model],
    callback: larodLoadModelCallback | None,
    data: object,
) -> bool:
    """Only the service can tell that a model is bad, so the callback hears of that."""
    function, model = given(callback, "callback"), None

    def report(error: larodError | None) -> None:
        function(None if error or not model else conn.handle_of(model), data, error)

    done = partial(conn.call_back, "larodLoadModelAsync", report)
    try:
        Load(conn.service, model := read(), done)
    except Refusal as refusal:
        if refusal.status != c.LAROD_ERROR_LOAD_MODEL:
            raise
        conn.service.refuse(refusal, done)
    return True


@API.plain(on_failure=None)
def _onto_device(
    conn: larodConnection | None,
    fd: int,
    dev: larodDevice | None,
    access: int,
    name: str | None,
    params: larodMap | None,
    error: Error = None,
) -> larodModel | None:
    """Load a network from `fd`, or with fd -1 the conversion that `params` describes.

    Version 2 has a chip in place of `dev`. Version 1 has neither `dev` nor `params`.
    """
    conn = connected(conn)
    return _load(conn, _read(conn, fd, dev, access, name, params))


@API.plain(on_failure=None)
def _onto_chip(
    conn: larodConnection | None,
    fd: int,
    chip: int,
    access: int,
    name: str | None,
    params: larodMap | None,
    error: Error = None,
) -> larodModel | None:
    conn = connected(conn)
    return _load(conn, _read(conn, fd, device_of(conn, chip), access, name, params))


@API.plain(on_failure=None)
def _onto_current(
    conn: larodConnection | None, fd: int, access: int, name: str | None, error: Error = None
) -> larodModel | None:
    conn = connected(conn)
    return _load(conn, _read(conn, fd, conn.current, access, name, None))


@API.plain(on_failure=False)
def _async_onto_device(
    conn: larodConnection | None,
    inFd: int,
    dev: larodDevice | None,
    access: int,
    name: str | None,
    params: larodMap | None,
    callback: larodLoadModelCallback | None,
    userData: object,
    error: Error = None,
) -> bool:
    """As larodLoadModel, in all its forms. Then `callback(model, userData, error)` is called."""
    conn = connected(conn)
    return _load_async(
        conn, partial(_read, conn, inFd, dev, access, name, params), callback, userData
    )


@API.plain(on_failure=False)
def _async_onto_chip(
    conn: larodConnection | None,
    fd: int,
    chip: int,
    access: int,
    name: str | None,
    params: larodMap | None,
    callback: larodLoadModelCallback | None,
    userData: object,
    error: Error = None,
) -> bool:
    conn = connected(conn)
    read = partial(_read, conn, fd, device_of(conn, chip), access, name, params)
    return _load_async(conn, read, callback, userData)


@API.plain(on_failure=False)
def _async_onto_current(
    conn: larodConnection | None,
    fd: int,
    access: int,
    name: str | None,
    callback: larodLoadModelCallback | None,
    userData: object,
    error: Error = None,
) -> bool:
    conn = connected(conn)
    return _load_async(
        conn, partial(_read, conn, fd, conn.current, access, name, None), callback, userData
    )


larodLoadModel = API.overload("larodLoadModel", _onto_device, _onto_chip, _onto_current)
larodLoadModelAsync = API.overload(
    "larodLoadModelAsync", _async_onto_device, _async_onto_chip, _async_onto_current
)
