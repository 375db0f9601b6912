"""What a result says of its own accuracy: each workload's validated error, if it has one."""

import json
from collections.abc import Mapping
from functools import cache
from typing import Any

from cyclebed import published
from cyclebed.devices import catalog
from cyclebed.devices.spec import Spec

Table = Mapping[str, Any]

_METRICS = {"ttft_ms": "TTFT", "tpot_ms": "TPOT", "throughput": "throughput"}
_SUBJECTS = {
    "encoder": "encoders",
    "cnn": "CNNs",
    "vit": "vision transformers",
    "decoder": "decoders",
    "kernel": "tile kernels",
    "edge": "8-bit CNNs",
    "edge-cpu": "8-bit CNNs run by the CPU",
    "edge-gpu": "CNNs run by the GPU",
    "other": "networks of this kind",
    "timed": "a time that you have given",
    "script": "host code",
    "transcode": "transcoding",
    "fpga-kernel": "FPGA kernels",
}


def statement(workload: str, family: str, machine: Table, spec: Spec) -> dict[str, Any]:
    """`machine` is the table of the workload's group, as a scenario resolves it."""
    is_own = catalog.is_file(machine["type"])
    errors = _errors(None if is_own else spec.name, chip_of(spec), family)
    subject = _SUBJECTS.get(family, f"{family} workloads")
    name = f"your own machine file, {spec.name}" if is_own else spec.name
    if errors is None:
        text = f"There is no measurement of {subject} on {name}, so the error is not known"
    elif errors["machine"] == spec.name and not is_own:
        text = f"For {subject} on {name}, {_in_words(errors)}"
    else:
        text = (
            f"There is no measurement of {subject} on {name}; on the catalog's machines with "
            f"{errors['chip']}, {_in_words(errors)}"
        )
    if changed := [key for key in machine["set"] if key != "price"]:
        text += f"; you have changed {', '.join(changed)}, which no measurement covers"
    return {
        "workload": workload,
        "machine": spec.name,
        "family": family,
        "rows": errors["rows"] if errors else 0,
        "median_error": errors["median_error"] if errors else None,
        "text": f"{text}.",
    }


def chip_of(spec: Spec) -> str | None:
    """What machines have in common if the error of some says something of the others."""
    figure = spec.figures.get("chip.architecture")
    return str(figure.value) if figure else None


def _errors(machine: str | None, chip: str | None, family: str) -> Table | None:
    """Those of the machine itself, or else those of all that have its chip."""
    entries = [entry for entry in _table() if entry["family"] == family]
    own = (entry for entry in entries if machine and entry["machine"] == machine)
    alike = (entry for entry in entries if entry["machine"] is None and entry["chip"] == chip)
    return next(own, None) or next(alike, None)


@cache
def _table() -> list[Table]:
    return list(json.loads(published.ERRORS.read_text(encoding="utf-8")))


def _in_words(errors: Table) -> str:
    figures = " and ".join(
        f"{error:.0%} in {_METRICS.get(metric, 'latency')}"
        for metric, error in errors["by_metric"].items()
    )
    rows = f"{errors['rows']} published measurement{'s' * (errors['rows'] > 1)}"
    basis = "left out of the fit" + ("" if errors["scored"] else ", but too few to be a fair test")
    return f"the median error is {figures} ({rows}, {basis})"
