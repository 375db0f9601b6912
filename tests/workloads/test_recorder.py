"""A video recorder keeps cameras x fps x detections x service time accelerators busy."""

import pytest

import cyclebed
from cyclebed import InputError

CAMERAS = {"kind": "camera", "fps": 5, "model": {"service_time": "10 ms"}}


def recorder(accelerators=1, count=1, duration="10 s", **keys):
    host = {"type": "coral-usb", "count": count, "set": {"accelerators": accelerators}}
    return {"duration": duration, "machines": {"nvr": host}, "workloads": {"w": CAMERAS | keys}}


def run(*args, **keys):
    return cyclebed.run(recorder(*args, **keys)).summary["workloads"]["w"]


def test_one_coral_gives_sixteen_cameras_what_a_user_of_frigate_measured():
    summary = cyclebed.run("nvr-on-coral", set={"machines.nvr.set.accelerators": 1}).summary
    assert summary["workloads"]["cameras"]["achieved_fps"] == pytest.approx(2.38, rel=0.04)


@pytest.mark.parametrize(("detections", "mean"), [(3, 3), (0.25, 0.25), ({"values": [0, 4]}, 2)])
def test_accelerators_share_the_detections(detections, mean):
    summary = cyclebed.run(recorder(2, streams=10, detections=detections)).summary
    busy = summary["resources"]["nvr/0/google-edge-tpu-tflite"]["utilization"]
    assert busy == pytest.approx(10 * 5 * mean * 0.01 / 2, rel=0.15)
    assert summary["workloads"]["w"]["dropped_frames"] == 0


def test_a_frame_is_done_with_its_last_detection():
    stages = run(4, detections=3, postprocess="1 ms")["breakdown_ms"]
    assert (stages["inference"], stages["postprocess"]) == pytest.approx((30, 3))


def test_a_frame_with_no_detection_takes_no_time():
    app = run(detections=0)
    assert (app["achieved_fps"], app["latency_ms"]["max"]) == (pytest.approx(5, rel=0.03), 0)


def test_each_accelerator_keeps_its_own_weights():
    network = {"model": "mobilenet_v2", "resolution": "224x224", "preprocess": "none"}
    assert run(2, streams=2, **network)["latency_ms"] == run(**network)["latency_ms"]


def test_total_streams_are_shared_among_hosts_and_streams_are_not():
    assert run(count=2, streams=3)["offered"] == 2 * 3 * 5 * 10
    assert run(count=4, total_streams=3)["offered"] == 3 * 5 * 10
    # The host with two of the three is full when each brings 50 frames a second.
    assert run(count=2, total_streams=3)["capacity_per_s"] == pytest.approx(3 * 50)


def test_an_overload_that_the_buffers_still_hide_misses_the_slo():
    keys = {"duration": "2 s", "detections": 2, "fps": 5.1, "slo": {"dropped": "1%"}}
    alone = run(streams=10, **keys)
    assert (alone["dropped_frames"], alone["slo_met"]) == (0, False)
    halves = recorder(streams=5, **keys)
    halves["workloads"]["other"] = halves["workloads"]["w"]
    assert cyclebed.run(halves).summary["workloads"]["w"]["slo_met"] is False


def test_a_plan_takes_the_fewest_hosts_and_then_the_fewest_accelerators():
    # An accelerator carries 2 such cameras at 80%, and not 3.
    scenario = recorder(total_streams=7, detections=2, model={"service_time": "40 ms"})
    scenario["workloads"]["w"]["slo"] = {"dropped": "1%"}
    vary = {"machines.nvr.set.accelerators": [1, 3, 4]}
    found = cyclebed.plan(scenario, vary=vary, jobs=1).summary["candidates"]
    hosts = [each["machines"]["nvr"] for each in found]
    assert [(x["count"], x["set"]["accelerators"]) for x in hosts] == [(1, 3), (1, 4), (4, 1)]


def test_inference_with_a_service_time_uses_every_accelerator():
    scenario = recorder(3)
    arrivals = {"kind": "closed", "clients": 6}
    scenario["workloads"]["w"] = {"kind": "inference", "model": CAMERAS["model"]}
    served = cyclebed.run(scenario, set={"workloads.w.arrivals": arrivals}).summary["workloads"]
    assert served["w"]["throughput_per_s"] == pytest.approx(300, rel=0.01)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"streams": 2, "total_streams": 4}, "not both"),
        ({"detections": -1}, "detections"),
        ({"preprocess": "cpu-proc"}, "no input size"),
        ({"model": "mobilenet_v2"}, "resolution is missing"),
        ({"model": ["mobilenet_v2"]}, "runs one model"),
        ({"accelerators": 0}, "accelerators"),
    ],
)
def test_bad_input_is_named(keys, message):
    with pytest.raises(InputError, match=message):
        run(**keys)
