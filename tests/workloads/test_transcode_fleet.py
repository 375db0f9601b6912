"""Streams that wait, retry, meet faults and follow an autoscaler, against queueing theory."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cyclebed
from cyclebed import InputError
from cyclebed import scenario as scenarios
from cyclebed.runtimes.xrm.daemon import Daemon
from cyclebed.studies.simulator import started

ERROR = "ERT_CMD_STATE_ERROR"
SPLIT = {"input": "2160p60", "outputs": ["2160p60", "1440p60", "1080p60", "720p30"]}


def scenario(top=None, machine=None, **workload):
    """A machine has two devices. Each holds four streams of 1080p60, or one of 2160p60."""
    usual = {"kind": "transcode", "input": "1080p60", "session": "1 min"}
    return {
        "machines": {"m": {"type": "vt1.3xlarge", **(machine or {})}},
        "workloads": {"w": usual | workload},
        **(top or {}),
    }


def run(*args, **workload):
    return cyclebed.run(scenario(*args, **workload))


def metrics(*args, **workload):
    return run(*args, **workload).summary["workloads"]["w"]


def burst(count, rate="97/s"):
    return {"kind": "fixed", "rate": rate, "count": count}


def fault(target, at="10 s", kind="down", **more):
    return {"faults": [{"target": target, "at": at, "kind": kind, **more}]}


def two_servers(load, count=2000, seed=1, **workload):
    """M/M/2, in which a session takes a minute."""
    arrivals = {"kind": "poisson", "rate": f"{load}/min", "count": count}
    options = {"input": "2160p60", "session": {"mean": "1 min"}, "arrivals": arrivals}
    return metrics({"seed": seed}, **options | workload)


def test_the_wait_for_room_is_that_of_erlang_c():
    w = two_servers(1, wait=True)  # a third of the streams wait, for a minute on average
    assert w["wait_ms"]["mean"] == pytest.approx(20_000, rel=0.2)
    assert not w["overloaded"]


def test_a_queue_limit_loses_what_the_finite_queue_does():
    w = two_servers(2, wait=True, queue_limit=2)  # the five states are as 1:2:2:2:2
    assert w["rejected_share"] == pytest.approx(2 / 9, abs=0.03)
    assert w["reasons"] == {"queue full": w["rejected"]}
    assert sum(w["rejected_by_limit"].values()) == w["rejected"]


def test_a_timeout_loses_what_barrers_formula_gives():
    w = two_servers(2, wait=True, timeout="1 min")  # at full load: 2 / (1 + 2 + 2 + 2 * 2)
    assert w["failed"] / w["offered"] == pytest.approx(2 / 9, abs=0.03)
    assert w["reasons"] == {"timeout": w["timeouts"]}
    assert w["wait_ms"]["max"] == pytest.approx(60_000, abs=1)


def test_the_interval_of_the_rejected_share_covers_erlang_b():
    intervals = [two_servers(2, 200, seed)["rejected_share_ci"] for seed in range(20)]
    assert sum(low < 0.4 < high for low, high in intervals) >= 18
    assert all(high - low < 0.25 for low, high in intervals)
    assert metrics(arrivals=burst(9))["rejected_share_ci"] is None


def test_a_rejected_stream_tries_again_after_its_backoff():
    w = metrics(arrivals=burst(9), retries=1, backoff="200 s")
    assert (w["completed"], w["retries"]) == (9, 1)
    assert 100_000 <= w["wait_ms"]["max"] <= 300_001


@pytest.mark.parametrize("detail", ["tile", "request"])
def test_a_device_that_goes_down_ends_its_streams_and_their_frames(detail):
    top = {"duration": "4 s", "detail": detail} | fault("m/0/device0", "2 s")
    summary = run(top, arrivals=burst(6, "1000/s")).summary
    w, decoder = summary["workloads"]["w"], summary["resources"]["m/0/device0/decoder_1"]
    assert (w["reasons"], w["in_flight"], w["late_frames"]) == ({ERROR: 4}, 2, 0)
    assert w["frames"] == pytest.approx(60 * (4 * 2 + 2 * 4), rel=0.03)
    assert [decoder["utilization"], decoder["reserved"]] == pytest.approx([0.5, 0.5], abs=0.02)


def test_a_stream_reconnects_elsewhere_for_the_rest_of_its_session():
    result = run(fault("m/0"), {"count": 2}, arrivals=burst(1), retries=1, backoff="2 s")
    w = result.summary["workloads"]["w"]
    assert (w["completed"], w["interruptions"], result.requests.machine[0]) == (1, 1, "m/1")
    assert w["latency_ms"]["max"] == pytest.approx(60_000, abs=1)
    assert 1 <= w["off_air_s"] <= 3.001
    assert w["frames"] == pytest.approx(60 * (60 - w["off_air_s"]), abs=5)


def test_a_machine_is_back_after_its_fault_and_its_reconfiguration():
    w = metrics(fault("m/0", duration="5 s"), arrivals=burst(1), retries=1, wait=True)
    assert (w["completed"], w["off_air_s"]) == (1, pytest.approx(5 + 8, abs=0.001))


def test_a_restart_of_xrm_turns_new_streams_away_and_spares_those_that_run():
    top = fault("m/0", "2.5 s", "xrm-restart", duration="3 s")
    w = metrics(top, arrivals=burst(12, "1/s"))
    assert w["reasons"] == {"XRM_ERROR_CONNECT_FAIL": 3, "decoder load": 1}
    assert (w["completed"], w["interruptions"]) == (8, 0)


def test_the_loss_of_streams_that_are_not_counted_is_warned_of():
    top = {"duration": "30 s", "warmup": "5 s"} | fault("m/0")
    summary = run(top, arrivals=burst(3)).summary
    assert summary["workloads"]["w"]["interruptions"] == 3
    assert "not as failed" in summary["warnings"][0]


@pytest.mark.parametrize(
    ("ladder", "streams", "factor", "are_late"),
    [({}, 2, 1.5, False), ({}, 3, 2, True), (SPLIT, 1, 1.5, True)],
)
def test_a_slow_device_delays_frames_in_bulk_as_one_by_one(ladder, streams, factor, are_late):
    top = {"duration": "12 s"} | fault("m/0/device0", "1 s", "slow", factor=factor, duration="2 s")
    single, bulk = (
        run(top | {"detail": detail}, arrivals=burst(streams), **ladder).summary
        for detail in ("tile", "request")
    )
    expected, found = single["workloads"]["w"], bulk["workloads"]["w"]
    assert bool(found["late_frames"]) == are_late
    for key in ("frames", "late_frames", "frame_latency_ms"):
        assert found[key] == pytest.approx(expected[key], rel=0.03)
    busy = bulk["resources"]["m/0/device0/decoder_1"]["utilization"]
    assert busy == pytest.approx(single["resources"]["m/0/device0/decoder_1"]["utilization"], 0.02)


def test_a_backlog_of_frames_is_the_work_that_a_slow_device_left_undone():
    top = {"duration": "30 s"} | fault("m/0", kind="slow", factor=2, duration="6 s")
    w = metrics(top, arrivals=burst(3))
    # At 150% load, the frame that is decoded as the fault ends came 4 s after it began.
    assert w["frame_latency_ms"]["max"] == pytest.approx(2000, rel=0.03)


@pytest.mark.parametrize(
    ("top", "workload"),
    [
        (fault("m/0", "70 s"), {"arrivals": burst(2, "0.01/s")}),
        ({"duration": "1 h"} | fault("m/0", "50 min"), {"arrivals": burst(2, "1.01/h")}),
        ({}, {"arrivals": burst(200, "12/min")}),
        (
            {"duration": "30 min"},
            {
                "input": None,
                "mix": [{"input": "1080p60", "weight": 50}, {"input": "2160p60"}],
                "placement": "least-used",
                "arrivals": burst(1000, "6/min"),
            },
        ),
    ],
    ids=["for ever", "until the end", "until arrivals stop", "starved"],
)
def test_streams_that_wait_without_end_miss_any_slo(top, workload):
    w = metrics(top, wait=True, slo={"frame_p99": "1 s"}, **workload)
    assert w["slo"]["frame_p99"]["met"]
    assert (w["overloaded"], w["slo_met"]) == (True, False)


def test_an_autoscaler_follows_littles_law_and_cuts_no_stream_off():
    points = [["0 s", 40], ["10 min", 4], ["20 min", 4]]
    autoscale = {"max": 12, "startup": "10 s", "cooldown": "1 min", "target": "50%"}
    arrivals = {"kind": "profile", "values": "concurrent", "points": points}
    result = run({"duration": "20 min"}, {"autoscale": autoscale}, wait=True, arrivals=arrivals)
    w, machines = result.summary["workloads"]["w"], result.summary["machines"]["m"]
    assert w["streams_running"]["mean"] == pytest.approx(22, rel=0.12)
    assert (w["failed"], w["overloaded"]) == (0, False)
    assert machines["peak_count"] >= 40 / 4
    assert 22 / 4 < machines["mean_count"] < 9
    assert set(result.requests.query("start_s < 30").machine) == {"m/0"}
    assert result.requests.query("arrival_s > 900").machine.nunique() <= 2


@pytest.mark.parametrize(
    ("values", "level"), [("rate", "20/min"), ("count", 200), ("concurrent", 20)]
)
def test_a_profile_starts_steady_at_its_first_level(values, level):
    arrivals = {"kind": "profile", "values": values, "points": [["0 s", level], ["10 min", 0]]}
    top = {"duration": "1 ms", "replications": 6}
    w = metrics(top, input="540p30", steady_start=True, arrivals=arrivals)
    assert w["streams_running"]["mean"] == pytest.approx(20, abs=4)  # Little's law


def test_a_trace_gives_each_stream_its_session(tmp_path):
    (file := tmp_path / "t.csv").write_text("time_s,session_s\n0,5\n1,70.5\n3,2\n")
    arrivals = {"kind": "trace", "file": file}
    for session, lengths_s in ((None, [5, 70.5, 2]), ("9 s", [9] * 3)):
        rows = run(session=session, arrivals=arrivals).requests
        assert list(rows.end_s - rows.start_s) == pytest.approx(lengths_s)
    file.write_text("time_s\n0\n1.5\n")
    with pytest.raises(InputError, match=r"workloads\.w.*no column of session lengths"):
        run(session=None, arrivals=arrivals)


def test_streams_can_follow_bursts_of_others():
    both = scenario(input="540p30", arrivals={"kind": "bursty", "rate": "1/min", "count": 10})
    after = {"kind": "after", "workload": "w", "fan_out": 2}
    both["workloads"]["next"] = both["workloads"]["w"] | {"arrivals": after}
    assert cyclebed.run(both).summary["workloads"]["next"]["completed"] == 20


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"queue_limit": 0}, "queue_limit = 0 bounds the wait.*wait = true"),
        ({"timeout": "1 s"}, "timeout = '1 s' bounds the wait"),
        ({"routing": "least-loaded"}, "Streams take a placement"),
        ({"slo": {"since": "w"}}, "slo.since = 'w' cannot be used"),
        ({"session": None}, "session is missing"),
    ],
)
def test_keys_that_would_have_no_effect_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        run(arrivals=burst(1), **changes)


TIMES = st.sampled_from(["0.1 ms", "0.5 s", "1 s", "2.0001 s", "3 s"])
KINDS = [{"kind": "down", "target": each} for each in ("m", "m/0", "m/0/device1", "m/1/device0")]
KINDS += [{"kind": "slow", "target": "m/0", "factor": 2}, {"kind": "xrm-restart", "target": "m/0"}]
FAULTS = st.builds(dict, st.sampled_from(KINDS), at=TIMES, duration=TIMES)


@settings(max_examples=20)
@given(
    faults=st.lists(FAULTS, max_size=4),
    detail=st.sampled_from(["tile", "request"]),
    waiting=st.sampled_from(
        [{}, {"wait": True}, {"wait": True, "timeout": "1 s", "queue_limit": 3}]
    ),
    retries=st.integers(0, 2),
    autoscale=st.sampled_from(
        [None, {"max": 3, "interval": "1 s", "startup": "1 s", "cooldown": 0}]
    ),
)
def test_whatever_the_faults_every_stream_ends_and_nothing_leaks(
    faults, detail, waiting, retries, autoscale
):
    machine = {"count": 2, "autoscale": autoscale, "set": {"device.reconfiguration": "0.7 s"}}
    options = {"input": None, "mix": [SPLIT, {"input": "1080p30"}], "session": {"mean": "1 s"}}
    options |= {"arrivals": burst(16, "4/s"), "retries": retries, **waiting}
    with started(
        scenarios.load(scenario({"faults": faults, "detail": detail}, machine, **options))
    ) as under_way:
        under_way.advance()
    w = under_way.result().summary["workloads"]["w"]
    assert w["completed"] + w["rejected"] + w["failed"] == 16
    assert w["rejected"] == sum(w["rejected_by_limit"].values())
    assert under_way.groups["m"].tenants[0].demand() == w["waiting"] == 0
    for machine in under_way.groups["m"].machines:
        assert not any(cu.used or cu.unit.backlog for cu in machine.state(Daemon).allocator.cus())
        assert not any(each.on_loss or each.bank(0).capacity.used_bytes for each in machine.devices)
