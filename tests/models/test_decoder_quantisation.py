import json

import pytest

from cyclebed import InputError
from cyclebed.models import decoders
from cyclebed.models.decoders import quantisation

LLAMA_2_13B = {
    "model_type": "llama",
    "hidden_size": 5120,
    "intermediate_size": 13824,
    "num_attention_heads": 40,
    "num_hidden_layers": 40,
}
FP8 = {"quant_algo": "FP8"}
FP8_CACHE = {"kv_cache_quant_algo": "FP8"}


@pytest.fixture
def load(tmp_path):
    def load(table=None, sidecar=None):
        values = LLAMA_2_13B | {"quantization_config": table}
        (tmp_path / "config.json").write_text(json.dumps(values))
        if sidecar is not None:
            (tmp_path / "hf_quant_config.json").write_text(json.dumps({"quantization": sidecar}))
        return decoders.load(tmp_path)

    return load


@pytest.mark.parametrize(
    ("table", "name", "bits"),
    [
        ({"quant_method": "modelopt", "quant_algo": "FP8"}, "fp8", 8),
        ({"quant_algo": "FP8_PER_CHANNEL_PER_TOKEN"}, "fp8", 8),
        ({"quant_algo": "fp8_pb_wo", "group_size": 128}, "fp8", 8),  # a scale for 128 x 128
        ({"quant_algo": "W8A8_SQ_PER_CHANNEL"}, "int8", 8),
        ({"quant_algo": "NVFP4"}, "nvfp4", 4 + 8 / 16),
        ({"quant_algo": "W4A16_AWQ"}, "int4", 4 + 16 / 128),
        ({"Quantization": {"Quant_Algo": "W4A8_AWQ", "group_size": 64.0}}, "int4", 4 + 16 / 64),
    ],
)
def test_modelopts_formats(load, table, name, bits):
    model = load(table)
    assert model.quantisation == (name, bits, True, "modelopt")
    assert (model.kv_dtype, model.warnings) == (None, ())


def test_only_a_checkpoint_has_a_method(load):
    assert load({"quant_method": "fbgemm_fp8"}).quantisation.method == "fbgemm_fp8"
    assert load({"load_in_8bit": True}).quantisation.method == "bitsandbytes"
    assert quantisation.named("fp8").method == ""


@pytest.mark.parametrize(
    ("table", "method"),
    [
        (None, "modelopt"),
        ({"producer": {"name": "modelopt"}}, "modelopt"),
        (FP8 | {"kv_cache_scheme": {"type": "float", "num_bits": 8}}, "modelopt"),
        ({"quant_method": "fp8"}, "fp8"),
    ],
)
def test_the_sidecar_adds_to_the_config(load, table, method):
    model = load(table, FP8 | FP8_CACHE | {"exclude_modules": ["*self_attn*"]})
    assert (model.quantisation, model.kv_dtype) == (("fp8", 8, False, method), "fp8")


def test_the_sidecar_describes_only_config_json(load, tmp_path):
    load(sidecar=FP8)
    (tmp_path / "other.json").write_text(json.dumps(LLAMA_2_13B))
    assert decoders.load(tmp_path / "config.json").quantisation.bits == 8
    assert decoders.load(tmp_path / "other.json").quantisation is None


def test_the_sidecar_comes_from_the_hub_too(load, tmp_path, monkeypatch):
    def download(name, file):
        if name == "acme/plain" and file != "config.json":
            raise OSError("404 Client Error")
        return str(tmp_path / file)

    load(sidecar=FP8)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert decoders.load("acme/fp8").quantisation.bits == 8
    assert decoders.load("acme/plain").quantisation is None


def test_the_cache_alone_can_be_quantised(load):
    model = load(
        {"quant_method": "modelopt", "kv_cache_scheme": {"type": "float", "num_bits": 8.0}}
    )
    assert (model.quantisation, model.kv_dtype) == (None, "fp8")
    model = load(sidecar={"quant_algo": None} | FP8_CACHE)
    assert (model.quantisation, model.kv_dtype) == (None, "fp8")
    model = load(sidecar=FP8 | {"kv_cache_quant_algo": "NVFP4"})
    assert model.kv_dtype is None
    assert "nvfp4 is counted as unquantised" in model.warnings[0]


@pytest.mark.parametrize(
    ("pattern", "layers", "quantised"),
    [
        ("model.layers.{}.self_attn*", 40, False),
        ("model.layers.{}.self_attn*", 2, True),
        ("vision_tower.encoder.layers.{}.self_attn.q_proj", 27, True),
    ],
)
def test_attention_can_be_excluded_layer_by_layer(load, pattern, layers, quantised):
    names = [pattern.format(index) for index in range(layers)]
    assert load(FP8 | {"ignore": names}).quantisation.attention == quantised


@pytest.mark.parametrize(
    ("name", "warnings"),
    [
        ("model.layers.1.feed_forward.shared_expert.up_proj", 1),
        ("model.layers.0.mlp*", 1),
        ("model.layers.39.*", 1),
        ("model.layers.40*", 0),  # for multi-token prediction
        ("model.layers.0.mlp.gate", 0),  # a router
        ("lm_head", 0),
    ],
)
def test_other_exclusions_are_warned_of(load, name, warnings):
    assert len(load(FP8 | {"exclude_modules": [name]}).warnings) == warnings


@pytest.mark.parametrize(
    ("table", "sidecar", "message"),
    [
        ({"quant_method": "awq"}, FP8, "int4 .* but hf_quant_config.json beside it .* fp8"),
        (FP8, {"quant_algo": None}, "gives unquantised weights"),
        (FP8 | {"kv_cache_scheme": "NVFP4"}, FP8 | FP8_CACHE, "cache in nvfp4, but .* in fp8"),
        (None, {"quant_algo": "MIXED_PRECISION"}, "hf_quant_config.json has .*MIXED_PRECISION"),
        (None, {}, "must have a quant_algo"),
        (None, {"quant_algos": "FP8"} | FP8_CACHE, "must have a quant_algo"),
        ({"quant_algo": "NVFP4", "group_size": "16"}, None, "group_size must be a whole number"),
        (None, {"quant_algo": "NVFP4", "group_size": float("inf")}, "whole number, not inf"),
        (FP8 | {"ignore": "*self_attn*"}, None, "ignore must be a list"),
    ],
)
def test_what_is_unclear_is_refused(load, table, sidecar, message):
    with pytest.raises(InputError, match=message):
        load(table, sidecar)
