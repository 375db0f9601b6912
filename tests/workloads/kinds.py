"""A small workload of each kind, whose requests take some tens of milliseconds."""

import sys
from pathlib import Path

from cyclebed import examples
from tests.programs.building import SUPPORTED

HERE = Path(__file__).parent
XCLBIN = str(examples.path("hbm-bank-layout").with_name("scan_xclbin.json"))
TIMED = {"kind": "inference", "model": {"service_time": "20 ms"}}
NETWORK = {"kind": "inference", "model": {"macs": 200_000_000, "params": 1_000_000}}
# Loading takes a small part of a run of seconds.
QUICK_CAMERA = {"larod.load": "200 ms", "larod.compile": "1 ns"}
QUICK_CARD = {"device.reconfiguration": "200 ms"}

QUEUED = {
    "inference on Neuron": ({"type": "inf2.xlarge", "set": {"tensor.clock": "20 MHz"}}, NETWORK),
    "inference on a camera": ({"type": "axis-q1656", "set": QUICK_CAMERA}, NETWORK),
    "a service time on Neuron": ({"type": "inf2.xlarge"}, TIMED),
    "a service time on a CPU": ({"type": "generic-cpu", "set": {"cpu.cores": 2}}, TIMED),
    "llm": (
        {"type": "inf2.xlarge"},
        {"kind": "llm", "model": "gpt2", "max_batch": 2, "input_tokens": 20, "output_tokens": 6},
    ),
    "kernel": (
        {"type": "alveo-u280", "set": QUICK_CARD},
        {"kind": "kernel", "xclbin": XCLBIN, "cus": 2, "cycles": 6e6, "bytes_in": "1 MB"},
    ),
    "transcode": (
        {"type": "alveo-u30", "set": QUICK_CARD},
        {"kind": "transcode", "input": "2160p60", "session": "40 ms", "wait": True},
    ),
}
"""Each is a machine's table and a workload's, which lacks only its arrivals."""

SELF_PACED = {
    "camera": (
        {"type": "axis-q1656", "set": QUICK_CAMERA},
        NETWORK | {"kind": "camera", "fps": 20, "resolution": "640x360"},
    ),
    "script": ({"type": "inf2.xlarge"}, {"kind": "script", "file": str(HERE / "host_loop.py")}),
}
PROGRAM = {
    "kind": "program",
    "command": [sys.executable, "-S", str(HERE / "host_loop_in_c.py")],
    "env": {"MODEL": str(HERE.parent / "runtimes/format1.neff")},
}
if not SUPPORTED.args[0]:
    SELF_PACED["program"] = {"type": "inf2.xlarge"}, PROGRAM
