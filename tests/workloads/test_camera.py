import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cyclebed
from cyclebed import InputError

APP = {"kind": "camera", "fps": 30, "resolution": "640x360", "model": "mobilenet_v2"}


def run(machine="axis-q1656", figures=None, top=None, **apps):
    scenario = {
        "duration": "3 s",
        "warmup": "1 s",
        "machines": {"camera": {"type": machine, "set": figures or {}}},
        "workloads": {name: APP | app for name, app in apps.items()},
    }
    return cyclebed.run(scenario | (top or {})).summary


def test_a_frame_takes_what_its_jobs_take():
    summary = run(
        app={"resolution": "1280x720", "model": "yolov5n", "fps": 10, "postprocess": "2 ms"}
    )
    app = summary["workloads"]["app"]
    stages = app["breakdown_ms"]
    assert stages["preprocess"] == pytest.approx(20, rel=0.02)  # as in Axis's log
    alone = cyclebed.profile("yolov5n", on="axis-q1656").summary["latency_ms"]
    assert (stages["inference"], stages["postprocess"]) == (pytest.approx(alone), 2)
    assert (app["achieved_fps"], app["dropped_frames"]) == (10, 0)
    busy = summary["resources"]["camera/0/axis-a8-dlpu-tflite"]["utilization"]
    assert busy == pytest.approx(10 * (alone - 0.3) / 1000, rel=1e-3)  # the utilization law


def test_an_application_that_is_too_slow_drops_frames_and_does_not_queue_them():
    summary = run(app={"model": "yolov5n"}, top={"duration": "20 s"})
    app = summary["workloads"]["app"]
    frame_ms = app["latency_ms"]["mean"] - app["breakdown_ms"]["queue"]
    assert app["achieved_fps"] == pytest.approx(1000 / frame_ms, rel=0.01)
    assert app["dropped_frames"] == app["rejected"] > 0
    assert app["latency_ms"]["max"] <= 2 * frame_ms + 1e-6
    assert "dropped_frames" in [finding["kind"] for finding in summary["findings"]]


def test_priority_counts_only_within_a_connection():
    def urgent(priority, **shared):
        app = {"preprocess": "none", "fps": 10} | shared
        summary = run(a=app, b=app, c=app, d=app | {"priority": priority})
        return summary["workloads"]["d"]["latency_ms"]["mean"], summary["warnings"]

    (last_ms, _), (same_ms, warnings) = urgent(50), urgent(100)
    assert same_ms == last_ms
    assert "has no effect" in warnings[0]
    assert urgent(100, connection="one") == (pytest.approx(last_ms / 2, rel=0.05), [])


def test_two_networks_on_an_edge_tpu_evict_each_others_weights():
    def inference_ms(**apps):
        return run("axis-q1615", **apps)["workloads"]["a"]["breakdown_ms"]["inference"]

    slow = {"fps": 10}
    reload_ms = inference_ms(a=slow, b=slow) - inference_ms(a=slow | {"streams": 2})
    assert reload_ms == pytest.approx(3.5e6 / 0.4e9 * 1000, rel=0.02)


def test_a_cold_start_drops_frames_while_it_compiles():
    app = run(app={}, top={"cold_start": True, "duration": "30 s", "warmup": "0 s"})["workloads"][
        "app"
    ]
    assert app["dropped_frames"] == pytest.approx(25.5 * 30, rel=0.02)


@pytest.mark.parametrize(("bandwidth", "within"), [("12 GB/s", 0.03), ("1 GB/s", 0.1)])
def test_the_two_levels_of_detail_agree(bandwidth, within):
    apps = {"a": {"fps": 10}, "b": {"model": "ssd_mobilenet_v2", "fps": 10, "access": "readwrite"}}
    tile, request = (
        run(figures={"memory.bandwidth": bandwidth}, top={"detail": detail}, **apps)["workloads"]
        for detail in ("tile", "request")
    )
    for name in apps:
        assert request[name]["latency_ms"] == pytest.approx(tile[name]["latency_ms"], rel=within)


@settings(max_examples=15)
@given(
    st.floats(1, 120),
    st.integers(1, 4),
    st.integers(1, 3),
    st.sampled_from(["cpu-proc", "axis-a8-gpu-proc"]),
)
def test_every_frame_is_counted(fps, streams, buffers, preprocess):
    summary = run(
        app={"fps": fps, "streams": streams, "buffers": buffers, "preprocess": preprocess}
    )
    app = summary["workloads"]["app"]
    assert app["offered"] == pytest.approx(2 * fps * streams, abs=streams)
    assert app["in_flight"] <= streams * buffers
    assert all(entry["utilization"] <= 1 for entry in summary["resources"].values())


def test_inference_on_a_coral_queues_as_m_d_1():
    model = {
        "kind": "inference",
        "model": "mobilenet_v2",
        "arrivals": {"kind": "poisson", "rate": "200/s"},
    }
    scenario = {
        "duration": "100 s",
        "machines": {"m": {"type": "coral-usb"}},
        "workloads": {"w": model},
    }
    stages = cyclebed.run(scenario).summary["workloads"]["w"]["breakdown_ms"]
    load = 0.2 * stages["execute"]
    assert stages["queue"] == pytest.approx(load * stages["execute"] / (2 * (1 - load)), rel=0.06)


@pytest.mark.parametrize(
    ("machine", "app", "message"),
    [
        ("inf2.xlarge", {}, "inf2.xlarge is no camera. Take one such as axis-q1656."),
        ("axis-q1656", {"resolution": "1080p"}, 'not a size like "1920x1080"'),
        ("axis-q1656", {"preprocess": "axis-ace-proc"}, "cannot crop or scale"),
        ("axis-q1656", {"model": "distilbert-base-uncased"}, 'preprocess = "none"'),
        ("axis-q1656", {"model": {"macs": 1000}}, "params is missing"),
    ],
)
def test_bad_input_is_named(machine, app, message):
    with pytest.raises(InputError, match=message):
        run(machine, app=app)
