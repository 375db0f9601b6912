import json
from dataclasses import replace
from pathlib import Path

import pytest

from cyclebed import InputError
from cyclebed.models import decoders
from cyclebed.models.decoders import reader

REFERENCE = json.loads(Path(__file__).with_name("decoders_reference.json").read_text())


def config(kind, width, layers, heads, kv_heads, inner, vocabulary, **others):
    return {
        "model_type": kind,
        "hidden_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "intermediate_size": inner,
        "vocab_size": vocabulary,
        **others,
    }


def read(values):
    return reader.from_config(values, name="mine")


LLAMA = config("llama", 4096, 32, 32, None, 11008, 32000, head_dim=None)
QWEN = config("qwen2", 3584, 28, 28, 4, 18944, 152064, sliding_window=4096)
OPT_350M = {"model_type": "opt", "hidden_size": 1024, "num_hidden_layers": 24, "ffn_dim": 4096}
TIED = {"tie_word_embeddings": True}


@pytest.mark.parametrize(
    ("values", "params"),
    [
        (LLAMA, 6_738_415_616),  # Llama 2 7B
        (config("llama", 2048, 16, 32, 8, 8192, 128256, **TIED), 1_235_814_400),  # Llama 3.2 1B
        (config("mistral", 5120, 40, 32, 8, 14336, 131072, head_dim=128), 12_247_782_400),  # NeMo
        (config("mixtral", 4096, 32, 32, 8, 14336, 32000), 46_702_792_704),  # 8x7B
        (QWEN, 7_615_616_512),  # Qwen2.5 7B
        (config("qwen3", 1024, 28, 16, 8, 3072, 151936, **TIED), 596_049_920),  # 0.6B
        (config("qwen2_moe", 2048, 24, 16, 16, 5632, 151936), 14_315_784_192),  # A2.7B
        (config("qwen3_moe", 2048, 48, 32, 4, 6144, 151936, head_dim=128), 30_532_122_624),  # A3B
        ({"model_type": "opt"}, 125_239_296),
        ({"model_type": "gpt2", "n_inner": None}, 124_439_808),
    ],
)
def test_parameters_are_those_of_the_checkpoint(values, params):
    assert read(values).total_params == params


@pytest.mark.parametrize("name", REFERENCE["full"])
def test_parameters_are_those_that_transformers_builds(name):
    case = REFERENCE["full"][name]
    assert read(case["config"]).total_params == case["params"]


@pytest.mark.parametrize("case", REFERENCE["small"], ids=lambda case: case["config"]["model_type"])
def test_a_prompt_runs_as_in_transformers(case):
    model = read(REFERENCE["base"] | case["config"])
    assert (model.total_params, model.cache_width) == (case["params"], case["cache_width"])
    # Between steps, transformers keeps one less than a window, which the next token fills.
    assert [window - 1 if window else 14 for window in model.windows] == case["cached"]
    if "macs" in case:
        assert model.prefill_macs(14) == case["macs"]


def test_a_rank_has_all_of_the_latent_and_its_own_heads():
    rank = replace(read({"model_type": "deepseek_v3"}), heads=2, kv_heads=2)
    down = 7168 * (1536 + 512 + 64)
    each_head = 1536 * (128 + 64) + 512 * (128 + 128) + 128 * 7168
    assert rank.weights.attention == 61 * (down + 2 * each_head)
    assert rank.cache_width == 512 + 64


def test_parameters_are_near_the_card_where_small_ones_are_not_modelled():
    opt = read(OPT_350M | {"num_attention_heads": 16, "word_embed_proj_dim": 512})
    assert opt.total_params == pytest.approx(331.2e6, rel=1e-3)
    assert read({"model_type": "gpt_oss"}).total_params == pytest.approx(116.83e9, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("llama-3.1-8b", 8_030_261_248),
        ("Llama-3.1-70B", 70_553_706_496),
        ("llama-3.3-70b", 70_553_706_496),
        ("mistral-7b", 7_241_732_096),
        ("qwen3-32b", 32_762_123_264),
    ],
)
def test_built_in_decoders(name, params):
    assert decoders.load(name).total_params == params


def test_windows():
    assert set(read({"model_type": "mistral"}).windows) == {4096}
    assert set(read({"model_type": "mistral", "sliding_window": None}).windows) == {None}
    assert set(read(QWEN).windows) == {None}
    sliding = QWEN | {"use_sliding_window": True, "max_window_layers": 26}
    assert read(sliding).windows[24:] == (None, None, 4096, 4096)
    gpt_oss = read({"model_type": "gpt_oss"})
    assert gpt_oss.windows[:4] == (128, None, 128, None)
    assert gpt_oss.cached_positions(1000) == 18 * 128 + 18 * 1000


def test_a_text_config_is_the_model_and_inherits_quantisation():
    awq = {"quant_method": "awq", "bits": 4, "group_size": 64}
    model = read({"model_type": "llava", "text_config": LLAMA, "quantization_config": awq})
    assert model.total_params == read(LLAMA).total_params
    assert model.quantisation == ("int4", 4.25, True, "awq")
    assert "Only the language model" in model.warnings[0]


def test_attention_can_be_left_unquantised():
    table = {"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn"]}
    model = read({"model_type": "gpt_oss", "quantization_config": table})
    assert model.quantisation == ("mxfp4", 4.25, False, "mxfp4")


def test_experts_touched_run_from_one_tokens_to_all():
    experts = read({"model_type": "mixtral"}).experts
    assert [experts.touched(n) for n in (1, 2, 1000)] == pytest.approx([2, 3.5, 8])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "deepseek_v2"}, "deepseek_v2"),
        ({"text_config": {"model_type": "gemma3n_text"}}, "gemma3n_text"),
        ({"model_type": "deepseek_v3", "moe_layer_freq": 2}, "moe_layer_freq = 2, but only 1"),
        ({"model_type": "gemma3_text", "use_bidirectional_attention": True}, "only false"),
        ({"model_type": "llama4_text", "no_rope_layers": [1, 0]}, "each of 32 layers"),
        ({"model_type": "llama4_text", "moe_layers": ["1"]}, "list of whole numbers"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification"),
        ({"num_key_value_heads": 5}, "must divide num_attention_heads"),
        ({"hidden_size": None}, "hidden_size = null"),
        ({"num_local_experts": 8}, "num_local_experts"),
        ({"quantization_config": {"quant_method": "aqlm"}}, "aqlm"),
        ({"model_type": "qwen3", "layer_types": ["linear_attention"] * 32}, "linear_attention"),
    ],
)
def test_what_is_not_modelled_is_refused_by_name(change, message):
    with pytest.raises(InputError, match=message):
        read(LLAMA | change)


def test_which_models_are_decoders(tmp_path):
    mamba = {"model_type": "mamba", "architectures": ["MambaForCausalLM"]}
    (tmp_path / "config.json").write_text(json.dumps(mamba))
    assert decoders.is_decoder(tmp_path)
    assert decoders.is_decoder("mistral-7b")
    assert decoders.is_decoder("gpt2", tp=2)
    assert not decoders.is_decoder("gpt2")
    assert not decoders.is_decoder("bert-base-uncased", tp=2)
    with pytest.raises(InputError, match="not a decoder"):
        decoders.load("resnet50")
