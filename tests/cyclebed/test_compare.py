"""`compare`: what differs, and whether it is more than chance."""

import json
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import cyclebed
from cyclebed.reports.analysis.estimates import Estimate
from cyclebed.reports.analysis.significance import judge
from cyclebed.reports.metrics import confidence


def queue(seed=0, rate="600/s", duration="2 s", name="w"):
    """M/M/2, which serves 2,000 a second."""
    workload = {
        "kind": "inference",
        "model": {"service_time": "1 ms", "distribution": "exponential"},
        "arrivals": {"kind": "poisson", "rate": rate},
    }
    machines = {"m": {"type": "inf2.xlarge"}}
    return cyclebed.run(
        {"seed": seed, "duration": duration, "machines": machines, "workloads": {name: workload}}
    )


def last_rows(study):
    return {row["metric"]: row for row in study.summary["rows"]}


def of_replications(values):
    mean, half = sum(values) / len(values), confidence.half_width(values)
    return Estimate(mean, max(mean - half, 0), mean + half, "", len(values))


def test_intervals_that_overlap_can_differ():
    first = Estimate(10, 9, 11, "")
    assert judge(first, Estimate(11.6, 10.6, 12.6, "")).verdict == "higher"  # over 1 x root 2
    assert judge(first, Estimate(11.2, 10.2, 12.2, "")).verdict == "within noise"


samples = st.lists(st.integers(1, 60), min_size=2, max_size=6, unique=True)


@settings(max_examples=60, deadline=None)
@given(samples, samples)
def test_replications_are_judged_as_welch_would_in_either_order(a, b):
    differ = stats.ttest_ind(a, b, equal_var=False).pvalue < 0.05
    for pair in ((a, b), (b, a)):
        assert (judge(*map(of_replications, pair)).verdict in ("higher", "lower")) == differ


def test_one_scenario_differs_from_itself_about_one_time_in_twenty():
    pairs = combinations([queue(seed) for seed in range(32)], 2)
    verdicts = [last_rows(cyclebed.compare(*pair))["latency_mean_ms"]["verdict"] for pair in pairs]
    assert 0.01 < 1 - verdicts.count("within noise") / len(verdicts) < 0.1


def test_saved_runs_side_by_side(cli, tmp_path):
    for folder, result in (("light", queue()), ("heavy", queue(1, "1500/s", name="<b>"))):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "result.json").write_text(result.to_json())
    done = cli("compare", "light", "heavy/result.json", "--json", "--out", "both")
    summary = json.loads(done.out)
    assert summary["differences"]["seed"] == [0, 1]
    rows = {row["metric"]: row for row in summary["rows"] if row["run"] == "heavy"}
    assert rows["latency_mean_ms"]["verdict"] == "higher"  # 2.3 ms against 1.1 ms, by Erlang C
    assert rows["cost_per_hour"]["verdict"] == "same"
    assert rows["throughput_per_s"]["verdict"] == "higher"
    assert rows["completed"]["reason"] == "no interval"
    assert "w / &lt;b&gt;" in (tmp_path / "both" / "report.html").read_text()
    assert "heavy differs beyond the noise" in cli("compare", "light", "heavy").out

    (tmp_path / "new.json").write_text('{"generator": "cyclebed 9", "format": 9}')
    for arguments, message in (
        (["light"], "at least two"),
        (["light", "heavi"], "Did you mean 'heavy'"),
        (["light", "both"], "Only runs and profiles"),
        (["light", "both/table.csv"], "not a result"),
        (["light", "new.json"], "upgrade"),
        (["light", "heavy", "--out", "light"], "would replace"),
    ):
        done = cli("compare", *arguments)
        assert (done.status, message in done.err) == (2, True), done.err


@pytest.mark.parametrize(
    ("other", "reason"),
    [({"rate": "3000/s"}, "overloaded"), ({"duration": "0.2 s"}, "too few samples")],
)
def test_what_has_no_sound_interval_is_not_judged(other, reason):
    row = last_rows(cyclebed.compare(queue(), queue(**other)))["latency_p99_ms"]
    assert (row["verdict"], row["reason"]) == ("cannot judge", reason)


def test_profiles_have_no_noise():
    one, two = (cyclebed.profile("resnet18", on="inf2.xlarge", batch=n) for n in (1, 2))
    rows = last_rows(cyclebed.compare(one, two))
    assert rows["macs"]["difference_share"] == 1
    assert (rows["latency_ms"]["verdict"], rows["params"]["verdict"]) == ("higher", "same")
    with pytest.raises(cyclebed.InputError, match="profiles with profiles"):
        cyclebed.compare(one, queue())
