"""API functions for connections and devices, and for the chips of versions 1 and 2."""

from cyclebed.devices.edge.machine import EdgeMachine
from cyclebed.runtimes.api import Refusal
from cyclebed.runtimes.larod import constants as c
from cyclebed.runtimes.larod.connection import API, connected, connections, larodConnection
from cyclebed.runtimes.larod.errors import Error, given
from cyclebed.runtimes.larod.handles import larodDevice, live, of_kind
from cyclebed.runtimes.larod.service import Service
from cyclebed.sim.errors import suggest
from cyclebed.sim.ref import Ref
from cyclebed.sim.threads import current_thread

_CHIPS = {
    "cpu-tflite": c.LAROD_CHIP_TFLITE_CPU,
    "google-edge-tpu-tflite": c.LAROD_CHIP_TPU,
    "ambarella-cvflow": c.LAROD_CHIP_CVFLOW_NN,
    "axis-a7-gpu-tflite": c.LAROD_CHIP_TFLITE_GLGPU,
    "ambarella-cvflow-proc": c.LAROD_CHIP_CVFLOW_PROC,
    "axis-ace-proc": c.LAROD_CHIP_ACE,
    "cpu-proc": c.LAROD_CHIP_LIBYUV,
    "axis-a8-dlpu-tflite": c.LAROD_CHIP_TFLITE_ARTPEC8DLPU,
    "axis-a8-gpu-proc": c.LAROD_CHIP_OPENCL,
}


def chip_of(device: larodDevice | None) -> c.larodChip:
    name = device.backend.name if device else "no device"
    if name not in _CHIPS:
        raise Refusal(c.LAROD_ERROR_INVALID_CHIP_ID, f"No larodChip stands for {name}.")
    return _CHIPS[name]


def device_of(conn: larodConnection, chip: int) -> larodDevice:
    devices = _chips(conn)
    if chip not in devices:
        names = ", ".join(each.name for each in devices)
        raise Refusal(c.LAROD_ERROR_INVALID_CHIP_ID, f"There is no chip {chip} here, only {names}.")
    return devices[c.larodChip(chip)]


def fill(ref: Ref[int] | None, count: int) -> None:
    """Give a count to a caller who may not want it."""
    if ref is not None:
        ref.value = count


def _chips(conn: larodConnection) -> dict[c.larodChip, larodDevice]:
    return {_CHIPS[name]: device for name, device in conn.devices.items() if name in _CHIPS}


@API.plain(on_failure=None)
def larodClearError(error: Error) -> None:
    if error is not None:
        error.clear()


@API.plain(on_failure=False)
def larodConnect(conn: Ref[larodConnection] | None, error: Error = None) -> bool:
    """Open a session. It is closed when its process ends, at the latest."""
    conn, thread = given(conn, "conn"), current_thread()
    process, machine = thread.process, thread.process.machine
    if not isinstance(machine, EdgeMachine):
        reason = f"The machine {machine.spec.name} has no larod. Take a camera, as axis-q1656."
        raise Refusal(c.LAROD_ERROR_CONNECTION, reason)
    machine.cpu.work(thread, machine.spec.whole("larod.connect"))
    conn.value = process.state(connections).keep(larodConnection(machine.state(Service), thread))
    return True


@API.plain(on_failure=False)
def larodDisconnect(conn: Ref[larodConnection] | None, error: Error = None) -> bool:
    """Close a session, with its private models and buffers. No more callbacks come.

    `conn` is freed and cleared even if this fails.
    """
    if conn is not None and conn.value is not None:
        handle = of_kind(conn.value, larodConnection)
        conn.clear()
        connection = connected(handle)
        try:
            connection.ask()
        finally:
            if not connection.is_freed:
                connection.process.state(connections).free(connection)
    return True


@API.plain(on_failure=False)
def larodGetNumSessions(
    conn: larodConnection | None, numSessions: Ref[int] | None, error: Error = None
) -> bool:
    given(numSessions, "numSessions").value = len(connected(conn).ask().sessions)
    return True


@API.plain(on_failure=None)
def larodListDevices(
    conn: larodConnection | None, numDevices: Ref[int] | None, error: Error = None
) -> list[larodDevice] | None:
    devices = list(connected(conn).devices.values())
    fill(numDevices, len(devices))
    return devices


@API.plain(on_failure=None)
def larodGetDevice(
    conn: larodConnection | None, name: str | None, instance: int, error: Error = None
) -> larodDevice | None:
    """The device of that name. Each has only instance 0."""
    conn, name = connected(conn), given(name, "name")
    devices, spec = conn.devices, conn.service.machine.spec
    if name not in devices:
        reason = f"{spec.name} has no device {name!r}.{suggest(name, devices)}"
        raise Refusal(c.LAROD_ERROR_INVALID_CHIP_ID, reason)
    if instance:
        raise Refusal(c.LAROD_ERROR_INVALID_CHIP_ID, f"{name} has no instance {instance}, only 0.")
    return devices[name]


@API.plain(on_failure=None)
def larodGetDeviceName(dev: larodDevice | None, error: Error = None) -> str | None:
    return live(dev, "dev").backend.name


@API.plain(on_failure=False)
def larodGetDeviceInstance(
    dev: larodDevice | None, instance: Ref[int] | None, error: Error = None
) -> bool:
    live(dev, "dev")
    given(instance, "instance").value = 0
    return True


@API.plain(on_failure=False)
def larodListChips(
    conn: larodConnection | None,
    chips: Ref[list[c.larodChip]] | None,
    numChips: Ref[int] | None,
    error: Error = None,
) -> bool:
    """Versions 1 and 2. Devices that are newer than larodChip are left out."""
    found = given(chips, "chips").value = list(_chips(connected(conn)))
    fill(numChips, len(found))
    return True


@API.plain(on_failure=False)
def larodSetChip(conn: larodConnection | None, chip: int, error: Error = None) -> bool:
    """Version 1: choose where larodLoadModel loads."""
    conn = connected(conn)
    conn.current = device_of(conn, chip)
    return True


@API.plain(on_failure=False)
def larodSetChipId(conn: larodConnection | None, chipId: int, error: Error = None) -> bool:
    """Version 1. A chip's id is its place in what larodListChips gives."""
    conn = connected(conn)
    devices = list(_chips(conn).values())
    if not 0 <= chipId < len(devices):
        reason = f"There is no chip id {chipId}: they run from 0 to {len(devices) - 1}."
        raise Refusal(c.LAROD_ERROR_INVALID_CHIP_ID, reason)
    conn.current = devices[chipId]
    return True


@API.plain(on_failure=False)
def larodGetChipId(
    conn: larodConnection | None, chipId: Ref[int] | None, error: Error = None
) -> bool:
    conn = connected(conn)
    given(chipId, "chipId").value = list(_chips(conn)).index(chip_of(conn.current))
    return True


@API.plain(on_failure=False)
def larodGetChipType(
    conn: larodConnection | None, chipType: Ref[c.larodChip] | None, error: Error = None
) -> bool:
    given(chipType, "chipType").value = chip_of(connected(conn).current)
    return True
