"""A row that measured an LLM server under a client: reading it, and running it as it was run."""

import math
import re
from collections.abc import Iterator
from statistics import NormalDist
from typing import Any, cast

import numpy as np

from cyclebed import scenario as scenarios
from cyclebed.devices.neuron.multicore.llm_server import SERVERS, LlmServer
from cyclebed.devices.neuron.multicore.sharded_decoder import ShardedDecoder
from cyclebed.devices.neuron.schema import check_neuron
from cyclebed.devices.spec import Spec
from cyclebed.inputs.spelling import spelt
from cyclebed.models import decoders
from cyclebed.models.shapes import ceil_div
from cyclebed.sim.errors import InputError, suggest
from cyclebed.sim.recorder import logger
from cyclebed.sim.rows import Status, statistic
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.units import MS, SECOND, ticks
from cyclebed.studies.calibration import naming
from cyclebed.studies.calibration.cells import Cells
from cyclebed.studies.calibration.measurement import Served
from cyclebed.workloads.fleet.group import Group
from cyclebed.workloads.llm import Llm
from cyclebed.workloads.llm.summary import tpot_ps, ttft_ps
from cyclebed.workloads.llm.table import EAGLE, ServerSettings

METRICS = ("ttft_ms", "tpot_ms", "tokens_per_s")

_LOADS = ("closed", "waves", "fixed", "poisson")
_TTFT_STATISTICS = ("p50", "mean", "p90", "p95", "p99")
_TPOT_STATISTICS = (
    *_TTFT_STATISTICS, "mean_gap", "p50_gap", "p50_e2e_per_token", "mean_e2e_per_token",
)  # fmt: skip
_USUAL_BATCH = 32  # what vLLM on NxD Inference falls back to
_ROUNDS, _OPEN_REQUESTS = 8, 300  # where a row does not say how long it ran
# Assumed. Before several replicas, a wave of LLMPerf's outlasts its median request by about this
# much for each request, in both published runs and from 8 to 128 users.
_LLMPERF_SPACING_MS = 150
_MOST_REJECTED = 0.02
_SPECULATION = {"speculation", "draft", "draft_tokens", "accepted_length"}
_LISTS = {"prefill_buckets", "decode_buckets", "batch_buckets", "allowed_tp"}
_KEYS = {*ServerSettings.model_fields, "prefill_chunk", "shared_prefix"}


def figures(cells: Cells) -> dict[str, float]:
    """Less those that are marked as doubtful."""
    written = cells.text("doubtful")
    doubtful = re.findall(r"[a-z0-9]+", written.lower())
    sound = [metric for metric in METRICS if metric.partition("_")[0] not in doubtful]
    if written and len(sound) == len(METRICS):
        logger.warning(f"doubtful = {written!r} leaves nothing out. Give ttft, tpot or tokens.")
    return {metric: value for metric in sound if (value := cells.number(metric))}


def reason_to_skip(cells: Cells) -> str | None:
    if cells.text("doubtful") and not figures(cells):
        return "it has no figure that is not doubtful"
    given = _given_features(cells)
    if "speculation" in given and "accepted_length" not in given:
        return "its speed depends on how many drafted tokens are accepted, which it does not give"
    try:
        if "speculation" in given and (draft := _draft(given, cells)) != EAGLE:
            decoders.load(draft)
    except InputError:
        return "its draft model cannot be read: give draft= a config.json"
    return None


def read(cells: Cells, model: str, spec: Spec, *, may_assume: bool) -> Served:
    """With `may_assume`, a set-up that is not given is taken to be a likely one, with a warning."""
    check_neuron(spec)
    name = _choice(cells, "server", SERVERS, spec.value("decoder.server"))
    lengths = {key: _length(cells, key) for key in ("input_tokens", "output_tokens")}
    if lengths["output_tokens"] == 1 and "tpot_ms" in figures(cells):
        raise InputError("tpot_ms is the time between tokens, so it needs output_tokens above 1.")
    buckets = _sizes(cells.text("buckets"))
    workload: dict[str, Any] = {
        "kind": "llm",
        "model": model,
        "server": name,
        "tp": cells.count("tp_degree"),
        "lnc": cells.count("lnc"),
        "max_batch": cells.count("max_batch"),
        "max_seq_len": cells.count("max_seq_len") or max(buckets, default=None),
        "buckets": buckets or None,
        "dtype": cells.text("dtype").lower() or None,
        "weight_dtype": cells.text("weight_dtype").lower() or None,
        "routing": cells.text("routing") or "round-robin",
        "arrivals": _arrivals(cells),
        **lengths,
        **dict(_features(cells)),
    }
    if cells.text("buckets").lower() == "doubling" and (longest := workload["max_seq_len"]):
        shortest = LlmServer(spec, name)["shortest_bucket"]
        workload["buckets"] = [shortest << n for n in range(32) if shortest << n < longest] or None
    _complete(workload, cells, spec, may_assume=may_assume)
    window_s = cells.number("window_s")
    return Served(
        {key: value for key, value in workload.items() if value is not None},
        cells.count("replicas") or 1,
        window_s and ticks(window_s),  # type: ignore[arg-type]
        _choice(cells, "ttft_stat", _TTFT_STATISTICS, "p50"),
        _choice(cells, "tpot_stat", _TPOT_STATISTICS, "p50"),
    )


def table_of(run: Served, machine: str, spec: Spec) -> tuple[Llm, int]:
    """With the number of machines."""
    tp, lnc = run.workload["tp"], run.workload.get("lnc") or spec.whole("lnc")
    each = min(run.replicas, max(spec.whole("chips") * spec.whole("chip.cores") // lnc // tp, 1))
    if run.replicas % each:
        raise InputError(f"replicas = {run.replicas} cannot be spread evenly, {each} to a machine.")
    workload = {**run.workload, "cores": list(range(each * tp))}
    scenario = {"machines": {"machine": {"type": machine}}, "workloads": {"row": workload}}
    duration = {"duration": f"{run.window_ps / SECOND} s"} if run.window_ps else {}
    try:
        table = scenarios.load(scenario | duration).workloads["row"]
    except InputError as error:
        raise InputError(str(error).replace("workloads.row.", "")) from None
    return cast(Llm, table), ceil_div(run.replicas, each)


def simulate(run: Served, table: Llm, machines: int, spec: Spec) -> dict[str, float]:
    """From an idle server. Only the requests that end within the window count."""
    simulation = Simulation(0, end_ps=run.window_ps)
    simulation.recorder.tracing, simulation.recorder.is_quiet = False, True
    table.start("row", Group("machine", spec, machines, simulation, "request"), simulation)
    simulation.scheduler.run(run.window_ps)
    log = simulation.recorder.requests["row"]
    for obstacle in log.obstacles:
        logger.warning(f"Check the set-up of a row: going by the simulator, {obstacle}.")
    ledger, in_flight = log.read()
    rows = ledger.rows(in_flight)
    if np.mean(rows.status == Status.REJECTED) > _MOST_REJECTED:
        logger.warning(
            f"Check the set-up of a row: over {_MOST_REJECTED:.0%} of its requests are longer than "
            "max_seq_len in the simulation. They are left out, so the rest are too short."
        )
    rows = rows[rows.status == Status.COMPLETED]
    if not len(rows):
        raise InputError("no request completes in the simulation. Check max_seq_len and window_s.")
    tokens = rows.columns["output_tokens"]
    name, _, kind = run.tpot_stat.partition("_")
    if tokens.max() == 1:
        gap_ps = math.nan
    elif run.tpot_stat == "mean_gap":
        gap_ps = np.nansum(tpot_ps(rows) * (tokens - 1)) / (tokens - 1).sum()
    elif kind == "gap":
        gap_ps = next(x["itl_ms"] for each in log.summaries if "itl_ms" in (x := each()))[name] * MS
    else:
        gap_ps = statistic(name, rows.latency_ps / tokens if kind else tpot_ps(rows[tokens > 1]))
    span_ps = rows.marks_ps[:, -1].max() - rows.arrival_ps.min()
    return {
        "ttft_ms": statistic(run.ttft_stat, ttft_ps(rows)) / MS,
        "tpot_ms": float(gap_ps / MS),
        "tokens_per_s": float(tokens.sum() * SECOND / span_ps),
    }


def _choice(cells: Cells, header: str, known: tuple[str, ...], default: str = "") -> str:
    written = cells.text(header) or default
    if not written:
        raise InputError(
            f"{header} is not given. Add --set {header}=, with one of {', '.join(known)}."
        )
    if (chosen := spelt("p50" if written.lower() == "median" else written, known)) not in known:
        raise InputError(f"{header} = {written!r} is not known.{suggest(written, known)}")
    return chosen


def _sizes(written: str) -> list[int]:
    return [int(size) for size in re.findall(r"\d+", written)]


def _length(cells: Cells, key: str) -> int | dict[str, float]:
    """A constant, or the log-normal distribution with that mean and deviation."""
    mean = cells.number(f"{key}_observed") or cells.number(key)
    if not mean:
        raise InputError(f"a server's row needs {key}.")
    if not (deviation := cells.number(f"{key}_sd", may_be_zero=True)):
        return max(round(mean), 1)
    sigma = math.sqrt(math.log1p((deviation / mean) ** 2))
    median = mean * math.exp(-(sigma**2) / 2)
    return {"p50": median, "p99": median * math.exp(sigma * NormalDist().inv_cdf(0.99))}


def _arrivals(cells: Cells) -> dict[str, Any]:
    load, users = _choice(cells, "load", _LOADS), cells.count("concurrency")
    count = cells.count("requests")
    if not (count or cells.text("window_s")):
        count = _OPEN_REQUESTS if load in ("fixed", "poisson") else _ROUNDS * (users or 1)
    if load in ("closed", "waves"):
        if not users:
            raise InputError(f"load = {load!r} needs concurrency.")
        waves = {"waves": True, "spacing": _spacing(cells)} if load == "waves" else {}
        return {"kind": "closed", "clients": users, "count": count, **waves}
    if not (rate := cells.number("rate_per_s")):
        raise InputError(f"load = {load!r} needs rate_per_s.")
    arrivals: dict[str, Any] = {
        "kind": load,
        "rate": f"{rate}/s",
        "count": count,
        "max_in_flight": users,
    }
    if (burstiness := cells.number("burstiness") or 1) > 1:
        arrivals |= {"kind": "bursty", "burstiness": burstiness}
    return arrivals


def _spacing(cells: Cells) -> str:
    spacing_ms = cells.number("spacing_ms", may_be_zero=True)
    is_slow = "llmperf" in cells.text("software").lower() and (cells.count("replicas") or 1) > 1
    if spacing_ms is None and is_slow:
        spacing_ms = _LLMPERF_SPACING_MS
    return f"{spacing_ms or 0} ms"


def _given_features(cells: Cells) -> dict[str, str]:
    parts = (part.partition("=") for part in cells.text("features").split(";") if part.strip())
    return {key.strip().lower(): value.strip() for key, _, value in parts}


def _draft(given: dict[str, str], cells: Cells) -> str:
    if "eagle" in given["speculation"].lower():
        return EAGLE
    return naming.find_model(given.get("draft") or given["speculation"], cells.folder)


def _features(cells: Cells) -> Iterator[tuple[str, object]]:
    """Keys of the workload, as in `sampling=cpu;prefix_cache`."""
    given = _given_features(cells)
    for key, value in given.items():
        if key in _LISTS:
            yield key, _sizes(value)
        elif key in _KEYS:
            flags = {"": True, "true": True, "false": False}
            yield key, int(value) if value.isdecimal() else flags.get(value.lower(), value)
        elif key not in _SPECULATION:
            logger.warning(f"The feature {key!r} is not modelled, and its rows run without it.")
    if "speculation" in given:
        try:
            tokens, accepted = int(given["draft_tokens"]), float(given["accepted_length"])
        except (KeyError, ValueError):
            raise InputError(
                "features: speculation needs draft_tokens and accepted_length."
            ) from None
        yield "speculation", {"draft": _draft(given, cells), "tokens": tokens, "accepted": accepted}


def _complete(workload: dict[str, Any], cells: Cells, spec: Spec, *, may_assume: bool) -> None:
    """Fill in the set-up, of which a load generator knows nothing."""
    server = LlmServer(spec, workload["server"])
    needed = ["tp", "max_batch"]
    if any(server[key].startswith("longest") for key in ("prefill_buckets", "decode_buckets")):
        needed.append("max_seq_len")
    if not (missing := [key for key in needed if not workload[key]]):
        return
    ask = f"Give {' '.join(f'--set {key}=N' for key in missing)}"
    ask += "." if cells.text("server") else f", and --set server=NAME unless it was {server.name}."
    if not may_assume:
        raise InputError(f"the server's {' and '.join(missing)} must be known to fit it. {ask}")
    tokens = sum(cells.number(key) or 0 for key in ("input_tokens", "output_tokens"))
    likely = {
        "max_batch": workload["max_batch"] or cells.count("concurrency") or _USUAL_BATCH,
        "max_seq_len": workload["max_seq_len"] or 1 << int(tokens).bit_length(),
    }
    lone = ShardedDecoder(decoders.load(workload["model"]), spec, 1, workload["lnc"])
    among = server.allowed_tp(lone) or lone.allowed_tp
    likely["tp"] = lone.smallest_tp(likely["max_batch"], likely["max_seq_len"], among) or among[-1]
    workload |= {key: likely[key] for key in missing}
    taken = ", ".join(f"{key} = {likely[key]}" for key in missing)
    logger.warning(f"{cells.file.name} does not give the set-up, so {taken} is a guess. {ask}")
