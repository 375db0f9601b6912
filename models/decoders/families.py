"""The decoder model types that can be read, with the defaults of transformers."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from cyclebed.models.huggingface.families import FAMILIES as ONE_PASS


@dataclass(frozen=True, slots=True, kw_only=True)
class Family:
    """A `model_type`: its structure and defaults. It ignores keys that are not in `defaults`."""

    prefix: str
    """The prefix of its class names, such as "Llama"."""
    defaults: Mapping[str, Any]
    spellings: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    classic: bool = False
    """Whether it has GPT-2's learned positions, layer norms and ungated feed-forward network."""
    spare_positions: int = 0
    qk_norm: bool | str = False
    """A string is the config key that decides it, here and below."""
    qk_norm_scales: bool = True
    post_norms: bool = False
    biases: tuple[bool | str, bool | str, bool | str] = (False, False, False)
    """Whether the QKV, output and feed-forward projections have biases."""
    full_every: int | str = 0
    """Without `layer_types`, every so many layers one has full attention, or none if 0."""
    windows_first: bool = False
    """Whether the layers with windows are below `max_window_layers`, and not from there on."""
    window_type: str = "sliding_attention"
    """What `layer_types` calls a layer with a window."""
    shared_gate: bool = False
    fixed: Mapping[str, Any] = field(default_factory=dict)
    """Keys that change the model, each with the only value that is modelled."""


def _sizes(width: int, layers: int, heads: int, kv_heads: int | None, inner: int) -> dict[str, Any]:
    return {
        "hidden_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "intermediate_size": inner,
        "head_dim": None,
        "hidden_act": "silu",
        "tie_word_embeddings": False,
    }


_MISTRAL = _sizes(4096, 32, 32, 8, 14336) | {
    "vocab_size": 32000,
    "max_position_embeddings": 131072,
    "sliding_window": 4096,
    "layer_types": None,
}
_QWEN = {
    "vocab_size": 151936,
    "max_position_embeddings": 32768,
    "use_sliding_window": False,
    "sliding_window": 4096,
    "layer_types": None,
}
_DENSE_QWEN = _sizes(4096, 32, 32, 32, 22016) | _QWEN | {"max_window_layers": 28}
_SPARSE_QWEN = _QWEN | {"decoder_sparse_step": 1, "mlp_only_layers": None}
_EXPERTS = {"num_experts": ("num_experts", "num_local_experts")}
_LOCAL_EXPERTS = {
    "num_experts": ("num_local_experts", "num_experts"),
    "num_experts_per_tok": ("num_experts_per_tok", "experts_per_token"),
}

_QWEN2 = Family(prefix="Qwen2", defaults=_DENSE_QWEN, biases=(True, False, False))
_QWEN3 = Family(
    prefix="Qwen3",
    defaults=_DENSE_QWEN | {"head_dim": 128, "attention_bias": False},
    qk_norm=True,
    biases=("attention_bias", "attention_bias", False),
)
_DEEPSEEK_V3 = Family(
    prefix="DeepseekV3",
    defaults={
        "hidden_size": 7168,
        "num_hidden_layers": 61,
        "num_attention_heads": 128,
        "intermediate_size": 18432,
        "hidden_act": "silu",
        "tie_word_embeddings": False,
        "vocab_size": 129280,
        "max_position_embeddings": 4096,
        "attention_bias": False,
        "q_lora_rank": 1536,
        "kv_lora_rank": 512,
        "qk_nope_head_dim": 128,
        "qk_rope_head_dim": 64,
        "v_head_dim": 128,
        "num_experts": 256,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 2048,
        "n_shared_experts": 1,
        "first_k_dense_replace": 3,
    },
    spellings={"num_experts": ("n_routed_experts", "num_local_experts")},
    biases=("attention_bias", "attention_bias", False),
    fixed={"moe_layer_freq": 1},  # DeepSeek's own code reads it, and transformers does not
)

FAMILIES: Mapping[str, Family] = {
    "llama": Family(
        prefix="Llama",
        defaults={
            **_sizes(4096, 32, 32, None, 11008),
            "vocab_size": 32000,
            "max_position_embeddings": 2048,
            "attention_bias": False,
            "mlp_bias": False,
        },
        biases=("attention_bias", "attention_bias", "mlp_bias"),
    ),
    "mistral": Family(prefix="Mistral", defaults=_MISTRAL),
    "mixtral": Family(
        prefix="Mixtral",
        defaults=_MISTRAL | {"sliding_window": None, "num_experts": 8, "num_experts_per_tok": 2},
        spellings=_LOCAL_EXPERTS,
    ),
    "qwen2": _QWEN2,
    "qwen3": _QWEN3,
    "qwen2_moe": Family(
        prefix="Qwen2Moe",
        defaults={
            **_sizes(2048, 24, 16, 16, 5632),
            **_SPARSE_QWEN,
            "max_window_layers": 28,
            "num_experts": 60,
            "num_experts_per_tok": 4,
            "moe_intermediate_size": 1408,
            "shared_expert_intermediate_size": 5632,
            "qkv_bias": True,
        },
        spellings=_EXPERTS,
        biases=("qkv_bias", False, False),
        full_every=2,
        windows_first=True,
        shared_gate=True,
    ),
    "qwen3_moe": replace(
        _QWEN3,
        prefix="Qwen3Moe",
        defaults={
            **_sizes(2048, 24, 32, 4, 6144),
            **_SPARSE_QWEN,
            "num_experts": 128,
            "num_experts_per_tok": 8,
            "moe_intermediate_size": 768,
            "attention_bias": False,
        },
        spellings=_EXPERTS,
    ),
    "gpt_oss": Family(
        prefix="GptOss",
        defaults={
            **_sizes(2880, 36, 64, 8, 2880),
            "head_dim": 64,
            "vocab_size": 201088,
            "max_position_embeddings": 131072,
            "sliding_window": 128,
            "layer_types": None,
            "num_experts": 128,
            "num_experts_per_tok": 4,
            "attention_bias": True,
        },
        spellings=_LOCAL_EXPERTS,
        biases=("attention_bias", "attention_bias", True),
        full_every=2,
    ),
    "gemma3_text": Family(
        prefix="Gemma3",
        defaults={
            **_sizes(2304, 26, 8, 4, 9216),
            "head_dim": 256,
            "hidden_act": "gelu_pytorch_tanh",
            "tie_word_embeddings": True,
            "vocab_size": 262208,
            "max_position_embeddings": 131072,
            "sliding_window": 4096,
            "sliding_window_pattern": 6,
            "layer_types": None,
            "attention_bias": False,
        },
        spellings={"hidden_act": ("hidden_activation",)},
        qk_norm=True,
        post_norms=True,
        biases=("attention_bias", "attention_bias", False),
        full_every="sliding_window_pattern",
        fixed={"use_bidirectional_attention": False},
    ),
    "phi3": Family(
        prefix="Phi3",
        defaults={
            **_sizes(3072, 32, 32, None, 8192),
            "vocab_size": 32064,
            "max_position_embeddings": 4096,
            "sliding_window": None,
        },
    ),
    "llama4_text": Family(
        prefix="Llama4",
        defaults={
            **_sizes(5120, 48, 40, 8, 16384),
            "head_dim": 128,
            "vocab_size": 202048,
            "max_position_embeddings": 131072,
            "sliding_window": 8192,
            "layer_types": None,
            "no_rope_layers": None,
            "no_rope_layer_interval": 4,
            "use_qk_norm": True,
            "attention_bias": False,
            "num_experts": 16,
            "num_experts_per_tok": 1,
            "moe_intermediate_size": 8192,
            "shared_expert_intermediate_size": 8192,
            "decoder_sparse_step": 1,
            "moe_layers": None,
        },
        spellings={
            **_LOCAL_EXPERTS,
            "intermediate_size": ("intermediate_size_mlp",),
            "moe_intermediate_size": ("intermediate_size",),
            "shared_expert_intermediate_size": ("intermediate_size",),
            "decoder_sparse_step": ("interleave_moe_layer_step",),
            "sliding_window": ("attention_chunk_size",),
        },
        qk_norm="use_qk_norm",
        qk_norm_scales=False,
        biases=("attention_bias", "attention_bias", False),
        full_every="no_rope_layer_interval",
        window_type="chunked_attention",
    ),
    "deepseek_v3": _DEEPSEEK_V3,
    "kimi_k2": _DEEPSEEK_V3,
    "opt": Family(
        prefix="OPT",
        defaults={
            "hidden_size": 768,
            "num_hidden_layers": 12,
            "num_attention_heads": 12,
            "intermediate_size": 3072,
            "hidden_act": "relu",
            "vocab_size": 50272,
            "max_position_embeddings": 2048,
            "word_embed_proj_dim": None,
            "tie_word_embeddings": True,
            "enable_bias": True,
        },
        spellings={"intermediate_size": ("ffn_dim",), "hidden_act": ("activation_function",)},
        classic=True,
        spare_positions=2,
        biases=("enable_bias", "enable_bias", "enable_bias"),
    ),
    "gpt2": Family(
        prefix="GPT2",
        defaults=ONE_PASS["gpt2"].defaults,
        spellings=ONE_PASS["gpt2"].spellings,
        classic=True,
        biases=(True, True, True),
    ),
}

TEXT_TYPES = {
    "gemma3": "gemma3_text",
    "llama4": "llama4_text",
    "qwen2_vl": "qwen2",
    "qwen2_5_vl": "qwen2",
    "qwen2_vl_text": "qwen2",
    "qwen2_5_vl_text": "qwen2",
    "qwen3_vl_text": "qwen3",
    "qwen3_vl_moe_text": "qwen3_moe",
}
"""Multimodal model types, each with the decoder type that has the same layers."""
