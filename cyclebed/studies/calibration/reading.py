"""From a file of measurements to the experiments that gave them."""

from collections.abc import Mapping, Sequence
from functools import partial
from inspect import signature
from pathlib import Path
from typing import Any

from cyclebed import kernels, published
from cyclebed.devices import catalog, networks
from cyclebed.devices.spec import Spec
from cyclebed.inputs.benchmarks import is_benchmark, read_benchmark
from cyclebed.inputs.spelling import spelt
from cyclebed.inputs.tables import read_rows
from cyclebed.models import decoders, staged
from cyclebed.models.architectures import architecture_of
from cyclebed.models.graph import Graph
from cyclebed.models.shapes import Sizes
from cyclebed.sim.errors import InputError, suggest
from cyclebed.sim.recorder import logger
from cyclebed.studies.calibration import cards, naming, serving
from cyclebed.studies.calibration.cells import HEADERS, METRICS, REMARKS, Cells
from cyclebed.studies.calibration.measurement import (
    ClosedLoop,
    Experiment,
    Generation,
    KernelRun,
    Measurement,
    Skipped,
    at,
)
from cyclebed.studies.calibration.predictor import Predictor
from cyclebed.workloads.backends import backend_of
from cyclebed.workloads.backends.backend import CompileOptions

_SHORTEST_BUCKET = 128
_SHORT_PROMPT = 9  # tokens, assumed: "a photo of a" and a label, between the two marks
_FAULTS_SHOWN = 10
_TOKEN_METRICS = ("ttft_ms", "tpot_ms")


def read_file(
    file: str | Path | None,
    on: str | Path | None,
    given: Mapping[str, object] | None,
    *,
    may_assume: bool,
) -> tuple[list[Measurement], list[Skipped], list[str]]:
    """A user's file, or else the published ones. With its warnings, each logged only once."""
    files = published.MEASUREMENTS if file is None else [Path(file).expanduser()]
    with Predictor() as gatherer:
        rows, skipped = read(files, on, given, may_assume=may_assume)
    for warning in gatherer.warnings if file else ():
        logger.warning(warning)
    return rows, skipped, gatherer.warnings


def read(
    files: Sequence[Path],
    on: str | Path | None = None,
    given: Mapping[str, object] | None = None,
    *,
    may_assume: bool = True,
) -> tuple[list[Measurement], list[Skipped]]:
    """The rows to simulate, and those to leave out. `on` takes the place of their machines.

    `given` fills or replaces columns in every row. `may_assume` is as for `serving.read`.
    """
    given = {spelt(key, HEADERS): value for key, value in (given or {}).items()}
    for key in given.keys() - set(HEADERS):
        raise InputError(f"set: there is no column {key!r}.{suggest(key, HEADERS, list_up_to=0)}")
    measurements, skipped, faults = [], [], []
    specs = {str(on): catalog.load(on)} if on else {}
    for file in files:
        for number, cells in enumerate(_rows(file, given), start=1):
            name = cells.text("id") or f"row {number}"
            try:
                with at(cells.where):
                    if reason := _reason_to_skip(cells):
                        skipped.append(Skipped(name, reason))
                    else:
                        machine = str(on) if on else _machine(cells, specs)
                        row = _measurement(name, cells, machine, specs[machine], may_assume)
                        measurements.append(row)
            except InputError as error:
                faults.append(str(error))
    if faults:
        more = len(faults) - _FAULTS_SHOWN
        raise InputError("\n".join(faults[:_FAULTS_SHOWN] + [f"And {more} more."] * (more > 0)))
    return measurements, skipped


def _rows(file: Path, given: Mapping[str, object]) -> list[Cells]:
    if is_benchmark(file):
        points = read_benchmark(file)
        for point in points:
            if "note" in point:
                logger.warning(f"{file.name}: {point['note']}")
            if "model" in given:
                point.pop("config", None)
        return [
            Cells(None, file, f"{file}, result {number}", {"load": "", **point, **given})
            for number, point in enumerate(points, start=1)
            if "input_tokens" in point
        ]
    table = read_rows(file, HEADERS + REMARKS)
    rows = [Cells(row, file, f"{file}, line {row.line}", given) for row in table]
    rows = [cells for cells in rows if not cells.is_remark]
    if not rows:
        raise InputError(f"{file}: there are no measurements below the header.")
    if not any(map(rows[0].has, (*METRICS, *serving.METRICS, "test"))):
        raise InputError(f"{file}: no column holds a result. Name one {', '.join(METRICS)}.")
    for header in table[0].cells:
        if header not in HEADERS + REMARKS:
            hint = suggest(header, HEADERS, list_up_to=0)
            logger.warning(f"{file}: the column {header!r} is ignored.{hint}")
    return rows


def _reason_to_skip(cells: Cells) -> str | None:
    family, model = cells.text("family").lower(), cells.text("model_file", "model")
    if marked := naming.mark(cells.text("note")):
        return marked
    if cells.text("test"):
        return cards.reason_to_skip(cells)
    if _is_served(cells):
        return serving.reason_to_skip(cells)
    if family == "kernel":
        is_known = naming.find_kernel(model, cells.folder)
        return None if is_known else "a hand-written kernel that is not here as a tile kernel"
    named = cells.text("config")
    config = naming.find_config(named, cells.folder) if named else None
    # The name of a user's own file says nothing of what is in it.
    name = "" if (cells.folder / model).is_file() or cells.text("macs") else model
    other = naming.not_modelled(family, name, config)
    return other and f"{other} are not modelled"


def _is_served(cells: Cells) -> bool:
    return bool(cells.text("server", "load")) or (cells.has("load") and not cells.has("batch"))


def _machine(cells: Cells, specs: dict[str, Spec]) -> str:
    if not (name := cells.text("machine")):
        raise InputError("no machine is named. Give it in a column `machine`, or with --on.")
    name = str(cells.folder / Path(name).expanduser()) if catalog.is_file(name) else name.lower()
    if name not in specs:
        specs[name] = catalog.load(name)
    return name


def _measurement(
    name: str, cells: Cells, machine: str, spec: Spec, may_assume: bool
) -> Measurement:
    if cells.text("test"):
        return _card_test(name, cells, machine, spec)
    if not backend_of(spec).STAGES:
        raise InputError(f"{spec.name} runs no networks. Name a Neuron instance or a camera.")
    is_served = _is_served(cells)
    if not (figures := serving.figures(cells) if is_served else cells.figures()):
        metrics = serving.METRICS if is_served else METRICS
        raise InputError(f"nothing was measured. Give one of {', '.join(metrics)}.")
    source, family = _source(cells), cells.text("family").lower()
    tp = cells.count("tp_degree") or 1
    has_tokens = bool(figures.keys() & set(_TOKEN_METRICS)) and not is_served
    experiment: Experiment
    if is_served:
        family, experiment = "served", serving.read(cells, str(source), spec, may_assume=may_assume)
    elif isinstance(source, str) and naming.find_kernel(source, cells.folder):
        family, experiment = "kernel", _kernel_run(cells, source)
    elif staged.family_of(source):
        family, experiment = _staged(cells, str(source), spec, tp)
    elif family == "decoder" or has_tokens or decoders.is_decoder(source, tp):
        family, experiment = "decoder", _generation(cells, str(source), tp, figures)
    else:
        family, experiment = _closed_loop(cells, source, spec, tp, figures)
    # A decoder's throughput may or may not count the prefill, and a tail is the host's jitter.
    if has_tokens:
        figures = {metric: figures[metric] for metric in _TOKEN_METRICS if metric in figures}
    elif len(figures) > 1:
        figures.pop("latency_p99_ms", None)
    simulated_as = Path(source).name if isinstance(source, str) else "a coarse CNN"
    model = cells.text("model", "model_file", "config") or name
    return Measurement(
        name, cells.where, machine, spec, model, simulated_as, family,
        naming.architecture(model), experiment, figures,
    )  # fmt: skip


def _card_test(name: str, cells: Cells, machine: str, spec: Spec) -> Measurement:
    if spec.family != "fpga":
        raise InputError(f"{spec.name} has no FPGA to test.")
    if not (value := cells.number("value")):
        raise InputError("nothing was measured. Give a value, and its unit.")
    test = cards.read(cells)
    return Measurement(
        name, cells.where, machine, spec, test.name, cells.text("parameters"), "fpga-kernel",
        cards.group(test), test, {"value": value},
    )  # fmt: skip


def _source(cells: Cells) -> str | dict[str, Any]:
    """The model, as a scenario would give it."""
    folder, file, model = cells.folder, cells.text("model_file"), cells.text("model")
    macs, params = cells.count("macs"), cells.count("params")
    if kernel := naming.find_kernel(file or model, folder):
        return kernel
    if config := cells.text("config"):
        if not (found := naming.find_config(config, folder)):
            raise InputError(f"config = {config!r} is not in {folder}, or in configs/ there.")
        return str(found)
    if file and (not macs or (folder / file).exists()):
        return str(folder / Path(file).expanduser())
    if macs and not (folder / model).is_file():
        if variant := naming.find_variant(model, macs, image := _image(cells)):
            return variant
        if params:
            size = {"input": "x".join(map(str, image))} if image else {}
            return {"macs": macs, "params": params} | size
    if not model:
        raise InputError("no model is named. Give model, config, model_file, or macs and params.")
    return naming.find_model(model, folder)


def _image(cells: Cells) -> tuple[int, ...] | None:
    """Height, width and channels."""
    match cells.sizes():
        case None:
            return None
        case (side,):
            return side, side, 3
        case (height, width):
            return height, width, 3
        case (first, height, width) if first <= 4 < width:
            return height, width, first
        case (_, _, _) as image:
            return image
    raise InputError(f"input_size = {cells.text('input_size')!r} is not an image like 224x224x3.")


def _closed_loop(
    cells: Cells, source: str | dict[str, Any], spec: Spec, tp: int, figures: Mapping[str, float]
) -> tuple[str, ClosedLoop]:
    """With the network's family."""
    batch, seq_len, dtype = cells.count("batch") or 1, cells.count("seq_len"), cells.text("dtype")
    family, shapes, device = "", {}, cells.text("device_name").lower() or None
    if isinstance(source, str):
        graph = networks.read(source, Sizes(batch, seq_len))
        family, shapes = architecture_of(graph), _resized(graph, _image(cells))
        if family == "two-towers" and (texts := cells.counted("prompts")):
            shapes["input_ids"] = [texts, seq_len or _SHORT_PROMPT]
    dtype = "int8" if dtype.lower() == "uint8" else dtype.lower()
    options = CompileOptions(Sizes(), dtype, device=device)
    family = backend_of(spec).accuracy_family(family, options) if family else "coarse"
    workload = {
        "model": source,
        "batch": batch,
        "seq_len": seq_len,
        "shapes": shapes,
        "dtype": dtype or None,
        "tp": tp,
        "lnc": cells.count("lnc") or cells.noted("lnc"),
        "device": device,
    }
    return family, ClosedLoop(workload, *_callers(cells, spec, batch, figures))


def _staged(cells: Cells, source: str, spec: Spec, tp: int) -> tuple[str, ClosedLoop]:
    """With the model's family."""
    workload = {
        "model": source,
        "batch": cells.count("batch") or 1,
        "dtype": cells.text("dtype").lower() or None,
        "tp": tp,
        "lnc": cells.count("lnc") or cells.noted("lnc"),
    }
    if is_encdec := staged.family_of(source) == "encdec":
        if not (tokens := cells.count("output_tokens")) or cells.text("ttft_ms"):
            raise InputError("an encoder-decoder's row needs output_tokens, and has no ttft_ms.")
        length = cells.count("input_tokens") or cells.count("seq_len")
        workload |= {"output_tokens": tokens, "beams": cells.counted("beams")}
        workload["seq_len"] = length if staged.lengths_taken(source) else None
    else:
        image, steps = _image(cells), cells.counted("steps")
        length = cells.count("seq_len") or cells.noted("text_tokens")
        workload |= {
            "steps": steps,
            "seq_len": length,
            "shapes": {"image": [*image[:2]]} if image else {},
        }
    cores = tp if is_encdec else min(cells.count("cores_used") or 2, 2, backend_of(spec).cores)
    family = staged.load(source, staged.Settings(Sizes())).family
    return family, ClosedLoop(workload, cores, 1, is_staged=True)


def _resized(graph: Graph, image: tuple[int, ...] | None) -> dict[str, list[int]]:
    """The shape to give the network's image, if that is not of the measured size already."""
    for tensor in graph.inputs:
        if image and len(shape := list(tensor.shape)) == 4:
            height = 1 if shape[3] < shape[1] else 2
            shape[height : height + 2] = image[:2]
            return {} if tuple(shape) == tensor.shape else {tensor.name: shape}
    return {}


def _callers(cells: Cells, spec: Spec, batch: int, figures: Mapping[str, float]) -> tuple[int, int]:
    """Cores, and threads on each. If not given, Little's law may tell the calls in progress."""
    cores, workers = cells.count("cores_used"), cells.count("workers_per_core")
    latency_ms = figures.get("latency_p50_ms") or figures.get("latency_ms") or 0
    calls = max(1, round(figures.get("throughput", 0) * latency_ms / 1000 / batch))
    cores = cores or max(1, min(backend_of(spec).cores, calls // (workers or 1)))
    return cores, workers or max(1, round(calls / cores))


def _generation(cells: Cells, model: str, tp: int, figures: Mapping[str, float]) -> Generation:
    seq_len, outputs = cells.count("seq_len"), cells.count("output_tokens")
    if not (inputs := cells.count("input_tokens") or seq_len):
        raise InputError("a decoder's row needs input_tokens, the length of its prompts.")
    if seq_len and inputs > seq_len:
        raise InputError(f"input_tokens = {inputs} is more than seq_len = {seq_len}, the most.")
    if not outputs and not figures.keys() & set(_TOKEN_METRICS):
        raise InputError("a decoder's row needs ttft_ms, tpot_ms, or else output_tokens.")
    bucket = partial(_bucket, longest=seq_len)
    return Generation(
        model,
        cells.count("batch") or 1,
        cells.noted("prefill bucket") or bucket(inputs),
        cells.noted("decode bucket") or bucket(inputs + (outputs or 0) // 2),  # the median step
        outputs or 1,
        tp,
        cells.count("lnc") or cells.noted("lnc"),
        cells.text("dtype").lower() or None,
        cells.text("weight_dtype").lower() or None,
    )


def _bucket(tokens: int, longest: int | None) -> int:
    padded = max(_SHORTEST_BUCKET, 1 << (tokens - 1).bit_length())
    return min(padded, longest or padded)


def _kernel_run(cells: Cells, address: str) -> KernelRun:
    """The numbers of `input_size` are the function's arguments, in their order."""
    names, sizes = list(signature(kernels.find(address)).parameters), cells.sizes() or ()
    if len(sizes) > len(names):
        raise InputError(f"input_size has {len(sizes)} numbers, but {address} takes {len(names)}.")
    if cells.text(*_TOKEN_METRICS):
        raise InputError("a kernel has no tokens. Give its time as latency_ms.")
    return KernelRun(address, dict(zip(names, sizes, strict=False)))
