"""The Hugging Face model types that can be read, with the defaults of transformers 5."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from cyclebed.models.huggingface import heads


@dataclass(frozen=True, slots=True, kw_only=True)
class Family:
    """A `model_type`: its classes, its default values and the structure of its layers."""

    prefixes: tuple[str, ...]
    """The prefixes of its class names, such as "Bert", the usual one first."""
    heads: Mapping[str, heads.Head]
    defaults: Mapping[str, Any]
    """The default of each key that it reads, under BERT's name for the key."""
    spellings: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    pre_norm: bool = False
    causal: bool = False
    positions_skip_padding: bool = False
    always_projected: bool = False
    pooler_activation: str = "tanh"


_BLOCKS = {
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "hidden_act": "gelu",
}
_TEXT = _BLOCKS | {"vocab_size": 30522, "max_position_embeddings": 512, "tie_word_embeddings": True}
_BERT = _TEXT | {"type_vocab_size": 2, "is_decoder": False}

# Files of the three RoBERTa types often name each other's classes, which have the same layers.
_ROBERTA = Family(
    prefixes=("Roberta", "XLMRoberta", "Camembert"),
    heads=heads.ROBERTA,
    defaults=_BERT | {"pad_token_id": 1},
    positions_skip_padding=True,
)

FAMILIES: Mapping[str, Family] = {
    "bert": Family(prefixes=("Bert",), heads=heads.BERT, defaults=_BERT),
    "roberta": replace(_ROBERTA, defaults={**_ROBERTA.defaults, "vocab_size": 50265}),
    "xlm-roberta": replace(_ROBERTA, prefixes=("XLMRoberta", "Roberta", "Camembert")),
    "camembert": replace(_ROBERTA, prefixes=("Camembert", "Roberta", "XLMRoberta")),
    "distilbert": Family(
        prefixes=("DistilBert",),
        heads=heads.DISTILBERT,
        defaults=_TEXT | {"num_hidden_layers": 6},
        spellings={
            "hidden_size": ("dim", "hidden_size"),
            "num_hidden_layers": ("n_layers", "num_hidden_layers"),
            "num_attention_heads": ("n_heads", "num_attention_heads"),
            "intermediate_size": ("hidden_dim",),
            "hidden_act": ("activation",),
        },
        pooler_activation="relu",
    ),
    "albert": Family(
        prefixes=("Albert",),
        heads=heads.ALBERT,
        defaults={
            **_TEXT,
            "vocab_size": 30000,
            "type_vocab_size": 2,
            "embedding_size": 128,
            "hidden_size": 4096,
            "num_attention_heads": 64,
            "intermediate_size": 16384,
            "hidden_act": "gelu_new",
            "num_hidden_groups": 1,
            "inner_group_num": 1,
        },
        always_projected=True,
    ),
    "electra": Family(
        prefixes=("Electra",),
        heads=heads.ELECTRA,
        defaults={
            **_BERT,
            "embedding_size": 128,
            "hidden_size": 256,
            "num_attention_heads": 4,
            "intermediate_size": 1024,
            "summary_type": "first",
            "summary_use_proj": True,
        },
        pooler_activation="gelu",
    ),
    "gpt2": Family(
        prefixes=("GPT2",),
        heads=heads.GPT2,
        defaults={
            **_TEXT,
            "vocab_size": 50257,
            "max_position_embeddings": 1024,
            "intermediate_size": None,
            "hidden_act": "gelu_new",
        },
        spellings={
            "hidden_size": ("n_embd", "hidden_size"),
            "num_hidden_layers": ("n_layer", "num_hidden_layers"),
            "num_attention_heads": ("n_head", "num_attention_heads"),
            "max_position_embeddings": ("n_positions", "max_position_embeddings"),
            "intermediate_size": ("n_inner",),
            "hidden_act": ("activation_function",),
        },
        pre_norm=True,
        causal=True,
    ),
    "vit": Family(
        prefixes=("ViT",),
        heads=heads.VIT,
        defaults={
            **_BLOCKS,
            "image_size": 224,
            "patch_size": 16,
            "num_channels": 3,
            "qkv_bias": True,
            "pooler_output_size": None,
            "pooler_act": "tanh",
        },
        pre_norm=True,
    ),
}

_CLIP = Family(
    prefixes=("CLIP",), heads={}, defaults=_BLOCKS | {"hidden_act": "quick_gelu"}, pre_norm=True
)
CLIP_TOWERS = {
    "vision": replace(
        _CLIP, defaults={**_CLIP.defaults, "image_size": 224, "patch_size": 32, "num_channels": 3}
    ),
    "text": replace(
        _CLIP,
        defaults={
            **_CLIP.defaults,
            "hidden_size": 512,
            "num_attention_heads": 8,
            "intermediate_size": 2048,
            "vocab_size": 49408,
            "max_position_embeddings": 77,
        },
        causal=True,
    ),
}
