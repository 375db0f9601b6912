"""Encoder-decoders: the encoder runs once, and the decoder for each token that is put out."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from cyclebed.models import loader
from cyclebed.models.builder import GraphBuilder
from cyclebed.models.graph import DTYPE_BYTES, Tensor
from cyclebed.models.huggingface import ACTIVATIONS
from cyclebed.models.huggingface.config import MAX_LAYERS, Config
from cyclebed.models.input_shapes import text_shape
from cyclebed.models.shapes import ceil_div
from cyclebed.models.staged import layers
from cyclebed.models.staged.layers import Context, Stack
from cyclebed.models.staged.stage import Part, Settings, Stage, Staged
from cyclebed.sim.errors import InputError

_MOST = 2**24  # far beyond any real model, so that only a typing mistake is refused
_T5 = ("t5", "mt5", "umt5")
_LIKE_BART = ("whisper", "bart", "mbart", "marian", "pegasus", "m2m_100", "blenderbot")
_GENERATING = ("ForConditionalGeneration", "WithLMHeadModel", "MTModel")
_DEFAULTS = {"feed_forward_proj": "relu", "activation_function": "gelu"}


def generates(values: Mapping[str, Any]) -> bool:
    """A config that names another class, such as a classifier, is of a network of one pass."""
    names = values.get("architectures") or _GENERATING
    is_known = values.get("model_type") in (*_T5, *_LIKE_BART)
    return is_known and isinstance(names, list | tuple) and str(names[0]).endswith(_GENERATING)


def read(source: str | Path, values: Mapping[str, Any], settings: Settings) -> Staged:
    config, dtype, beams = (
        Config(values, str(source), _DEFAULTS, {}),
        settings.dtype,
        settings.beams,
    )
    encoder, decoder = (stack_of(config, side) for side in ("encoder", "decoder"))
    vocabulary, batch = config.size("vocab_size", most=_MOST), settings.sizes.batch
    if "num_mel_bins" in config:
        sound, front = _sound(config, encoder.width, settings)
        given, length = sound, sound.shape[-1] // 2
    else:
        batch, length = text_shape(settings.sizes, config.where)
        _check_length(config, "max_position_embeddings", "seq_len", length)
        given = Tensor("input_ids", (batch, length), "int64")
        front = layers.embedding(vocabulary, encoder.width, (batch, length), dtype)
    for key in ("max_target_positions", "max_position_embeddings"):
        _check_length(config, key, "output_tokens", settings.most_tokens)

    own_width, rows = decoder.own_width(settings.tp), batch * beams
    crossed = layers.dense("cross_keys", (batch, length, encoder.width), (2 * own_width,), dtype)
    encoding = front, layers.layers("encoder", encoder, settings, (batch, length))
    context = Context(length, encoder.width)
    head = _head(rows, decoder, ceil_div(vocabulary, settings.tp), settings)
    decoding = [
        layers.embedding(vocabulary, decoder.width, (rows, 1), dtype),
        layers.layers("decoder", decoder, settings, (rows, 1), context, settings.most_tokens),
        head,
    ]
    position_bytes = 2 * decoder.layers * rows * own_width * DTYPE_BYTES[dtype]
    sent = ["token", "position"]
    if beams > 1:
        sent.append("beam")
        cache = (rows, 2 * own_width * settings.most_tokens)
        decoding.append(_reordering(cache, dtype)._replace(layers=decoder.layers))
    stages = (
        Stage("encoder", (*encoding, crossed._replace(layers=decoder.layers)), (given,), ()),
        Stage(
            "decoder",
            tuple(decoding),
            tuple(Tensor(name, (rows,), "int64") for name in sent),
            head.graph.outputs,
            times="output_tokens",
            kept_bytes=position_bytes * (length + settings.most_tokens),
            searched=rows * vocabulary if beams > 1 else 0,
        ),
    )
    return Staged(loader.name_of(source), "other" if "num_mel_bins" in config else "encdec", stages)


def stack_of(config: Config, side: str) -> Stack:
    """Of the `encoder` or the `decoder`."""
    width = config.size("d_model", most=_MOST)
    if config.get("model_type") not in _T5:
        heads = config.size(f"{side}_attention_heads", most=width)
        inner_width = config.size(f"{side}_ffn_dim", most=_MOST)
        activation = ACTIVATIONS[config.choice("activation_function", ACTIVATIONS)]
        count = config.size(f"{side}_layers", most=MAX_LAYERS)
        return Stack(count, width, heads, width // heads, inner_width, activation)
    kinds = [f"{gate}{name}" for name in ACTIVATIONS for gate in ("", "gated-")]
    gate, _, activation = config.choice("feed_forward_proj", kinds).rpartition("-")
    is_own = side == "decoder" and "num_decoder_layers" in config
    count = config.size("num_decoder_layers" if is_own else "num_layers", most=MAX_LAYERS)
    heads, head_dim, inner_width = (
        config.size(x, most=_MOST) for x in ("num_heads", "d_kv", "d_ff")
    )
    stack = Stack(count, width, heads, head_dim, inner_width, ACTIVATIONS[activation], bool(gate))
    return replace(stack, norm="rms", bias=False, relative_positions=True)


def _check_length(config: Config, key: str, what: str, length: int) -> None:
    if key in config and length > config.size(key, most=_MOST):
        raise config.error(key, f"{what} goes up to {length:,}. Give it less, or a `max`.")


def _sound(config: Config, width: int, settings: Settings) -> tuple[Tensor, Part]:
    """Two convolutions over a spectrogram, which is always padded to the same length."""
    if settings.sizes.seq_len or settings.sizes.shapes:
        raise InputError(
            f"{config.where} always encodes one window of sound, so it takes no seq_len or shapes."
        )
    bins, positions = (config.size(x, most=_MOST) for x in ("num_mel_bins", "max_source_positions"))
    net = GraphBuilder("sound")
    x = sound = net.input("input_features", (settings.sizes.batch, bins, 2 * positions))
    for stride in (1, 2):
        x = net.pointwise("gelu", net.conv(x, width, 3, stride=stride, padding=1))
    places = net.constant("position.weight", (positions, width))
    return sound, Part(net.build(net.pointwise("add", net.transpose(x, (0, 2, 1)), places)))


def _head(rows: int, stack: Stack, vocabulary: int, settings: Settings) -> Part:
    """A greedy choice is made on the device. A beam search needs all logits on the host."""
    net = GraphBuilder("head")
    x = net.norm(net.input("hidden", (rows, stack.width), settings.dtype), stack.norm)
    logits = net.dense(x, vocabulary, bias=False, name="logits")
    if settings.beams > 1:
        return Part(net.build(net.pointwise("cast", logits, dtype="fp32")))
    return Part(net.build(net.reduce("argmax", logits, -1, name="sample")))


def _reordering(shape: tuple[int, int], dtype: str) -> Part:
    """Each beam takes over the cache of the one that it continues."""
    net = GraphBuilder("reorder")
    return Part(net.build(net.copy("gather", [net.input("cache", shape, dtype)], shape)))
