"""The kinds of workload that a scenario can have."""

from typing import get_args

from cyclebed.inputs.plugins import Registry
from cyclebed.workloads.camera import Camera
from cyclebed.workloads.fpga_kernel import FpgaKernel
from cyclebed.workloads.inference import Inference
from cyclebed.workloads.llm import Llm
from cyclebed.workloads.program import Program
from cyclebed.workloads.script import Script
from cyclebed.workloads.transcode import Transcode
from cyclebed.workloads.workload import Workload


def _name_of(kind: object) -> str:
    """That in the Literal of its `kind`, or nothing."""
    if not (isinstance(kind, type) and issubclass(kind, Workload)):
        return ""
    field = kind.model_fields.get("kind")
    return "".join(map(str, get_args(field.annotation))) if field else ""


_BUILT_IN = {
    _name_of(x): x for x in (Inference, Llm, Camera, Transcode, FpgaKernel, Script, Program)
}
KINDS = Registry[type[Workload]]("KINDS", _BUILT_IN, lambda name, kind: _name_of(kind) == name)
