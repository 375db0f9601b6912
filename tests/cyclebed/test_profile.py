import json

import onnx
import pytest
from onnx import TensorProto, helper

import cyclebed
from cyclebed import InputError


def profile(model, **options):
    return cyclebed.profile(model, **{"on": "inf2.xlarge", **options}).summary


def test_the_parts_of_a_profile_add_up():
    summary = profile("resnet50")
    operators = summary["operators"]
    assert summary["macs"] == sum(row["macs"] for row in operators) == 4_089_184_256
    assert summary["latency_ms"] == pytest.approx(sum(summary["breakdown_ms"].values()))
    setup_ms = 0.01
    assert sum(row["time_ms"] for row in operators) + setup_ms == pytest.approx(
        summary["breakdown_ms"]["execute"]
    )
    tensor_ms = (
        summary["resources"]["machine/0/chip0/core0/tensor"]["utilization"] * summary["latency_ms"]
    )
    assert sum(row["busy_ms"]["tensor"] for row in operators) == pytest.approx(tensor_ms, rel=1e-4)
    critical_ms = sum(summary["critical_path_ms"].values())
    assert critical_ms + setup_ms == pytest.approx(summary["breakdown_ms"]["execute"])
    assert summary["fits"]
    assert summary["memory_bytes"] > 2 * summary["params"] + 96 * 2**20


@pytest.mark.parametrize(
    ("options", "bottleneck"),
    [
        ({}, "dma"),
        ({"batch": 8, "set": {"tensor.clock": "2 GHz"}}, "tensor"),
        ({"seq_len": 256}, "vector"),  # though the DMA engines are busier
        ({"set": {"hbm.bandwidth": "200 GB/s"}}, "hbm"),
        ({"set": {"pcie.bandwidth": "100 MB/s"}}, "host_copies"),
        ({"set": {"runtime.launch": "5 ms"}}, "launch"),
    ],
)
def test_the_bottleneck_follows_the_cause(options, bottleneck):
    assert profile("distilbert-base-uncased", **options)["bottleneck"] == bottleneck


@pytest.mark.parametrize("capacity", ["100 MiB", "600 MiB"])
def test_a_model_that_does_not_fit_has_no_latency(capacity):
    summary = profile("vgg16", set={"hbm.capacity": capacity})
    assert (summary["fits"], summary["latency_ms"]) == (False, None)
    assert "does not fit" in summary["warnings"][0]


@pytest.fixture
def with_unknown_operator(tmp_path):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [200, 9000]) for name in "xy")
    node = helper.make_node("Mystery", ["x"], ["y"], name="box", domain="acme")
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("acme", 1)]
    model = helper.make_model(helper.make_graph([node], "g", [x], [y]), opset_imports=opsets)
    onnx.save(model, tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


def test_an_operator_without_a_cost_is_named_and_not_free(with_unknown_operator, caplog):
    summary = profile(with_unknown_operator)
    assert "cannot cost the operator Mystery (box)" in summary["warnings"][-1]
    assert summary["operators"][0]["busy_ms"]["gpsimd"] > 0
    caplog.clear()
    cyclebed.compile(with_unknown_operator, on="inf2.xlarge")
    assert "Mystery" in caplog.text


@pytest.mark.parametrize("key", ["Mystery", "box"])
def test_the_user_can_give_its_cost(with_unknown_operator, key):
    summary = profile(with_unknown_operator, op_costs={key: "3 ms"})
    assert not any("cannot cost" in warning for warning in summary["warnings"])
    assert summary["operators"][0]["busy_ms"]["gpsimd"] == pytest.approx(3, rel=1e-3)
    with pytest.raises(InputError, match=f"Did you mean '{key}'"):
        profile(with_unknown_operator, op_costs={key + "s": "3 ms"})


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("cut.onnx", b"\x08\x07\x12\x07pyto", "damaged or cut short"),
        ("config.json", b'{"model_type": "bert",', "not valid JSON"),
        ("model.neff", b"\0" * 2048, "no published timing"),
        ("model.pt", b"PK", "an ONNX export"),
    ],
)
def test_a_damaged_or_foreign_file_is_named(name, data, message, tmp_path):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        profile(tmp_path / name)


def test_a_hub_name_is_downloaded_and_a_failure_explained(monkeypatch, tmp_path):
    def download(name, file):
        if name != "acme/tiny-bert":
            raise OSError("404 Client Error")
        config = {"model_type": "bert", "architectures": ["BertModel"], "num_hidden_layers": 1}
        (tmp_path / file).write_text(json.dumps(config))
        return str(tmp_path / file)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert profile("acme/tiny-bert")["macs"] == 128 * (12 * 768**2 + 2 * 128 * 768) + 768**2
    with pytest.raises(InputError, match=r"404 Client Error.*download config\.json"):
        profile("acme/absent")


@pytest.mark.parametrize(
    ("name", "macs", "params"),
    [("light_inception_v1.onnx", 1431556352, 6998552), ("version-RFB-320.onnx", 100418560, 271484)],
)
def test_real_onnx_files_profile_and_serve(shared_data, name, macs, params):
    path = shared_data / "models" / name
    summary = profile(path)
    assert (summary["macs"], summary["params"], summary["warnings"]) == (macs, params, [])
    arrivals = {"kind": "fixed", "rate": "10/s", "count": 8}
    workloads = {"w": {"kind": "inference", "model": path, "arrivals": arrivals}}
    served = cyclebed.run({"machines": {"m": {"type": "inf2.xlarge"}}, "workloads": workloads})
    assert list(served.requests.latency_ms) == pytest.approx([summary["latency_ms"]] * 8)
