"""What a result says of its own accuracy: each workload's validated error, if it has one."""

import json
from collections.abc import Mapping
from functools import cache
from typing import Any

from cyclebed import published
from cyclebed.devices import catalog
from cyclebed.devices.spec import Spec

Table = Mapping[str, Any]

_METRICS = {
    "ttft_ms": "TTFT",
    "tpot_ms": "TPOT",
    "throughput": "throughput",
    "tokens_per_s": "tokens a second",
    "value": "speed",
}
_SUBJECTS = {
    "encoder": "encoders",
    "cnn": "CNNs",
    "vit": "vision transformers",
    "decoder": "decoders",
    "kernel": "tile kernels",
    "edge": "8-bit CNNs",
    "edge-cpu": "8-bit CNNs run by the CPU",
    "edge-gpu": "CNNs run by the GPU",
    "two-towers": "image and text towers like CLIP's",
    "other": "networks of this kind",
    "encdec": "encoder-decoders",
    "diffusion": "diffusion with a UNet",
    "diffusion-transformer": "diffusion transformers",
    "timed": "a time that you have given",
    "script": "host code",
    "transcode": "transcoding",
}


def statement(
    workload: str, family: str, table: Table, machine: Table, spec: Spec
) -> dict[str, Any]:
    """`table` is the workload's and `machine` its group's, as a scenario resolves them."""
    is_own = catalog.is_file(machine["type"])
    errors = _errors(None if is_own else spec.name, chip_of(spec), family)
    subject = _SUBJECTS.get(family, f"{family} workloads")
    name = f"your own machine file, {spec.name}" if is_own else spec.name
    if family == "served":
        errors, text = _of_a_server(table, spec)
    elif family == "coarse":
        errors, text = _of_a_coarse_model()
    elif family == "fpga-kernel":
        errors, text = _of_an_fpga(name, is_measured=errors is not None)
    elif family == "other" and _has_measured_twins(spec):
        errors, text = _of_the_unmeasured("Nothing like this network", spec, name)
    elif family == "images":
        errors, text = _of_the_unmeasured("No image encoder of a language model", spec, name)
    elif errors is None:
        text = f"There is no measurement of {subject} on {name}, so the error is not known"
    elif errors["machine"] == spec.name and not is_own:
        text = f"For {subject} on {name}, {_in_words(errors)}"
    else:
        text = (
            f"There is no measurement of {subject} on {name}; on the catalog's machines with "
            f"{errors['chip']}, {_in_words(errors)}"
        )
    if changed := [key for key in machine["set"] if key not in ("price", "accelerators")]:
        text += f"; you have changed {', '.join(changed)}, which no measurement covers"
    return {
        "workload": workload,
        "machine": spec.name,
        "family": family,
        "rows": errors["rows"] if errors else 0,
        "median_error": errors["median_error"] if errors else None,
        "text": f"{text}.",
    } | ({"range": errors["range"]} if errors and "range" in errors else {})


def _of_a_coarse_model() -> tuple[Table, str]:
    (errors,) = (entry for entry in _table() if "range" in entry)
    return errors, (
        f"Networks given only by their MACs and parameters were off by a median of "
        f"{errors['median_error']:.0%} on cameras and Coral boards, nearly always too fast "
        f"({errors['rows']} published measurements)"
    )


def _of_an_fpga(name: str, *, is_measured: bool) -> tuple[Table, str]:
    """No card has rows of every kind, and all share the figures of ports, so all speak together."""
    (errors,) = (entry for entry in _table() if entry.get("cards"))
    others = "Lateral links, streams and random access to DDR are unmeasured"
    return errors, (
        f"Over {len(errors['cards'])} Alveo cards, the median error is "
        f"{errors['median_error']:.0%} ({errors['rows']} published measurements), but only ports "
        "are held out: the figures of copies and launches were read from the same logs. "
        + (others if is_measured else f"{others}, as is {name}")
    )


def _has_measured_twins(spec: Spec) -> bool:
    chip = chip_of(spec)
    return any(x.get("chip") == chip for x in _table()) if chip else spec.family == "edge"


def _of_the_unmeasured(nothing: str, spec: Spec, name: str) -> tuple[Table | None, str]:
    """Such a network may be as far off as any family that was measured on such a machine."""
    text, chip = f"{nothing} has been measured on {name}", chip_of(spec)
    lone = [x for x in _table() if "machine" in x and x["family"] != "fpga-kernel"]
    lone = [entry for entry in lone if bool(entry["chip"]) == bool(chip)]
    widest = max(lone, key=lambda entry: entry["median_error"])
    return {"rows": 0, "median_error": widest["median_error"]}, (
        f"{text}. The widest median error that is known is {widest['median_error']:.0%}, for "
        f"{_SUBJECTS[widest['family']]}, and this may be wider"
    )


def _of_a_server(table: Table, spec: Spec) -> tuple[Table | None, str]:
    """The error is that of all servers. What it says of this one depends on what was measured."""
    server = table.get("server") or spec.figures["decoder.server"].value
    entries = {entry["server"]: entry for entry in _table() if "server" in entry}
    errors, own = entries[None], entries.get(server)
    text = f"For LLMs behind real servers, {_in_words(errors)}"
    if table.get("prefill"):
        return (
            None,
            f"There is no measurement of disaggregated serving, so its error is not known. {text}",
        )
    if not own:
        return None, f"The {server} server is no real one, and real ones are slower. {text}"
    text += f"; {own['rows']} of them {'is' if own['rows'] == 1 else 'are'} of {server}"
    gaps = ["under load"] if not own["loaded_rows"] else []
    if chip_of(spec) not in own["chips"]:
        gaps.append(f"on {chip_of(spec)}")
    if table.get("prefix_cache"):
        gaps.append("with a prefix cache")
    errors = {**errors, "median_error": max(errors["by_metric"].values())}  # an SLO may bound any
    return errors, f"{text}, and none {' or '.join(gaps)}" if gaps else text


def chip_of(spec: Spec) -> str | None:
    """What machines have in common if the error of some says something of the others."""
    figure = spec.figures.get("chip.architecture")
    return str(figure.value) if figure else None


def _errors(machine: str | None, chip: str | None, family: str) -> Table | None:
    """Those of the machine itself, or else those of all that have its chip."""
    entries = [entry for entry in _table() if entry["family"] == family and "chip" in entry]
    own = (entry for entry in entries if machine and entry["machine"] == machine)
    alike = (entry for entry in entries if entry["machine"] is None and entry["chip"] == chip)
    return next(own, None) or next(alike, None)


@cache
def _table() -> list[Table]:
    return list(json.loads(published.ERRORS.read_text(encoding="utf-8")))


def _in_words(errors: Table) -> str:
    *others, last = (
        f"{error:.0%} in {_METRICS.get(metric, 'latency')}"
        for metric, error in errors["by_metric"].items()
    )
    figures = f"{', '.join(others)} and {last}" if others else last
    rows = f"{errors['rows']} published measurement{'s' * (errors['rows'] > 1)}"
    basis = "left out of the fit" + ("" if errors["scored"] else ", but too few to be a fair test")
    return f"the median error is {figures} ({rows}, {basis})"
