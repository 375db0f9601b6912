"""Reading a decoder from the values of a Hugging Face config.json."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from cyclebed.inputs.spelling import spelt
from cyclebed.models.decoders import quantisation
from cyclebed.models.decoders.decoder import Decoder, Experts, Latent
from cyclebed.models.decoders.families import FAMILIES, TEXT_TYPES, Family
from cyclebed.models.huggingface import ACTIVATIONS
from cyclebed.models.huggingface.config import MAX_LAYERS, Config

_MAX_SIZE = 2**24  # far beyond any real model, so that only a typing mistake is refused

TEXT_ONLY = (
    "Only the language model is timed, without what encodes other inputs. Set `images` to those "
    "in a prompt."
)

_CLASSES = ("ForCausalLM", "LMHeadModel", "Model")
_INHERITED = ("quantization_config", "tie_word_embeddings")
_EXPERT_KEYS = ("num_experts", "num_local_experts", "n_routed_experts")


def text_model(values: Mapping[str, Any]) -> Mapping[str, Any]:
    """The language model's config: `text_config` in a multimodal model, and otherwise all of it."""
    inner = values.get("text_config")
    if not isinstance(inner, Mapping):
        if "hidden_size" not in values or str(values.get("model_type")) not in TEXT_TYPES:
            return values
        inner = values  # older multimodal files have its keys at the top
    kind = str(inner.get("model_type") or values.get("model_type"))
    inherited = {key: values[key] for key in _INHERITED if key in values}
    renamed = {"model_type": TEXT_TYPES[kind], "architectures": None} if kind in TEXT_TYPES else {}
    return {**inherited, **inner, "model_type": kind, **renamed}


def from_config(
    values: Mapping[str, Any],
    *,
    name: str,
    where: str = "",
    sidecar: Mapping[str, Any] | None = None,
) -> Decoder:
    """`sidecar` holds the values of the hf_quant_config.json beside the config, if there is one."""
    where, text = where or name, text_model(values)
    family = _family(text, where)
    config = Config(text, where, family.defaults, family.spellings)

    width = config.size("hidden_size", most=_MAX_SIZE)
    heads = config.size("num_attention_heads", most=_MAX_SIZE)
    latent = _latent(config)
    head_dim = _head_dim(config, width, heads, latent)
    kv_heads = _optional(config, "num_key_value_heads", heads)
    if heads % kv_heads:
        raise config.error(
            "num_key_value_heads", f"it must divide {config.quote('num_attention_heads')}."
        )
    layers = config.size("num_hidden_layers", most=MAX_LAYERS)
    inner_width = config.size("intermediate_size", most=_MAX_SIZE, unset=4 * width)
    positions = config.size("max_position_embeddings", most=_MAX_SIZE)
    qk_norm, qkv_bias, output_bias, feed_forward_bias = (
        _flag(config, flag) if isinstance(flag, str) else flag
        for flag in (family.qk_norm, *family.biases)
    )
    checkpoint = quantisation.read(text.get("quantization_config"), sidecar, layers, where)
    return Decoder(
        name=name,
        width=width,
        heads=heads,
        kv_heads=kv_heads,
        head_dim=head_dim,
        inner_width=inner_width,
        vocabulary=config.size("vocab_size", most=_MAX_SIZE),
        max_positions=positions,
        windows=_windows(config, family, layers),
        embedding_width=_optional(config, "word_embed_proj_dim", width),
        position_rows=positions + family.spare_positions if family.classic else 0,
        activation=ACTIVATIONS[config.choice("hidden_act", ACTIVATIONS)],
        gated=not family.classic,
        norm="layer" if family.classic else "rms",
        qk_norm=qk_norm,
        qkv_bias=qkv_bias,
        output_bias=output_bias,
        feed_forward_bias=feed_forward_bias,
        tied=_flag(config, "tie_word_embeddings"),
        qk_norm_scales=family.qk_norm_scales,
        post_norms=family.post_norms,
        latent=latent,
        experts=_experts(config, family, layers, inner_width),
        quantisation=checkpoint.weights,
        kv_dtype=checkpoint.kv_dtype,
        warnings=(*_assumptions(values, config), *checkpoint.warnings),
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
    for key, value in family.fixed.items():
        if values.get(key) not in (None, value):
            raise config.error(key, f"only {json.dumps(value)} is modelled.")
    return family


def _optional(config: Config, key: str, otherwise: int = 0) -> int:
    """A size, or `otherwise` if it is null or 0, or this model type does not have it."""
    if not config.applies(key) or config.get(key) is None:
        return otherwise
    return config.size(key, least=0, most=_MAX_SIZE) or otherwise


def _flag(config: Config, key: str) -> bool:
    return config.get(key) is not None and config.flag(key)


def _numbers(config: Config, key: str) -> list[int] | None:
    """A list, or None if it is null, or this model type does not have it."""
    numbers = config.get(key) if config.applies(key) else None
    if numbers is None or (
        isinstance(numbers, list) and all(n in range(MAX_LAYERS) for n in numbers)
    ):
        return numbers
    raise config.error(key, "it must be a list of whole numbers.")


def _latent(config: Config) -> Latent | None:
    if not config.applies("kv_lora_rank"):
        return None
    return Latent(
        query_rank=_optional(config, "q_lora_rank"),
        kv_rank=config.size("kv_lora_rank", most=_MAX_SIZE),
        rope_dim=config.size("qk_rope_head_dim", most=_MAX_SIZE),
        value_dim=config.size("v_head_dim", most=_MAX_SIZE),
    )


def _head_dim(config: Config, width: int, heads: int, latent: Latent | None) -> int:
    if latent:
        return config.size("qk_nope_head_dim", most=_MAX_SIZE) + latent.rope_dim
    if width % heads and not _optional(config, "head_dim"):
        raise config.error(
            "hidden_size", f"it must be a multiple of {config.quote('num_attention_heads')}."
        )
    return _optional(config, "head_dim", width // heads)


def _windows(config: Config, family: Family, layers: int) -> tuple[int | None, ...]:
    window = _optional(config, "sliding_window") or None
    if window and config.applies("use_sliding_window") and not _flag(config, "use_sliding_window"):
        window = None
    types = config.get("layer_types") if config.applies("layer_types") else None
    if types is None:
        sliding = _sliding_layers(config, family, layers)
        return tuple(window if index in sliding else None for index in range(layers))
    known = "full_attention", family.window_type
    if not isinstance(types, list) or any(kind not in known for kind in types):
        raise config.error("layer_types", f"only {' and '.join(known)} are modelled.")
    if len(types) != layers:
        raise config.error("layer_types", f"it must have an entry for each of {layers} layers.")
    return tuple(window if kind == family.window_type else None for kind in types)


def _sliding_layers(config: Config, family: Family, layers: int) -> list[int]:
    """The layers that have a window, in a file without `layer_types`."""
    if rotated := _numbers(config, "no_rope_layers"):  # despite its name, 1 is a layer with RoPE
        if len(rotated) != layers:
            raise config.error(
                "no_rope_layers", f"it must have an entry for each of {layers} layers."
            )
        return [index for index in range(layers) if rotated[index]]
    every = family.full_every
    if isinstance(every, str):
        every = config.size(every, most=_MAX_SIZE)
    border = _optional(config, "max_window_layers")
    span = range(min(border, layers)) if family.windows_first else range(border, layers)
    return [index for index in span if not every or (index + 1) % every]


def _experts(config: Config, family: Family, layers: int, inner_width: int) -> Experts | None:
    if not config.applies("num_experts"):
        return None
    count = config.size("num_experts", most=_MAX_SIZE)
    if config.applies("moe_intermediate_size"):
        inner_width = config.size("moe_intermediate_size", most=_MAX_SIZE)
    shared_width = _optional(config, "n_shared_experts") * inner_width
    return Experts(
        count=count,
        active=config.size("num_experts_per_tok", most=count),
        inner_width=inner_width,
        shared_width=_optional(config, "shared_expert_intermediate_size", shared_width),
        layers=_expert_layers(config, layers),
        shared_gate=family.shared_gate,
    )


def _expert_layers(config: Config, layers: int) -> int:
    if (listed := _numbers(config, "moe_layers")) is not None:
        return sum(index in listed for index in range(layers))
    first = _optional(config, "first_k_dense_replace")
    step = _optional(config, "decoder_sparse_step", 1)
    plain = _numbers(config, "mlp_only_layers") or []
    return sum(index not in plain for index in range(first + step - 1, layers, step))


def _assumptions(values: Mapping[str, Any], config: Config) -> Iterator[str]:
    yield from config.default_warnings()
    if values.get("text_config") or values.get("vision_config"):
        yield TEXT_ONLY
    if values.get("auto_map"):
        yield "The model has code of its own, which may differ from the standard class."
