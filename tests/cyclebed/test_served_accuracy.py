"""Servers against published load tests, and against the results that users bring."""

import csv
import json
from pathlib import Path
from statistics import median

import pytest

import cyclebed
from cyclebed import InputError, published

MANUAL = Path(__file__).parents[2] / "docs" / "accuracy.md"
CONFIGS = published.FOLDER / "configs"
VLLM_RESULT = {
    "model_id": "mistral-7b", "num_prompts": 8, "request_rate": "inf", "max_concurrency": 1,
    "completed": 8, "total_input_tokens": 800, "total_output_tokens": 160,
    "output_throughput": 50.0, "median_ttft_ms": 60.0, "median_tpot_ms": 17.9,
}  # fmt: skip


def served(**keys):
    workload = {"kind": "llm", "arrivals": {"kind": "closed", "clients": 1, "count": 3}, **keys}
    machines = {"m": {"type": "trn2.48xlarge"}}
    return cyclebed.run({"machines": machines, "workloads": {"w": workload}}).summary


def saved(file, *ids):
    with (published.FOLDER / "serving.csv").open(encoding="utf-8") as source:
        header, *rows = csv.reader(source)
    with file.open("w", encoding="utf-8", newline="") as target:
        csv.writer(target).writerows([header, *(row for row in rows if row[0] in ids)])
    return file


def validated(folder, **cells):
    row = {"machine": "trn2.3xlarge", "model": "mistral-7b", "tp": 4, "max_batch": 2}
    row |= {"max_seq_len": 128, "load": "closed", "concurrency": 1, "input_tokens": 100}
    row |= {"output_tokens": 10, "tpot_ms": 10, **cells}
    (file := folder / "row.csv").write_text(f"{','.join(row)}\n{','.join(map(str, row.values()))}")
    return cyclebed.validate(file).summary


def speculation_gain():
    keys = {"model": CONFIGS / "gpt-oss-120b.json", "server": "vllm-neuron", "weight_dtype": "bf16"}
    keys |= {"tp": 16, "buckets": [512, 768], "input_tokens": 512, "output_tokens": 128}
    plain, drafted = (
        served(**keys, **more)["workloads"]["w"]["tpot_ms"]["p50"]
        for more in ({}, {"speculation": {"draft": "eagle3", "tokens": 1, "accepted": 1.68}})
    )
    return plain / drafted


def prefix_gain(tokens, shared):
    keys = {"model": "llama-3.3-70b", "tp": 64, "max_batch": 4, "sequence_parallel": True}
    keys |= {"buckets": [512, 1024, 2048, 4096, 8192], "input_tokens": tokens, "output_tokens": 1}
    plain, cached = (
        served(**keys, **more)["workloads"]["w"]["ttft_ms"]["p50"]
        for more in ({}, {"prefix_cache": True, "shared_prefix": shared})
    )
    return plain / cached


def test_speculation_gains_what_aws_measured():
    gain = speculation_gain()
    assert gain == pytest.approx(7 / 5.82, rel=0.2)
    assert f"| 1.20 | {gain:.2f} |" in MANUAL.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("tokens", "shared", "measured"),
    [(4000, 3680, 342.81 / 107.8), (1000, 250, 123.08 / 102.15), (2000, 500, 592.8 / 377.2)],
)
def test_the_manual_sets_the_prefix_caches_gain_beside_the_published(tokens, shared, measured):
    gain = prefix_gain(tokens, shared)
    assert f"| {measured:.2f} | {gain:.2f} |" in MANUAL.read_text(encoding="utf-8")


def test_a_doubtful_figure_is_left_out(tmp_path):
    rows = cyclebed.validate(saved(tmp_path / "rows.csv", "s050")).summary["rows"]
    assert [row["metric"] for row in rows] == ["tpot_ms", "tokens_per_s"]


def test_a_doubt_that_names_no_figure_is_mentioned(tmp_path):
    [warning] = validated(tmp_path, doubtful="throughput")["warnings"]
    assert "doubtful = 'throughput'" in warning


def test_answers_of_one_token_have_no_tpot(tmp_path):
    with pytest.raises(InputError, match=r"tpot_ms .* output_tokens"):
        validated(tmp_path, output_tokens=1)


def test_a_row_whose_longer_requests_are_rejected_says_so(tmp_path):
    [warning] = validated(tmp_path, input_tokens_sd=50, requests=40)["warnings"]
    assert "max_seq_len" in warning


def test_a_feature_may_be_a_list(tmp_path):
    padded, fitted = (
        validated(tmp_path, features=f"batch_buckets={sizes}")["rows"][0]["predicted"]
        for sizes in ("2", "1 2")
    )
    assert fitted < padded


def test_calibrated_on_one_user_a_server_is_right_under_load(tmp_path):
    cyclebed.calibrate(saved(tmp_path / "one.csv", "s076"), out=(mine := tmp_path / "mine.toml"))
    assert "servers.optimum." in mine.read_text()
    rows = cyclebed.validate(saved(tmp_path / "more.csv", "s077", "s078"), on=mine).summary["rows"]
    assert median(abs(row["error"]) for row in rows) < 0.1


def test_a_benchmarks_result_is_read_and_what_it_lacks_is_asked_for(tmp_path):
    (file := tmp_path / "result.json").write_text(json.dumps(VLLM_RESULT))
    summary = cyclebed.validate(file, on="trn2.3xlarge").summary
    assert [row["measured"] for row in summary["rows"]] == [60, 17.9, 50]
    assert "--set tp=N --set max_batch=N" in summary["warnings"][0]
    with pytest.raises(InputError, match="--set tp=N --set max_batch=N"):
        cyclebed.calibrate(file, on="trn2.3xlarge")
    study = cyclebed.calibrate(file, on="trn2.3xlarge", set={"tp": 4, "max_batch": 1})
    assert study.summary["after"]["median_error"] < 0.02
    with pytest.raises(InputError, match="no column 'tpp'"):
        cyclebed.validate(file, on="trn2.3xlarge", set={"tpp": 4})


@pytest.mark.parametrize(
    ("keys", "is_known", "words"),
    [
        ({}, True, "are of nxdi, and none under load"),
        ({"server": "ideal"}, False, "no real one"),
        (
            {"cores": "0-7", "prefill": {"on": "m", "cores": "8-15"}},
            False,
            "no measurement of disag",
        ),
    ],
)
def test_served_work_states_the_served_error(keys, is_known, words):
    lengths = {"input_tokens": 10, "output_tokens": 2}
    [stated] = served(model="mistral-7b", tp=8, **lengths, **keys)["accuracy"]
    assert (stated["family"], stated["median_error"] is not None) == ("served", is_known)
    assert words in stated["text"]
    assert "behind real servers" in stated["text"]
