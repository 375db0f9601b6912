"""Contexts, devices and plugins."""

from cyclebed.runtimes.xrm import constants as c
from cyclebed.runtimes.xrm.constants import Status
from cyclebed.runtimes.xrm.library import API, Library, library
from cyclebed.runtimes.xrm.plugins import Plugins, xrmPluginFuncParam
from cyclebed.runtimes.xrm.records import Client
from cyclebed.runtimes.xrm.status import SUCCESS, given, invalid, named


@API.function(library, on_failure=None)
def xrmCreateContext(lib: Library, xrmApiVersion: int) -> Client | None:
    """Connect to the daemon. What the context holds is freed with it, or when the process ends."""
    if xrmApiVersion != c.XRM_API_VERSION_1:
        raise invalid(f"xrmApiVersion is {xrmApiVersion}, but must be XRM_API_VERSION_1.")
    return lib.connect()


@API.function(library)
def xrmDestroyContext(lib: Library, context: Client | None) -> Status:
    """Disconnect, giving back the context's pools and channels."""
    lib.free(lib.ask(context))
    return SUCCESS


@API.function(library, on_failure=False)
def xrmIsDaemonRunning(lib: Library, context: Client | None) -> bool:
    """False for a context whose daemon has stopped, even if it has started again."""
    lib.ask(context)
    return True


@API.function(library)
def xrmEnableOneDevice(lib: Library, context: Client | None, deviceId: int) -> Status:
    """Let a device be loaded again."""
    lib.ask(context)
    lib.daemon.allocator.device(deviceId).enabled = True
    return SUCCESS


@API.function(library)
def xrmDisableOneDevice(lib: Library, context: Client | None, deviceId: int) -> Status:
    """Unload an idle device, and keep it from being loaded."""
    lib.ask(context)
    device = lib.daemon.allocator.device(deviceId)
    lib.daemon.loader.unload(device)
    device.enabled = False
    return SUCCESS


@API.function(library)
def xrmLoadOneDevice(
    lib: Library, context: Client | None, deviceId: int, xclbinFileName: str | None
) -> int:
    """Returns the device's id. With -1, takes an empty device or else wipes an idle one."""
    file = named(xclbinFileName, "xclbinFileName")
    lib.ask(context)
    with lib.loading(file):
        return lib.daemon.load(deviceId, file)


@API.function(library)
def xrmUnloadOneDevice(lib: Library, context: Client | None, deviceId: int) -> Status:
    """Empty an idle device."""
    lib.ask(context)
    lib.daemon.loader.unload(lib.daemon.allocator.device(deviceId))
    return SUCCESS


@API.function(library)
def xrmExecPluginFunc(
    lib: Library,
    context: Client | None,
    xrmPluginName: str | None,
    funcId: int,
    param: xrmPluginFuncParam | None,
) -> int:
    """Returns what the plugin's function does. `param.output` is filled only if that is 0."""
    name, param = named(xrmPluginName, "xrmPluginName"), given(param, "param")
    lib.ask(context)
    return lib.machine.state(Plugins).run(name, funcId, param)
