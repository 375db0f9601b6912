"""Reading a decoder from the values of a Hugging Face config.json."""

from collections.abc import Iterator, Mapping
from typing import Any

from cyclebed.inputs.spelling import spelt
from cyclebed.models.decoders import quantisation
from cyclebed.models.decoders.decoder import Decoder, Experts
from cyclebed.models.decoders.families import FAMILIES, TEXT_TYPES, Family
from cyclebed.models.huggingface import ACTIVATIONS
from cyclebed.models.huggingface.config import Config

# Far beyond any real model, so that only a slip of the keyboard is refused.
_MAX_LAYERS = 1024
_MAX_SIZE = 2**24

_CLASSES = ("ForCausalLM", "LMHeadModel", "Model")
_LAYER_TYPES = ("full_attention", "sliding_attention")
_INHERITED = ("quantization_config", "tie_word_embeddings")
_MAIN_SIZES = ("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size")
_EXPERT_KEYS = ("num_experts", "num_local_experts", "n_routed_experts")


def text_model(values: Mapping[str, Any]) -> Mapping[str, Any]:
    """The language model's own values, where a model that also takes images or sound wraps it."""
    inner = values.get("text_config")
    if not isinstance(inner, Mapping):
        return values
    kind = str(inner.get("model_type") or values.get("model_type"))
    inherited = {key: values[key] for key in _INHERITED if key in values}
    renamed = {"model_type": TEXT_TYPES[kind], "architectures": None} if kind in TEXT_TYPES else {}
    return {**inherited, **inner, "model_type": kind, **renamed}


def from_config(values: Mapping[str, Any], *, name: str, where: str = "") -> Decoder:
    where, text = where or name, text_model(values)
    family = _family(text, where)
    config = Config(text, where, family.defaults, family.spellings)

    def optional(key: str, otherwise: int) -> int:
        return _optional(config, family, key) or otherwise

    width = config.size("hidden_size", most=_MAX_SIZE)
    heads = config.size("num_attention_heads", most=_MAX_SIZE)
    if width % heads and not optional("head_dim", 0):
        raise config.error(
            "hidden_size", f"it must be a multiple of {config.quote('num_attention_heads')}."
        )
    kv_heads = optional("num_key_value_heads", heads)
    if heads % kv_heads:
        raise config.error(
            "num_key_value_heads", f"it must divide {config.quote('num_attention_heads')}."
        )
    layers = config.size("num_hidden_layers", most=_MAX_LAYERS)
    inner_width = config.size("intermediate_size", most=_MAX_SIZE, unset=4 * width)
    positions = config.size("max_position_embeddings", most=_MAX_SIZE)
    qkv_bias, output_bias, feed_forward_bias = (
        _flag(config, bias) if isinstance(bias, str) else bias for bias in family.biases
    )
    stored = text.get("quantization_config")
    return Decoder(
        name=name,
        width=width,
        heads=heads,
        kv_heads=kv_heads,
        head_dim=optional("head_dim", width // heads),
        inner_width=inner_width,
        vocabulary=config.size("vocab_size", most=_MAX_SIZE),
        max_positions=positions,
        windows=_windows(config, family, layers),
        embedding_width=optional("word_embed_proj_dim", width),
        position_rows=positions + family.spare_positions if family.classic else 0,
        activation=ACTIVATIONS[config.choice("hidden_act", ACTIVATIONS)],
        gated=not family.classic,
        norm="layer" if family.classic else "rms",
        qk_norm=family.qk_norm,
        qkv_bias=qkv_bias,
        output_bias=output_bias,
        feed_forward_bias=feed_forward_bias,
        tied=_flag(config, "tie_word_embeddings"),
        experts=_experts(config, family, layers, inner_width),
        quantisation=quantisation.from_config(stored, where) if stored else None,
        warnings=tuple(_assumptions(values, config, family)),
    )


def _family(values: Mapping[str, Any], where: str) -> Family:
    config, kind = Config(values, where, {}, {}), values.get("model_type")
    if not isinstance(kind, str) or kind not in FAMILIES:
        raise config.error(
            "model_type", f"the decoders that are modelled are {', '.join(FAMILIES)}."
        )
    family, names = FAMILIES[kind], values.get("architectures")
    known = [family.prefix + ending for ending in _CLASSES]
    if names and not (isinstance(names, list) and spelt(names[0], known) in known):
        raise config.error(
            "architectures", f"of the type {kind} only the plain language model is modelled."
        )
    foreign = ("add_cross_attention", *(() if "num_experts" in family.defaults else _EXPERT_KEYS))
    for key in foreign:
        if values.get(key):
            raise config.error(key, f"that is not modelled in a decoder of the type {kind}.")
    return family


def _optional(config: Config, family: Family, key: str) -> int | None:
    """A size that may be null or 0, or that this family does not have."""
    if key not in family.defaults or config.get(key) is None:
        return None
    return config.size(key, least=0, most=_MAX_SIZE)


def _flag(config: Config, key: str) -> bool:
    return config.get(key) is not None and config.flag(key)


def _windows(config: Config, family: Family, layers: int) -> tuple[int | None, ...]:
    window = _optional(config, family, "sliding_window")
    switched = "use_sliding_window" in family.defaults
    if not window or (switched and not _flag(config, "use_sliding_window")):
        window = None
    types = config.get("layer_types") if "layer_types" in family.defaults else None
    if types is None:
        first = _optional(config, family, "max_window_layers") or 0
        sliding = range(first, layers, 2 if family.alternates else 1)
        return tuple(window if index in sliding else None for index in range(layers))
    if not isinstance(types, list) or any(kind not in _LAYER_TYPES for kind in types):
        raise config.error("layer_types", f"only {' and '.join(_LAYER_TYPES)} are modelled.")
    if len(types) != layers:
        raise config.error("layer_types", f"it must have an entry for each of {layers} layers.")
    return tuple(window if kind == "sliding_attention" else None for kind in types)


def _experts(config: Config, family: Family, layers: int, inner_width: int) -> Experts | None:
    if "num_experts" not in family.defaults:
        return None
    count = config.size("num_experts", most=_MAX_SIZE)
    step = _optional(config, family, "decoder_sparse_step") or 1
    plain = (config.get("mlp_only_layers") if "mlp_only_layers" in family.defaults else None) or []
    if not isinstance(plain, list):
        raise config.error("mlp_only_layers", "it must be a list of layer numbers.")
    return Experts(
        count=count,
        active=config.size("num_experts_per_tok", most=count),
        inner_width=_optional(config, family, "moe_intermediate_size") or inner_width,
        shared_width=_optional(config, family, "shared_expert_intermediate_size") or 0,
        layers=sum(index not in plain for index in range(step - 1, layers, step)),
    )


def _assumptions(values: Mapping[str, Any], config: Config, family: Family) -> Iterator[str]:
    if absent := [key for key in _MAIN_SIZES if key not in config and family.defaults[key]]:
        yield f"The config leaves sizes to their defaults: {', '.join(map(config.quote, absent))}."
    if values.get("text_config"):
        yield "Only the language model in text_config is timed, without what encodes other inputs."
    if values.get("auto_map"):
        yield "The model has code of its own, which may differ from the standard class."
