"""What a result says of its own accuracy: each workload's validated error, if it has one."""

import json
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from cyclebed import published
from cyclebed.devices import catalog, networks
from cyclebed.devices.spec import Spec
from cyclebed.models.shapes import Sizes
from cyclebed.published.families import PLURALS, edge_family, family_of
from cyclebed.sim.errors import InputError
from cyclebed.workloads.inference import InferenceTable

Table = Mapping[str, Any]

_METRICS = {"ttft_ms": "TTFT", "tpot_ms": "TPOT", "throughput": "throughput"}
_SUBJECTS = PLURALS | {
    "other": "networks of this kind",
    "timed": "a time that you have given",
    "script": "host code",
    "transcode": "transcoding",
    "fpga-kernel": "FPGA kernels",
}


def statement(workload: str, table: Table, machine: Table, spec: Spec) -> dict[str, Any]:
    """`table` and `machine` are the workload's and its group's, as a scenario resolves them."""
    family, is_own = _family(table, spec), catalog.is_file(machine["type"])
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


def _family(table: Table, spec: Spec) -> str:
    kind, model = str(table["kind"]), table.get("model")
    if kind in ("llm", "kernel"):
        return "decoder" if kind == "llm" else "fpga-kernel"
    if kind not in ("inference", "camera"):
        return kind
    if isinstance(model, Mapping) and "service_time" in model:
        return "timed"
    if spec.family == "edge":
        is_like_those_measured = table.get("dtype") != "fp32" and _is_cnn(table)
        return edge_family(spec, table.get("device")) if is_like_those_measured else "other"
    # A kernel from a notebook or a prompt has an address, but no .py file.
    is_kernel = isinstance(model, str) and re.search(r":[\w<>]+$", model)
    return "kernel" if is_kernel else _network_family(table, spec)


def _is_cnn(table: Table) -> bool:
    if isinstance(model := table["model"], Mapping):  # its counts, which stand for a CNN
        return True
    sizes = Sizes(table.get("batch", 1), table.get("seq_len"), table.get("shapes", {}))
    return family_of(networks.read(model, sizes)) == "cnn"


def _network_family(table: Table, spec: Spec) -> str:
    """The run has compiled it already, and that is remembered, so no file is read again."""
    inference = InferenceTable.model_validate(table)
    length = inference.seq_len if isinstance(inference.seq_len, int) else None
    try:
        compiled = inference.compile(spec.copy(), min(inference.buckets or [], default=length))
    except InputError:  # it takes only lengths that were drawn
        return "other"
    return family_of(compiled.graph)
