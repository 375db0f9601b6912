"""The U30's three plugins, which turn the JSON description of a video job into loads."""

import json
from fractions import Fraction
from math import ceil
from typing import Any

from cyclebed.devices.fpga.video import FULL_LOAD, Format, codec_load, scaler_load
from cyclebed.devices.spec import Spec
from cyclebed.runtimes.xrm.status import failed

PLUGINS = {
    "xrmU30DecPlugin": "DECODER",
    "xrmU30ScalPlugin": "SCALER",
    "xrmU30EncPlugin": "ENCODER",
}
"""The `function` of the resources that each one counts."""

_SECOND_DEVICE = "additionalresources_1"


def calculate(spec: Spec, function: str, text: str) -> str:
    """For each device: the load, the number of resources, and for encoders the lookahead load."""
    try:
        job = json.loads(text)["request"]["parameters"]
        devices = [job["resources"], *([job[_SECOND_DEVICE]] if _SECOND_DEVICE in job else [])]
        loads = [
            [_load(spec, each) for each in resources if each["function"] == function]
            for resources in devices
        ]
        job_count = int(job.get("job-count", 0))
    except KeyError as error:
        raise failed(f"The job's description lacks the field {error}.") from None
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise failed(f"The job's description cannot be read: {error}.") from None
    return "".join(f"{number} " for each in loads for number in _answer(function, each, job_count))


def _answer(function: str, loads: list[int], job_count: int) -> list[int]:
    load = lookahead = sum(loads)
    if load > FULL_LOAD:
        raise failed(
            f"The job needs {load / FULL_LOAD:.1%} of a device's {function.lower()}. "
            f"Move part of it to a second device, under {_SECOND_DEVICE}."
        )
    if loads and job_count > 0 and FULL_LOAD // job_count > load:
        # A device has two lookahead CUs, so each need serve only half of the jobs.
        load, lookahead = FULL_LOAD // job_count, FULL_LOAD // ceil(job_count / 2)
    return [load, len(loads), lookahead] if function == "ENCODER" else [load, len(loads)]


def _load(spec: Spec, resource: dict[str, Any]) -> int:
    if "format" not in resource:  # required, though the codec changes no load
        raise KeyError("format")
    source = _format(resource["resolution"]["input"])
    if resource["function"] != "SCALER":
        return codec_load(spec, source)
    outputs = [_format(each) for each in resource["resolution"]["output"]]
    if not outputs:
        raise ValueError("a scaler has no output")
    return scaler_load(spec, source, outputs)


def _format(video: dict[str, Any]) -> Format:
    rate = video["frame-rate"]
    width, height, num, den = map(int, (video["width"], video["height"], rate["num"], rate["den"]))
    if min(width, height, num, den) <= 0:
        raise ValueError("sizes and frame rates must be above 0")
    return Format(width, height, Fraction(num, den))
