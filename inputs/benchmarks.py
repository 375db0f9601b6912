"""The results that load generators save: those of `vllm bench serve`, guidellm and LLMPerf."""

import json
import math
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

from cyclebed.inputs.files import read_text
from cyclebed.inputs.tables import fold
from cyclebed.sim.errors import InputError

Point = dict[str, str | float]
_Draft = dict[str, Any]  # a point, with None for what the file does not say and a list of notes

_TEXT_SETTINGS = (
    "server instance model config routing buckets dtype weight_dtype features software sdk_version"
)
_COUNT_SETTINGS = ("tp", "lnc", "replicas", "max_batch", "max_seq_len")
_SETTINGS = {fold(name): name for name in (*_TEXT_SETTINGS.split(), *_COUNT_SETTINGS)} | {
    "tensorparallelsize": "tp",
    "maxnumseqs": "max_batch",
    "maxmodellen": "max_seq_len",
}
_KNOWN = "Give the JSON that `vllm bench serve`, guidellm or LLMPerf (*_summary.json) saved."
# LLMPerf stopped sending in waves during December 2024 (ray-project/llmperf, f1d6bed).
_WAVES_UNTIL_S = datetime(2024, 12, 1, tzinfo=UTC).timestamp()
_CLOSED_FROM_S = datetime(2025, 1, 1, tzinfo=UTC).timestamp()


def is_benchmark(path: Path) -> bool:
    """A table of measurements may be JSON too, but it has none of these keys."""
    is_json = path.suffix.lower() in (".json", ".jsonl")
    marks = ('"benchmarks"', '"num_prompts"', '"num_concurrent_requests"')
    return is_json and any(map(read_text(path).__contains__, marks))


def read_benchmark(path: Path) -> list[Point]:
    """The operating points in a saved result, each with only the columns that the file settles.

    Lengths and times are those of the requests that succeeded. `note` tells of the others.
    """
    text = read_text(path)
    try:
        points = [_finish(draft) for result in _results(text) for draft in _drafts(result)]
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if not any("input_tokens" in point for point in points):
        raise InputError(f"{path}: it tells of no request that succeeded. {_KNOWN}")
    return points


def _results(text: str) -> Iterator[Any]:
    # Not `read_json`: results may be appended, and a model's answer may hold a NUL, which it bars.
    if not text.strip():
        raise InputError("the file is empty.")
    rest = text
    while rest := rest.lstrip():
        try:
            result, end = json.JSONDecoder().raw_decode(rest)
        except (ValueError, RecursionError) as error:
            line = text.count("\n", 0, len(text) - len(rest)) + getattr(error, "lineno", 1)
            cause = getattr(error, "msg", "too deep, or too long a number")
            raise InputError(f"line {line} is not valid JSON ({cause}). {_KNOWN}") from None
        yield result
        rest = rest[end:]


def _drafts(result: Any) -> Iterator[_Draft]:
    if _at(result, "benchmarks") is not None:
        for benchmark in _list(result, "benchmarks"):
            if _at(benchmark, "benchmarks") is None:
                yield _guidellm(benchmark) | _settings(benchmark.get("extras"))
            else:
                yield from (_guidellm_0_1(run, benchmark) for run in _list(benchmark, "benchmarks"))
    elif _at(result, "num_prompts") is not None:
        yield _vllm(result) | _settings(result)
    elif _at(result, "num_concurrent_requests") is not None:
        yield _llmperf(result) | _settings(result)
    else:
        raise InputError(f"this is not a benchmark's result of a known layout. {_KNOWN}")


def _vllm(result: dict[str, Any]) -> _Draft:
    done = _number(result, "completed")
    sent = (
        done + _number(result, "failed") if "failed" in result else _number(result, "num_prompts")
    )
    draft: _Draft = {"model": result.get("model_id"), "requests": sent}
    draft["notes"] = _failures(sent - done, sent)
    cap = _optional(result, "max_concurrency")
    if result.get("ramp_up_strategy"):
        draft["notes"].append("The rate was ramped up, so the run had no one load.")
    elif _is_infinite(result, "request_rate"):
        draft |= {"load": "closed", "concurrency": min(cap or sent, sent)}
    else:
        draft |= {"concurrency": cap, "rate_per_s": _number(result, "request_rate")}
        draft["load"] = "fixed" if _is_infinite(result, "burstiness") else "poisson"
        # vLLM's burstiness is the shape of a gamma distribution of the gaps.
        if draft["load"] == "poisson" and (shape := _optional(result, "burstiness") or 1) != 1:
            draft["burstiness"] = shape**-0.5
    if not done:
        return draft
    for side in ("input", "output"):
        draft[f"{side}_tokens"] = _number(result, f"total_{side}_tokens") / done
        if f"{side}_lens" in result and "output_lens" in result:  # a failed request's output is 0
            pairs = zip(
                _numbers(result, f"{side}_lens"), _numbers(result, "output_lens"), strict=False
            )
            lengths = [length for length, output in pairs if output]
            draft[f"{side}_tokens_sd"] = pstdev(lengths) if lengths else None
    for figure, key, stat in (
        ("ttft", "median_ttft_ms", "p50"),
        ("ttft", "mean_ttft_ms", "mean"),
        ("tpot", "median_tpot_ms", "p50"),
        ("tpot", "mean_tpot_ms", "mean"),
        ("tpot", "median_itl_ms", "p50_gap"),
        ("tpot", "mean_itl_ms", "mean_gap"),
    ):
        draft = _timing(figure, _optional(result, key), stat) | draft  # the first one found stays
    return draft | {"tokens_per_s": _optional(result, "output_throughput")}


def _llmperf(summary: dict[str, Any]) -> _Draft:
    sent = _number(summary, "results_num_requests_started")
    failed = _optional(summary, "results_number_errors") or 0
    draft: _Draft = {"concurrency": _number(summary, "num_concurrent_requests"), "requests": sent}
    draft["notes"] = _failures(failed, sent)
    saved_s = _optional(summary, "timestamp")
    if not saved_s or _WAVES_UNTIL_S <= saved_s < _CLOSED_FROM_S:
        draft["notes"].append("No date shows whether LLMPerf sent in waves or in a closed loop.")
    elif saved_s < _WAVES_UNTIL_S:
        draft["load"] = "waves"
    else:
        draft["load"] = "closed"
        draft["notes"].append("A copy of LLMPerf from before December 2024 would have sent waves.")
    if failed >= sent:
        return draft
    for side in ("input", "output"):
        draft[f"{side}_tokens"] = _number(summary, f"results_number_{side}_tokens_mean")
        if sent - failed > 1:  # that of a single request is NaN
            draft[f"{side}_tokens_sd"] = _optional(summary, f"results_number_{side}_tokens_stddev")
    ttft_s = _number(summary, "results_ttft_s_quantiles_p50")
    per_token_s = _number(summary, "results_inter_token_latency_s_quantiles_p50")
    draft |= _timing("ttft", 1000 * ttft_s, "p50")
    draft |= _timing("tpot", 1000 * per_token_s, "p50_e2e_per_token")
    return draft | {
        "tokens_per_s": _optional(summary, "results_mean_output_throughput_token_per_s")
    }


def _guidellm(benchmark: Any) -> _Draft:
    """From 0.2 on. Release 0.4 renamed `args` to `config`, and moved the totals into `metrics`."""
    is_new = _at(benchmark, "config") is not None
    strategy = "config.strategy" if is_new else "args.strategy"
    totals = "metrics.request_totals" if is_new else "request_totals"
    sent, duration_s = _number(benchmark, f"{totals}.total"), _number(benchmark, "duration")
    draft: _Draft = {
        "model": _at(benchmark, "config.backend.model" if is_new else "worker.backend_model")
    }
    draft["notes"] = _failures(_number(benchmark, f"{totals}.errored"), sent)

    kind, cap = (
        _at(benchmark, f"{strategy}.type_"),
        _optional(benchmark, f"{strategy}.max_concurrency"),
    )
    if kind == "synchronous":
        draft |= {"load": "closed", "concurrency": 1}
    elif kind == "concurrent":
        draft |= {"load": "closed", "concurrency": _number(benchmark, f"{strategy}.streams")}
    elif kind == "throughput":
        cap = cap or _number(benchmark, "metrics.request_concurrency.total.max")
        draft |= {"load": "closed", "concurrency": min(cap, sent)}
    elif kind in ("constant", "poisson"):
        draft |= {"load": "fixed" if kind == "constant" else "poisson", "concurrency": cap}
        draft["rate_per_s"] = _number(benchmark, f"{strategy}.rate")
    else:
        draft["notes"].append(f"guidellm's strategy {kind!r:.60} is no known load.")
    if _optional(benchmark, f"{strategy}.rampup_duration"):
        draft["notes"].append("The load was ramped up at the start.")

    phases = benchmark if is_new else _at(benchmark, "args")
    left_out_s = sum(
        _optional(phases, f"{phase}_duration") or 0 for phase in ("warmup", "cooldown")
    )
    if left_out_s or _at(phases, "warmup_number") or _at(phases, "cooldown_number"):
        draft["notes"].append("The figures leave out a warm-up or a cool-down.")
    limit_s = (
        _optional(benchmark, "args.max_duration")
        or _optional(benchmark, "config.constraints.max_seconds.max_duration")
        or _optional(benchmark, "config.constraints.max_duration.args.seconds")
    )
    ran_out_of_time = limit_s and duration_s + left_out_s >= 0.98 * limit_s
    draft |= {"window_s": limit_s} if ran_out_of_time else {"requests": sent}
    if not _number(benchmark, f"{totals}.successful"):
        return draft

    def metric(name: str, stat: str) -> float:
        return _number(benchmark, f"metrics.{name}.successful.{stat}")

    for side, name in (("input", "prompt_token_count"), ("output", "output_token_count")):
        draft |= {
            f"{side}_tokens": metric(name, "mean"),
            f"{side}_tokens_sd": metric(name, "std_dev"),
        }
    draft |= _timing("ttft", metric("time_to_first_token_ms", "median"), "p50")
    # It weights each request by its number of gaps, so the median is neither p50 nor p50_gap.
    draft |= _timing("tpot", metric("inter_token_latency_ms", "mean"), "mean_gap")
    # Its own rate of tokens is over a span that differs from release to release.
    tokens = metric("output_token_count", "total_sum")
    return draft | {"tokens_per_s": tokens / duration_s if duration_s else None}


def _guidellm_0_1(run: Any, report: dict[str, Any]) -> _Draft:
    results, failed = _list(run, "results"), len(_list(run, "errors"))
    ended = len(results) + failed
    draft: _Draft = {"model": _at(report, "args.model"), "notes": _failures(failed, ended)}
    # Its limit on users is not saved, but the most that it had in flight is.
    in_flight = [_number(moment, "processing") for moment in _list(run, "concurrencies")]
    draft |= {"load": "closed", "concurrency": max(in_flight, default=None)}
    if run.get("mode") == "asynchronous":
        draft["load"] = "poisson" if _at(report, "args.mode") == "poisson" else "fixed"
        draft["rate_per_s"] = _number(run, "rate")
    limit_s = _optional(report, "args.max_duration")
    ran_out_of_time = limit_s and ended < (_optional(report, "args.max_number") or math.inf)
    draft |= {"window_s": limit_s} if ran_out_of_time else {"requests": ended}
    if not results:
        return draft
    for side, key in (("input", "prompt_token_count"), ("output", "output_token_count")):
        lengths = [_number(result, key) for result in results]
        draft |= {f"{side}_tokens": fmean(lengths), f"{side}_tokens_sd": pstdev(lengths)}
    ttfts_s = [ttft_s for result in results if (ttft_s := _optional(result, "first_token_time"))]
    gaps_s = [gap_s for result in results for gap_s in _numbers(result, "decode_times.data")]
    draft |= _timing("ttft", 1000 * fmean(ttfts_s or [0]), "mean")
    draft |= _timing("tpot", 1000 * fmean(gaps_s or [0]), "mean_gap")
    duration_s = _number(results[-1], "end_time") - _number(results[0], "start_time")
    tokens = draft["output_tokens"] * len(results)
    return draft | {"tokens_per_s": tokens / duration_s if duration_s > 0 else None}


def _settings(metadata: Any) -> _Draft:
    """The server's set-up, as far as the user had the tool save it."""
    settings: _Draft = {}
    for key in metadata if isinstance(metadata, dict) else ():
        if (name := _SETTINGS.get(fold(key))) and metadata[key] not in (None, ""):
            value = _checked(metadata[key], key) if name in _COUNT_SETTINGS else str(metadata[key])
            if settings.setdefault(name, value) != value:
                raise InputError(f"{name} is given as {settings[name]} and, by {key}, as {value}.")
    return settings


def _failures(failed: float, sent: float) -> list[str]:
    return [f"{failed:,.0f} of {sent:,.0f} requests failed."] if failed > 0 else []


def _timing(figure: str, time_ms: float | None, stat: str) -> _Draft:
    """The tools save 0 for a time that they could not measure."""
    return {f"{figure}_ms": time_ms, f"{figure}_stat": stat} if time_ms else {}


def _finish(draft: _Draft) -> Point:
    notes = draft.pop("notes")
    if "input_tokens" not in draft:
        notes.append("No request succeeded.")
    draft |= {"model": str(draft.get("model") or ""), "note": " ".join(notes)}
    return {key: value for key, value in draft.items() if value not in (None, "")}


def _at(value: Any, dotted_key: str) -> Any:
    for key in dotted_key.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _is_infinite(result: Any, key: str) -> bool:
    return _at(result, key) in ("inf", "Infinity", math.inf)


def _list(result: Any, key: str) -> list[Any]:
    if not isinstance(values := _at(result, key), list):
        raise InputError(f"{key} is missing, or is not a list. {_KNOWN}")
    return values


def _numbers(result: Any, key: str) -> Sequence[float]:
    return [_checked(value, key) for value in _list(result, key)]


def _number(result: Any, key: str) -> float:
    if (number := _optional(result, key)) is None:
        raise InputError(f"{key} is missing. {_KNOWN}")
    return number


def _optional(result: Any, key: str) -> float | None:
    return None if (value := _at(result, key)) is None else _checked(value, key)


def _checked(value: object, key: str) -> float:
    try:
        number = float(str(value))
    except ValueError:
        number = math.nan
    if not 0 <= number < 2**63:
        raise InputError(f"{key} = {value!r:.60} is not a number of 0 or more.")
    return number
