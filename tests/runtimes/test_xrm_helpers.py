"""A small design, and short ways to XRM's structs. The other test_xrm files share them."""

import json
from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from cyclebed import Testbed
from cyclebed.runtimes import xrm
from cyclebed.runtimes.xrm.daemon import Daemon
from cyclebed.sim.threads import current_thread

BANKS = [
    {"tag": "bank0", "sizeKB": 1 << 24},
    {"tag": "bank1", "sizeKB": 1 << 33, "baseAddr": 1 << 40},
]
XCLBINS = {
    "a.xclbin": [
        {"kernelName": "scale", "instanceName": "scale_1", "bank": 0},
        {"kernelName": "scale", "instanceName": "scale_2", "bank": [0, 1]},
        {"kernelName": "zip", "instanceName": "zip_1", "bank": 0},
    ],
    "b.xclbin": [{"kernelName": "add", "count": 60}],
}
MOST, LEAST, DEVICE_MOST, DEVICE_LEAST = 1, 2, 3, 4


@contextmanager
def fpgas(devices=2, *, loaded=None, **options):
    """A testbed and a context, in a folder with the xclbins. Devices start with a.xclbin."""
    with TemporaryDirectory() as folder, chdir(folder):
        for name, cus in XCLBINS.items():
            Path(name).write_text(json.dumps({"banks": BANKS, "cus": cus}))
        figures = {"devices": devices} | options.pop("set", {})
        with Testbed("generic-fpga", set=figures, **options) as bed:
            context = connect()
            for device in range(devices if loaded is None else loaded):
                assert xrm.xrmLoadOneDevice(context, device, "a.xclbin") == device
            yield bed, context


def connect():
    return xrm.xrmCreateContext(xrm.XRM_API_VERSION_1)


def daemon():
    return current_thread().process.machine.state(Daemon)


def percents():
    """The load of each CU of each device."""
    return [[cu.used / 10_000 for cu in device.cus] for device in daemon().allocator.devices]


def hardware(index):
    return 1 << 32 | index


def virtual(index):
    return 2 << 32 | index


def v1(kernel, percent, **fields):
    return xrm.xrmCuProperty(kernel, requestLoad=percent, **fields)


def v2(kernel, percent, **fields):
    return xrm.xrmCuPropertyV2(kernel, requestLoad=percent, **fields)


def list_v1(*props, same=False):
    return xrm.xrmCuListProperty(list(props), len(props), same)


def list_v2(*props):
    return xrm.xrmCuListPropertyV2(list(props), len(props))


def alloc(context, kernel, percent, **fields):
    """The resource, or else the error code."""
    resource = xrm.xrmCuResourceV2()
    return xrm.xrmCuAllocV2(context, v2(kernel, percent, **fields), resource) or resource


def place(resource):
    return resource.deviceId, resource.cuId


def reserve(context, *props, copies=1):
    wanted = xrm.xrmCuPoolPropertyV2(list_v2(*props), copies)
    return xrm.xrmCuPoolReserveV2(context, wanted, xrm.xrmCuPoolResInforV2())


def group_v1(*options):
    """Each option is a list of CU names, all wanted whole."""
    lists = [
        xrm.xrmUdfCuListProperty([xrm.xrmUdfCuProperty(n, False, 100) for n in names], len(names))
        for names in options
    ]
    return xrm.xrmUdfCuGroupProperty(lists, len(lists))


def group_v2(*options):
    """Each option is a list of the fields of its CUs: name, deviceInfo, memoryInfo, load."""
    lists = [
        xrm.xrmUdfCuListPropertyV2(
            [xrm.xrmUdfCuPropertyV2(name, False, *rest) for name, *rest in cus], len(cus)
        )
        for cus in options
    ]
    return xrm.xrmUdfCuGroupPropertyV2(lists, len(lists))
