"""Traffic as it is exported, from the file to the terminal. Right values are worked by hand."""

import json
import shutil
from pathlib import Path

import pytest

import cyclebed
from cyclebed import InputError
from cyclebed.reports.folder import claimed

CASES = Path(__file__).with_name("cases") / "traffic"
PROFILES = CASES / "profiles"


def run(case, **keys):
    keys = {f"workloads.w.arrivals.{key}": value for key, value in keys.items()}
    return cyclebed.run(CASES / case / "s.toml", set=keys)


def plan(file, **keys):
    keys = {f"workloads.w.arrivals.{key}": x for key, x in (keys | {"file": file}).items()}
    return cyclebed.plan(PROFILES / "profile.toml", set=keys).summary


@pytest.mark.parametrize("case", ["count-as-rate", "cloudwatch-json", "prometheus-json"])
def test_three_minutes_of_600_requests(case):
    workload = run(case).summary["workloads"]["w"]
    assert workload["offered"] == pytest.approx(600, abs=3 * 600**0.5)
    figures = [workload["traffic"][key] for key in ("span_s", "mean_per_s", "peak_per_s")]
    assert figures == pytest.approx([180, 600 / 180, 5])


def test_an_access_log_has_a_request_a_line():
    arrivals_s = run("access-log").requests.arrival_s
    assert arrivals_s.tolist() == pytest.approx([1.137 * n for n in range(6)])


@pytest.mark.parametrize(
    ("case", "keys", "tokens"),
    [("lengths-only", {"rate": "0.5/s"}, [1225, 137]), ("other-headers", {}, [406, 80])],
)
def test_lengths_are_those_of_the_file(case, keys, tokens):
    assert run(case, **keys).requests[["input_tokens", "output_tokens"]].sum().tolist() == tokens


def test_lengths_without_times_ask_for_a_rate_and_for_no_column():
    with pytest.raises(InputError, match=r"_tokens'\. Without times, give a rate") as refusal:
        run("lengths-only")
    assert "columns =" not in str(refusal.value)


def test_rows_come_at_the_rate_as_a_poisson_process(tmp_path):
    (file := tmp_path / "t.csv").write_text("seq_len\n" + "8\n" * 5000)
    gaps_s = run("access-log", file=file, rate="50/s").requests.arrival_s.diff()
    assert (gaps_s.mean(), gaps_s.std()) == pytest.approx((0.02, 0.02), rel=0.06)


def test_size_gives_its_rate_to_a_file_without_times(tmp_path):
    (file := tmp_path / "t.csv").write_text("seq_len\n" + "16\n" * 50)
    study = cyclebed.size(
        "distilbert-base-uncased", slo={"p99": "1 s"}, trace=file, rate="5/s", on="inf2.xlarge"
    )
    assert "Read t.csv: 50 rows over 10 s" in study.summary["notes"][0]


def test_a_unit_that_rests_on_names_is_said(cli):
    ran = cli("run", str(CASES / "seconds-as-ms" / "s.toml"), "--no-page")
    assert "only the names of its columns say that its times are seconds" in ran.err
    line = "Read t.jsonl: 8 rows over 1 min, as requests (times: seconds), "
    assert f"{line}mean 0.117/s, peak 1/s over 1 s.\n" in ran.out


@pytest.mark.parametrize(
    ("file", "keys", "machines"),
    [
        ("profile-count-header.csv", {}, 1),
        ("profile-wrapped-header.csv", {}, 1),
        ("profile-path-header.csv", {}, 3),
        ("profile-gap.csv", {"values": "count"}, 3),
        *((f"refused-{x}.csv", {}, 1) for x in ("cloudwatch", "ctime", "hh-mm", "rising-rate")),
    ],
)
def test_plans_for_profiles(file, keys, machines):
    summary = plan(file, **keys)
    assert summary["best"]["machines"]["fleet"]["count"] == machines
    assert f"w: Read {file}: " in summary["notes"][0]
    assert "dropped" not in summary["notes"][0]


@pytest.mark.parametrize(
    ("file", "keys", "message"),
    [
        ("profile-rate-as-count.csv", {"values": "count"}, "`values` is 'count', but 'req/s'"),
        ("profile-count-header.csv", {"values": "rate"}, "`values` is 'rate', but 'RequestCount'"),
        ("refused-pst.csv", {}, "is in PST"),
    ],
)
def test_profiles_that_are_refused(file, keys, message):
    with pytest.raises(InputError, match=message):
        plan(file, **keys)


def test_a_header_may_be_wrapped():
    assert len(cyclebed.validate(PROFILES / "refused-wrapped-measurements.csv").table) == 1


@pytest.fixture
def folders(tmp_path):
    shutil.copytree(CASES / "folders", tmp_path, dirs_exist_ok=True)
    return tmp_path


def test_runs_that_end_together_get_a_folder_each(folders):
    with claimed(None, folders, "a") as first, claimed(None, folders, "a") as second:
        assert first != second
    assert not first.exists()  # as nothing was written to it


def test_a_run_does_not_replace_its_input(cli, folders):
    assert cli("run", "tiny.toml", "--out", "o", "--no-page").status == 0
    before = (folders / "o/requests.csv").read_bytes()
    for command in (["run"], ["plan", "--set", "slo.p99=1s"], ["sweep", "--vary", "seed=1"]):
        ran = cli(*command, "replay-own-requests.toml", "--out", "o")
        assert "requests.csv is an input of this run" in ran.err
    assert (folders / "o/requests.csv").read_bytes() == before


@pytest.mark.parametrize("name", ["requests.csv", "result.json"])
def test_an_edited_result_is_not_replaced(cli, folders, name):
    for _ in range(2):
        assert cli("run", "tiny.toml", "--out", "o", "--no-page").status == 0
    file = folders / "o" / name
    file.write_text(edited := file.read_text() + "\n")
    assert f"{name} has been edited" in cli("run", "tiny.toml", "--out", "o").err
    assert file.read_text() == edited


@pytest.mark.parametrize(
    "moves",
    [
        {"a": "b"},
        {"a/runs/o": "b/runs/o", "a/load.csv": "b/runs/o/load.csv"},
    ],
    ids=["with its inputs", "with its inputs inside"],
)
def test_a_result_that_is_moved_runs_again(tmp_path, moves):
    shutil.copytree(CASES / "count-as-rate", tmp_path / "a")
    first = cyclebed.run(tmp_path / "a/s.toml")
    first.save(tmp_path / "a/runs/o", page=False)
    assert str(tmp_path) not in (tmp_path / "a/runs/o/result.json").read_text()
    for source, target in moves.items():
        (tmp_path / target).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / source).rename(tmp_path / target)
    again = cyclebed.run(tmp_path / "b/runs/o/result.json")
    assert json.dumps(again.summary["workloads"]) == json.dumps(first.summary["workloads"])


def test_a_batch_that_would_take_hours_to_map_is_refused():
    with pytest.raises(InputError, match=r"smaller batch.*CYCLEBED_MAX_ACTIVATIONS"):
        cyclebed.profile("resnet50", on="inf2.xlarge", batch=100_000)


def test_a_gated_model_is_not_called_misspelt(monkeypatch):
    def refuse(*_):
        raise type("GatedRepoError", (OSError,), {})("401")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    with pytest.raises(InputError, match=r"gated.*HF_TOKEN.*built-in llama-3\.1-8b"):
        cyclebed.profile("meta-llama/Llama-3.1-8B-Instruct", on="inf2.xlarge")
