import json
import math

import pytest

from cyclebed.inputs.benchmarks import read_benchmark
from cyclebed.sim.errors import InputError


@pytest.fixture
def read(tmp_path):
    def save_and_read(*results):
        path = tmp_path / "result.json"
        path.write_text("\n".join(r if isinstance(r, str) else json.dumps(r) for r in results))
        return read_benchmark(path)

    return save_and_read


def load_of(point):
    return tuple(map(point.get, ("load", "concurrency", "rate_per_s", "burstiness")))


VLLM = {
    "model_id": "llama", "num_prompts": 40, "request_rate": 2.0, "max_concurrency": 4,
    "duration": 25.0, "completed": 40, "total_input_tokens": 20_000, "total_output_tokens": 4000,
    "output_throughput": 160.0, "mean_ttft_ms": 99.0, "median_ttft_ms": 90.0,
    "mean_tpot_ms": 22.0, "median_tpot_ms": 21.0, "median_itl_ms": 20.0,
}  # fmt: skip


def test_vllm_gives_totals_over_requests_and_medians(read):
    assert read(VLLM) == [
        {
            "model": "llama", "load": "poisson", "concurrency": 4, "rate_per_s": 2, "requests": 40,
            "input_tokens": 500, "output_tokens": 100, "tokens_per_s": 160,
            "ttft_ms": 90, "ttft_stat": "p50", "tpot_ms": 21, "tpot_stat": "p50",
        }
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("changes", "load"),
    [
        ({"request_rate": "inf"}, ("closed", 4, None, None)),
        ({"request_rate": math.inf, "max_concurrency": None}, ("closed", 40, None, None)),
        ({"request_rate": "inf", "max_concurrency": 64}, ("closed", 40, None, None)),
        ({"max_concurrency": None, "burstiness": 1.0}, ("poisson", None, 2, None)),
        ({"burstiness": 0.25}, ("poisson", 4, 2, 2)),  # a gamma's CV is 1 / sqrt(shape)
        ({"burstiness": math.inf}, ("fixed", 4, 2, None)),
        ({"request_rate": "inf", "ramp_up_strategy": "linear"}, (None, None, None, None)),
    ],
)
def test_the_load_of_each_result_that_vllm_appended(read, changes, load):
    assert list(map(load_of, read(VLLM, VLLM | changes))) == [("poisson", 4, 2, None), load]


def test_failed_requests_are_noted_and_have_no_part_in_the_lengths(read):
    totals = {"num_prompts": 3, "completed": 2, "total_input_tokens": 40, "total_output_tokens": 8}
    details = {"input_lens": [10, 99, 30], "output_lens": [3, 0, 5], "generated_texts": ["\0"]}
    some, none = read(VLLM | totals | details, VLLM | {"completed": 0})
    assert (some["input_tokens"], some["input_tokens_sd"], some["output_tokens_sd"]) == (20, 10, 1)
    assert some["note"] == "1 of 3 requests failed."
    assert "ttft_ms" not in none


def test_a_time_that_was_not_measured_is_left_out(read):
    [point] = read(VLLM | {"mean_tpot_ms": 0, "median_tpot_ms": 0, "median_itl_ms": 0})
    assert not {"tpot_ms", "tpot_stat"} & set(point)


def test_metadata_gives_the_set_up(read):
    metadata = {"tensor-parallel-size": "8", "max_num_seqs": "32", "sdk_version": "2.20", "x": "1"}
    added = read(VLLM | metadata)[0].items() - read(VLLM)[0].items()
    assert dict(added) == {"tp": 8, "max_batch": 32, "sdk_version": "2.20"}


LLMPERF = {
    "model": "llama", "mean_input_tokens": 550, "num_concurrent_requests": 5,
    "results_num_requests_started": 20, "results_number_errors": 2,
    "results_number_input_tokens_mean": 561.0, "results_number_input_tokens_stddev": 140.0,
    "results_number_output_tokens_mean": 150.0, "results_number_output_tokens_stddev": 9.0,
    "results_ttft_s_quantiles_p50": 0.5, "results_inter_token_latency_s_quantiles_p50": 0.025,
    "results_mean_output_throughput_token_per_s": 180.0,
}  # fmt: skip


def test_llmperf_counts_the_first_token_in_its_time_per_token(read):
    assert read(LLMPERF | {"timestamp": 1_720_000_000}) == [
        {
            "model": "llama", "load": "waves", "concurrency": 5, "requests": 20,
            "input_tokens": 561, "input_tokens_sd": 140,
            "output_tokens": 150, "output_tokens_sd": 9,
            "ttft_ms": 500, "ttft_stat": "p50", "tpot_ms": 25, "tpot_stat": "p50_e2e_per_token",
            "tokens_per_s": 180, "note": "2 of 20 requests failed.",
        }
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("timestamp", "load"), [(1_750_000_000, "closed"), (1_734_000_000, None), (None, None)]
)
def test_llmperf_has_kept_a_closed_loop_since_december_2024(read, timestamp, load):
    assert read(LLMPERF | {"timestamp": timestamp})[0].get("load") == load


def guidellm(release, strategy, duration_s=10.0):
    """A benchmark with a limit of 10 s."""
    totals = {"request_totals": {"successful": 30, "errored": 1, "incomplete": 4, "total": 35}}
    metrics = {
        "prompt_token_count": {"successful": {"mean": 256, "std_dev": 8}},
        "output_token_count": {"successful": {"mean": 100, "std_dev": 0, "total_sum": 3000}},
        "time_to_first_token_ms": {"successful": {"mean": 70, "median": 60}},
        "inter_token_latency_ms": {"successful": {"mean": 12, "median": 11}},
        "request_concurrency": {"total": {"max": 17}},
    }
    if release == "0.3":
        settings = {"args": {"strategy": strategy, "max_duration": 10}}
        settings |= {"worker": {"backend_model": "llama"}}
        return settings | totals | {"metrics": metrics, "duration": duration_s}
    limits = {
        "0.5": {"max_seconds": {"max_duration": 10}},
        "0.8": {"max_duration": {"args": {"seconds": 10}}},
    }
    config = {"strategy": strategy, "backend": {"model": "llama"}, "constraints": limits[release]}
    return {"config": config, "metrics": metrics | totals, "duration": duration_s}


@pytest.mark.parametrize("release", ["0.3", "0.5", "0.8"])
def test_guidellm_has_a_window_only_if_the_time_ran_out(read, release):
    runs = [guidellm(release, {"type_": "synchronous"}, duration_s) for duration_s in (10, 6)]
    timed, counted = read({"benchmarks": runs})
    assert timed == {
        "model": "llama", "load": "closed", "concurrency": 1, "window_s": 10,
        "input_tokens": 256, "input_tokens_sd": 8, "output_tokens": 100, "output_tokens_sd": 0,
        "ttft_ms": 60, "ttft_stat": "p50", "tpot_ms": 12, "tpot_stat": "mean_gap",
        "tokens_per_s": 300, "note": "1 of 35 requests failed.",
    }  # fmt: skip
    assert (counted.get("window_s"), counted["requests"], counted["tokens_per_s"]) == (
        None,
        35,
        500,
    )


@pytest.mark.parametrize(
    ("strategy", "load"),
    [
        ({"type_": "concurrent", "streams": 8}, ("closed", 8, None, None)),
        ({"type_": "throughput", "max_concurrency": None}, ("closed", 17, None, None)),
        ({"type_": "constant", "rate": 3, "max_concurrency": 9}, ("fixed", 9, 3, None)),
        ({"type_": "poisson", "rate": 3}, ("poisson", None, 3, None)),
        ({"type_": "trace"}, (None, None, None, None)),
    ],
)
def test_the_load_of_each_strategy_of_guidellm(read, strategy, load):
    assert load_of(read({"benchmarks": [guidellm("0.8", strategy)]})[0]) == load


def test_guidellm_0_1_gives_means_over_requests_and_over_all_gaps(read):
    keys = (
        "start_time",
        "end_time",
        "first_token_time",
        "prompt_token_count",
        "output_token_count",
    )
    results = [
        dict(zip(keys, (100, 101, 0.25, 10, 2), strict=True), decode_times={"data": [0.5]}),
        dict(zip(keys, (101, 103, 0.75, 30, 4), strict=True), decode_times={"data": [0.25] * 3}),
    ]
    run = {"mode": "asynchronous", "rate": 1.5, "results": results, "errors": []}
    run["concurrencies"] = [{"processing": count} for count in (1, 2, 1, 0)]
    args = {"model": "llama", "mode": "sweep", "max_duration": 120, "max_number": None}
    assert read({"benchmarks": [{"args": args, "benchmarks": [run]}]}) == [
        {
            "model": "llama", "load": "fixed", "concurrency": 2, "rate_per_s": 1.5, "window_s": 120,
            "input_tokens": 20, "input_tokens_sd": 10, "output_tokens": 3, "output_tokens_sd": 1,
            "ttft_ms": 500, "ttft_stat": "mean", "tpot_ms": 1250 / 4, "tpot_stat": "mean_gap",
            "tokens_per_s": 2,
        }
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ([{"latency": 3}], "known layout.*vllm.*guidellm.*LLMPerf"),
        ([[{"ttft_s": 0.2}]], r"known layout.*_summary\.json"),
        ([""], "the file is empty"),
        ([VLLM, '{"num_prompts": 4'], "line 2 is not valid JSON"),
        ([VLLM | {"completed": 0}], "no request that succeeded"),
        ([VLLM | {"total_output_tokens": None}], "total_output_tokens is missing"),
        ([VLLM | {"median_ttft_ms": -1}], "median_ttft_ms = -1 is not a number of 0 or more"),
        ([VLLM | {"max_model_len": "4k"}], "max_model_len = '4k' is not a number"),
        ([VLLM | {"tp": "2", "tensor_parallel_size": "8"}], "tp is given as 2.*as 8"),
    ],
)
def test_what_cannot_be_read_is_named(read, results, message):
    with pytest.raises(InputError, match=f"result.json: .*{message}"):
        read(*results)
