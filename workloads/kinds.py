"""The kinds of workload that a scenario can have."""

from cyclebed.inputs.plugins import Registry
from cyclebed.workloads.camera import Camera
from cyclebed.workloads.fpga_kernel import FpgaKernel
from cyclebed.workloads.inference import Inference
from cyclebed.workloads.llm import Llm
from cyclebed.workloads.script import Script
from cyclebed.workloads.transcode import Transcode
from cyclebed.workloads.workload import Workload

KINDS = Registry[type[Workload]](
    "KINDS",
    {
        "inference": Inference,
        "llm": Llm,
        "camera": Camera,
        "transcode": Transcode,
        "kernel": FpgaKernel,
        "script": Script,
    },
)
