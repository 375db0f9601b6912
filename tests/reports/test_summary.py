"""Real results have the keys that their TypedDicts declare, and no others."""

from typing import get_args, get_origin, get_type_hints, is_typeddict

import pytest

import cyclebed
from cyclebed.reports.summary import ProfileSummary, RunSummary, WorkloadSummary
from cyclebed.reports.views import VIEWS, view_of
from tests.programs.building import SUPPORTED
from tests.reports import kinds
from tests.reports.runs import TEN_MS, poisson
from tests.workloads.kinds import PROGRAM

PIPELINE = kinds.LLM | {
    "machines": {"fleet": {"type": "inf2.xlarge"}, "front": {"type": "inf2.xlarge"}},
    "workloads": {
        "first": {"kind": "inference", "on": "front", "model": TEN_MS, "arrivals": poisson(20)},
        "w": kinds.LLM["workloads"]["w"]
        | {"on": "fleet", "arrivals": {"kind": "after", "workload": "first"}}
        | {"slo": {"since": "first", "ttft_p99": "1 s"}},
    },
}
RUNS = {
    "inference": kinds.INFERENCE,
    "llm": kinds.LLM,
    "camera": kinds.CAMERA,
    "transcode": kinds.TRANSCODE,
    "kernel": "hbm-bank-layout",
    "script": "calls-in-flight",
    "program": {
        "duration": "1 s",
        "machines": {"m": {"type": "inf2.xlarge"}},
        "workloads": {"w": PROGRAM},
    },
}


def differences(value, declared, also=()):
    """The keys of a value, and of the tables in it, that are undeclared or missing."""
    if get_origin(declared) is dict:
        return {key for each in value.values() for key in differences(each, get_args(declared)[1])}
    if either := [each for each in get_args(declared) if is_typeddict(each)]:
        return min((differences(value, each) for each in either), key=len)
    if not is_typeddict(declared):
        return set()
    if declared is WorkloadSummary:
        declared = get_type_hints(type(view_of(value))).get("summary", declared)
    hints = get_type_hints(declared)
    found = (value.keys() - hints.keys() - set(also)) | (declared.__required_keys__ - value.keys())
    for key in value.keys() & hints.keys():
        times = [name for name in hints if key == "end_to_end" and name.endswith("_ms")]
        found |= differences(value[key], hints[key], times)
    return found


@pytest.mark.parametrize("replications", [1, 2])
@pytest.mark.parametrize(
    "kind", [pytest.param(x, marks=[SUPPORTED] if x == "program" else []) for x in RUNS]
)
def test_a_run_of_each_kind(kind, replications):
    brief = {"duration": "0.1 s", "warmup": "0 s"} if kind == "kernel" else {}
    summary = cyclebed.run(RUNS[kind], set={"replications": replications} | brief).summary
    assert type(summary) is dict
    assert {each["kind"] for each in summary["workloads"].values()} == {kind}
    assert differences(summary, RunSummary) == set()


def test_every_built_in_view_is_covered():
    assert {kind for kind, view in VIEWS.items() if view.__module__.startswith("cyclebed.")} == {
        *RUNS
    }


@pytest.mark.parametrize(("scenario", "explain"), [(PIPELINE, True), ("tvm-barrier", False)])
def test_the_optional_parts_of_a_run(scenario, explain):
    assert differences(cyclebed.run(scenario, explain=explain).summary, RunSummary) == set()


@pytest.mark.parametrize(
    ("model", "machine"),
    [
        ("resnet18", "inf2.xlarge"),
        ("resnet18", "axis-q1656"),
        ("squash.py:squash", "teaching"),
        ("gpt2", "inf2.xlarge"),
        ("llama-3.1-70b", "inf2.xlarge"),  # which does not fit
    ],
)
def test_a_profile(model, machine):
    assert differences(cyclebed.profile(model, on=machine).summary, ProfileSummary) == set()


def test_a_key_too_many_or_too_few_is_noticed():
    summary = cyclebed.run(kinds.CAMERA).summary
    summary["workloads"]["w"]["speed"] = summary["workloads"]["w"].pop("fps")
    del summary["cost"]["per_month"]
    assert differences(summary, RunSummary) == {"speed", "fps", "per_month"}
