"""A call that takes one event comes out as the call that takes every step."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import cyclebed
from cyclebed import scenario as scenarios
from cyclebed.reports.metrics.recording import Recording
from cyclebed.sim import recorder
from cyclebed.sim.units import SECOND
from cyclebed.studies.run import started
from cyclebed.workloads.backends import neuron
from tests.workloads.queues import closed, metrics, poisson, scenario

BERT = {"model": "distilbert-base-uncased", "seq_len": 128}  # large outputs
CNN = {"model": "resnet18"}  # large inputs
PADDED = BERT | {"seq_len": {"values": [32, 128]}}
BRIEF = {"duration": "60 ms", "warmup": "7 ms"}
BUSY = {"arrivals": poisson(3000)}
RAMP = {"kind": "profile", "points": [[0, "1000/s"], ["30 ms", "9000/s"]]}
AUTOSCALE = {"max": 3, "interval": "6 ms", "startup": "5 ms", "cooldown": "3 ms"}
ROUNDING_PS = 1000  # a shared link rounds each end to a picosecond, and a busy worker adds them up


def simulate(table, *, tracing=True):
    """The result, the recording and the number of events."""
    with started(scenarios.load(table)) as run:
        run.simulation.recorder.tracing = tracing
        run.advance()
    events = run.simulation.clock.after(0, print)
    return run.result(), Recording.of(run.simulation.recorder), events


def step_by_step(table):
    with mock.patch.object(neuron, "time_alone", return_value=None):
        return simulate(table)


def check_equal(table):
    """Returns the events that it took, as a share of those of every step."""
    (fast, seen, events), (full, expected, all_events) = simulate(table), step_by_step(table)
    ours, theirs = fast.requests, full.requests
    assert list(ours.status) == list(theirs.status)
    ended = ours.status != "in_flight"
    pd.testing.assert_frame_equal(ours[ended], theirs[ended], rtol=0, atol=ROUNDING_PS / 1e9)
    for name, w in full.summary["workloads"].items():
        for key in ("latency_ms", "breakdown_ms", "throughput_per_s", "mean_batch"):
            assert fast.summary["workloads"][name][key] == pytest.approx(w[key])
    for key in ("machines", "assumptions", "warnings"):
        assert fast.summary[key] == full.summary[key]
    assert seen.memories == expected.memories
    assert seen.resources.keys() == expected.resources.keys()
    window_ps = expected.now_ps - expected.warmup_ps
    for name, entry in expected.resources.items():
        # Where the measured time cuts a copy that has company, its bytes are spread evenly.
        cut = 50e-6 * SECOND / window_ps if "pcie" in name or "hbm" in name else 0
        assert seen.resources[name] == pytest.approx(entry, abs=2e-6 + cut), name
    for ours, theirs in ((seen.spans, expected.spans), (seen.instructions, expected.instructions)):
        ours, theirs = sorted(ours), sorted(theirs)
        assert [x[:2] for x in ours] == [x[:2] for x in theirs]
        np.testing.assert_allclose([x[2:] for x in ours], [x[2:] for x in theirs], 0, ROUNDING_PS)
    return events / all_events


@settings(max_examples=40, phases=[Phase.generate])  # shrinking whole runs takes minutes
@given(
    model=st.sampled_from([BERT, CNN, PADDED]),
    machines=st.fixed_dictionaries(
        {"type": st.sampled_from(["inf2.xlarge", "inf2.24xlarge"]), "count": st.integers(1, 2)},
        optional={
            "autoscale": st.just(AUTOSCALE),
            "set": st.sampled_from([{"pcie.bandwidth": "8 GB/s"}, {"cpu.cores": 2}]),
        },
    ),
    keys=st.fixed_dictionaries(
        {"arrivals": st.builds(poisson, st.integers(500, 12_000)) | st.just(RAMP)},
        optional={
            "batch": st.just(2),
            "max_wait": st.just("1 ms"),
            "cores": st.sampled_from(["0", "0-1"]),
            "routing": st.sampled_from(["least-loaded", "random"]),
            "queue_limit": st.integers(0, 5),
            "timeout": st.just("2 ms"),
        },
    ),
    top=st.fixed_dictionaries({"seed": st.integers(0, 99), "cold_start": st.booleans()}),
)
def test_latencies_utilizations_and_the_timeline_are_those_of_every_step(
    model, machines, keys, top
):
    check_equal(scenario(BRIEF | top, machines, **model, **keys))


@pytest.mark.parametrize("model", [BERT, CNN, PADDED])
@pytest.mark.parametrize("tracing", [True, False])
def test_a_whole_run_uses_the_same_bytes_and_time_in_under_half_the_events(model, tracing):
    def totals(table):
        with started(scenarios.load(table)) as run:
            run.simulation.recorder.tracing = tracing
            run.advance()
        run.simulation.recorder.settle()
        return {name: meter.total() for name, meter in run.simulation.recorder.meters.items()}

    table = scenario(**model, arrivals=poisson(2500, 300))
    fast = totals(table)
    with mock.patch.object(neuron, "time_alone", return_value=None):
        assert fast == pytest.approx(totals(table), rel=1e-9)
    assert check_equal(table) < 0.5


def test_logical_cores_take_one_event_where_a_what_if_gives_their_stacks_room():
    machines = {"type": "trn2.3xlarge", "set": {"hbm.bandwidth": "8000 GB/s"}}
    assert check_equal(scenario(BRIEF, machines, **CNN, **BUSY, cores="0-1")) < 0.5


def test_neighbours_in_step_halve_the_link_for_every_copy():
    def breakdown(cores):  # both start as they have loaded, with a backlog
        top, arrivals = {"cold_start": True}, poisson(100_000, 20)
        assert check_equal(scenario(top, **CNN, cores=cores, arrivals=arrivals)) < 0.6
        return metrics(top, **CNN, cores=cores, arrivals=arrivals)["breakdown_ms"]

    alone, paired = breakdown("0"), breakdown("0-1")
    assert paired["copy_in"] - alone["copy_in"] == pytest.approx(224 * 224 * 3 * 4 / 16e9 * 1000)


def test_a_run_is_the_same_with_a_timeline_that_is_full_or_none(monkeypatch):
    table = scenario(BRIEF, **BERT, **BUSY)
    traced, untraced = simulate(table), simulate(table, tracing=False)
    monkeypatch.setattr(recorder, "MAX_SPANS", 100)
    for result, _, events in (untraced, simulate(table)):
        assert events == traced[2]
        for key in ("workloads", "resources"):
            assert result.summary[key] == traced[0].summary[key]


def test_reading_the_meters_during_a_call_does_not_count_it_twice():
    table = scenario(BRIEF, **BERT, arrivals=poisson(9000))
    with started(scenarios.load(table)) as run:
        run.advance(SECOND // 50)
        run.result()
        run.advance()
    assert run.result().summary["resources"] == cyclebed.run(table).summary["resources"]


def fault(kind, **keys):
    return {"faults": [{"at": "20.1 ms", "target": "m/0/chip0/core1", "kind": kind, **keys}]}


@pytest.mark.parametrize(
    ("top", "machines", "keys"),
    [
        ({}, {}, {"workers_per_core": 2}),
        ({}, {}, {"arrivals": closed(3)}),
        ({}, {}, {"arrivals": {"kind": "fixed", "rate": "3000/s"}}),
        ({}, {}, {"arrivals": poisson(3000) | {"max_in_flight": 3}}),
        ({}, {}, {"arrivals": RAMP | {"values": "concurrent", "points": [[0, 3], ["9 ms", 1]]}}),
        ({"detail": "tile"}, {}, {}),
        ({}, {"type": "trn2.3xlarge"}, {"cores": "0-1"}),
        ({}, {"set": {"hbm.bandwidth": "200 GB/s"}}, {}),
        ({}, {"set": {"pcie.bandwidth": "1 GB/s"}}, {}),
        ({}, {"set": {"cpu.cores": 1}}, {}),
        ({}, {"set": {"chip.cores": 4, "hbm.bandwidth": "3000 GB/s"}}, {}),
        ({}, {"set": {"runtime.exec_timeout": "100 us"}}, {}),
        (fault("down", duration="1 ms"), {"count": 2}, {}),
        (fault("slow", factor=2), {}, {}),
    ],
)
def test_every_step_is_taken_where_one_event_could_be_wrong(top, machines, keys):
    table = scenario({"duration": "25 ms"} | top, machines, **CNN | BUSY | keys)
    assert check_equal(table) == 1


def test_every_step_is_taken_on_a_machine_that_workloads_share():
    table = scenario(BRIEF, **CNN, **BUSY, cores="0")
    table["workloads"]["other"] = table["workloads"]["w"] | {"cores": "1"}
    assert check_equal(table) == 1


def test_a_call_that_times_out_is_logged_once(caplog):
    metrics(None, {"set": {"runtime.exec_timeout": "100 us"}}, **CNN, arrivals=poisson(9, 1))
    assert caplog.text.count("NRT_TIMEOUT") == 1
