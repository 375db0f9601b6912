"""Networks on cameras' NPUs and CPUs."""

import pytest

import cyclebed
from cyclebed import InputError
from cyclebed.devices import catalog
from cyclebed.devices.edge.backends import choose
from cyclebed.devices.edge.network import Network, prepare
from cyclebed.models.builder import GraphBuilder
from cyclebed.models.shapes import Sizes

EDGE = [name for name in catalog.names() if catalog.load(name).family == "edge"]
ROUND = {
    "npu.rows": 32, "npu.columns": 16, "npu.clock": "1 GHz", "npu.layer": 0, "npu.launch": "0 s",
    "npu.bandwidth": "1000 TB/s",
}  # fmt: skip


def time_ps(channels, out, groups=1, **changed):
    net = GraphBuilder("one")
    graph = net.build(
        y=net.conv(net.input("x", (1, channels, 10, 10)), out, 3, padding=1, groups=groups)
    )
    spec = catalog.load("axis-q1656", ROUND | changed)
    network = Network(prepare(graph, Sizes(), None), choose(spec, None), spec, {})
    return sum(step.time_ps for step in network.steps)


def test_a_layer_takes_the_cycles_of_its_tiles_or_the_time_of_its_bytes():
    assert time_ps(32, 16) == 100 * 9 * 1000  # a full array
    assert time_ps(32, 17) == 2 * time_ps(32, 16)
    assert time_ps(16, 16, groups=16) == 100 * 9 * 1000  # depthwise: one row of the 32
    moved_bytes = 3200 + 1600 + 32 * 16 * 9 + 16 * 4
    assert time_ps(32, 16, **{"npu.bandwidth": "1 GB/s"}) == moved_bytes * 1000


def test_what_enters_or_leaves_the_npu_at_a_join_still_travels():
    net = GraphBuilder("joined")
    x = net.concat([net.input(name, (1, 8, 10, 10)) for name in "ab"], 1)
    graph = net.build(y=net.concat([net.conv(x, 16, 1), net.conv(x, 32, 1)], 1))
    spec = catalog.load("coral-usb")
    network = Network(prepare(graph, Sizes(), None), choose(spec, None), spec, {})
    assert sum(step.traffic_bytes for step in network.steps) == (16 + 48) * 10 * 10


@pytest.mark.parametrize("machine", EDGE)
@pytest.mark.parametrize("model", ["mobilenet_v2", "resnet50"])
def test_no_run_beats_the_roofline_and_its_parts_add_up(machine, model):
    summary, spec = cyclebed.profile(model, on=machine).summary, catalog.load(machine)
    peak = spec["npu.rows"] * spec["npu.columns"] * spec["npu.clock"]
    streamed = max(summary["params"] - spec["npu.weight_cache"], 0)
    assert summary["latency_ms"] / 1e3 > max(
        summary["macs"] / peak, streamed / spec["npu.bandwidth"]
    )
    execute_ms = summary["breakdown_ms"]["execute"]
    assert sum(summary["critical_path_ms"].values()) == pytest.approx(execute_ms)
    assert sum(row["macs"] for row in summary["operators"]) == summary["macs"]


def test_deeplab_is_cut_where_the_edge_tpu_compiler_cuts_it(shared_data):
    whole, cut = (
        cyclebed.profile(
            shared_data / f"models/deeplabv3_mnv2_dm05_pascal_quant{end}.tflite", on="coral-usb"
        ).summary
        for end in ("", "_edgetpu")
    )
    assert sum(row["macs"] for row in whole["operators"] if row["bound"] == "cpu") == cut["macs"]
    assert any("edgetpu-custom-op" in text and "uncompiled" in text for text in cut["warnings"])


def test_a_float_network_falls_to_the_cpu_and_says_so():
    floats = cyclebed.profile("mobilenet_v2", on="axis-q1656", dtype="fp32").summary
    assert floats["bottleneck"] == "cpu"
    assert "not in 8 bits" in floats["warnings"][0]


def test_the_operator_that_ends_an_edge_tpus_part_is_the_one_blamed():
    (warning,) = cyclebed.profile("gpt2", on="coral-usb").summary["warnings"]
    assert warning.endswith("norm (layer) is not supported.")


@pytest.mark.parametrize("cores", [1, 2, 4])
def test_the_levels_of_detail_agree_however_few_the_cores(cores):
    application = {"kind": "camera", "fps": 30, "resolution": "1280x720", "model": "mobilenet_v2"}
    scenario = {
        "duration": "4 s",
        "warmup": "1 s",
        "machines": {"door": {"type": "axis-q1656", "set": {"cpu.cores": cores}}},
        "workloads": {"npu": application, "cpu": application | {"device": "cpu-tflite"}},
    }
    coarse, fine = (
        cyclebed.run(scenario | {"detail": detail}).summary["workloads"]
        for detail in ("request", "tile")
    )
    for name, workload in fine.items():
        assert coarse[name]["achieved_fps"] == pytest.approx(workload["achieved_fps"], rel=0.03)
        mean_ms = workload["latency_ms"]["mean"]
        assert coarse[name]["latency_ms"]["mean"] == pytest.approx(mean_ms, rel=0.03)


def test_a_coarse_model_is_flagged():
    summary = cyclebed.profile({"macs": 1.5e9, "params": 6.6e6}, on="coral-usb").summary
    assert summary["macs"] == pytest.approx(1.5e9, rel=0.01)
    assert "coarse" in summary["warnings"][0]


def test_what_is_too_large_does_not_fit():
    assert not cyclebed.profile("vgg16", on="axis-q1656", set={"memory.capacity": "99 MB"}).summary[
        "fits"
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "a9-dlpu-tflite"}, "Did you mean 'axis-a8-dlpu-tflite'"),
        ({"device": "cpu-proc"}, "that runs networks"),
        ({"dtype": "bf16"}, "int8 or fp32"),
        ({"tp": 2}, "one NPU"),
        ({"set": {"larod.devices": ["tpu"]}}, "no device 'tpu'"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        cyclebed.profile("mobilenet_v2", on="axis-q1656", **options)
