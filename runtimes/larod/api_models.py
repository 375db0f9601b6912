"""API functions for models that have been loaded."""

from cyclebed.runtimes.api import Refusal
from cyclebed.runtimes.larod import constants as c
from cyclebed.runtimes.larod.api_sessions import chip_of, fill
from cyclebed.runtimes.larod.connection import API, connected, larodConnection
from cyclebed.runtimes.larod.errors import Error, given
from cyclebed.runtimes.larod.handles import larodDevice, larodModel, live, release
from cyclebed.sim.ref import Ref


@API.plain(on_failure=None)
def larodGetModel(
    conn: larodConnection | None, modelId: int, error: Error = None
) -> larodModel | None:
    """A new handle. Every session sees every model, even one that it may not run."""
    conn = connected(conn)
    if modelId not in (models := conn.ask().models):
        raise Refusal(c.LAROD_ERROR_MODEL_NOT_FOUND, f"No model has the id {modelId}.")
    return conn.handle_of(models[modelId])


@API.plain(on_failure=None)
def larodGetModels(
    conn: larodConnection | None, numModels: Ref[int] | None, error: Error = None
) -> list[larodModel | None] | None:
    """A handle for each model in the service, or [None] if there are none."""
    conn, numModels = connected(conn), given(numModels, "numModels")
    handles: list[larodModel | None] = [*map(conn.handle_of, conn.ask().models.values())]
    numModels.value = len(handles)
    return handles or [None]


@API.plain(on_failure=False)
def larodDeleteModel(
    conn: larodConnection | None, model: larodModel | None, error: Error = None
) -> bool:
    """Unload a model. Its jobs that still wait will fail."""
    conn, loaded = connected(conn), live(model, "model").model
    service = conn.ask()
    service.check_access(loaded, conn.session)
    service.delete(loaded)
    return True


@API.plain(on_failure=None)
def larodDestroyModel(model: Ref[larodModel] | None) -> None:
    """Free the handle. The model stays loaded."""
    release(model, larodModel)


@API.plain(on_failure=None)
def larodDestroyModels(models: Ref[list[larodModel]] | None, numModels: int) -> None:
    if models is not None and models.value is not None:
        for model in models.value[:numModels]:
            release(Ref(model), larodModel)
        models.clear()


@API.plain(on_failure=c.LAROD_INVALID_MODEL_ID)
def larodGetModelId(model: larodModel | None, error: Error = None) -> int:
    return live(model, "model").model.id


@API.plain(on_failure=None)
def larodGetModelName(model: larodModel | None, error: Error = None) -> str | None:
    return live(model, "model").model.name


@API.plain(on_failure=0)
def larodGetModelSize(model: larodModel | None, error: Error = None) -> int:
    return live(model, "model").model.size_bytes


@API.plain(on_failure=c.LAROD_ACCESS_INVALID)
def larodGetModelAccess(model: larodModel | None, error: Error = None) -> c.larodAccess:
    return live(model, "model").model.access


@API.plain(on_failure=None)
def larodGetModelDevice(model: larodModel | None, error: Error = None) -> larodDevice | None:
    return live(live(model, "model").device, "The device of model")


@API.plain(on_failure=c.LAROD_CHIP_INVALID)
def larodGetModelChip(model: larodModel | None, error: Error = None) -> c.larodChip:
    return chip_of(live(model, "model").device)


@API.plain(on_failure=0)
def larodGetModelNumInputs(model: larodModel | None, error: Error = None) -> int:
    return len(live(model, "model").model.inputs)


@API.plain(on_failure=0)
def larodGetModelNumOutputs(model: larodModel | None, error: Error = None) -> int:
    return len(live(model, "model").model.outputs)


@API.plain(on_failure=None)
def larodGetModelInputByteSizes(
    model: larodModel | None, numInputs: Ref[int] | None, error: Error = None
) -> list[int] | None:
    ports = live(model, "model").model.inputs
    fill(numInputs, len(ports))
    return [port.size_bytes for port in ports]


@API.plain(on_failure=None)
def larodGetModelOutputByteSizes(
    model: larodModel | None, numOutputs: Ref[int] | None, error: Error = None
) -> list[int] | None:
    ports = live(model, "model").model.outputs
    fill(numOutputs, len(ports))
    return [port.size_bytes for port in ports]
