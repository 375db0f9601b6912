"""Reading a Hugging Face config.json: the network that transformers would build from it."""

from collections.abc import Iterator, Mapping
from typing import Any

from cyclebed.inputs.spelling import spelt
from cyclebed.models.builder import GraphBuilder
from cyclebed.models.graph import Graph
from cyclebed.models.huggingface import heads
from cyclebed.models.huggingface.config import MAX_LAYERS, Config
from cyclebed.models.huggingface.families import CLIP_TOWERS, FAMILIES, Family
from cyclebed.models.huggingface.transformers import Patches, Tokens, Transformer, body
from cyclebed.models.input_shapes import image_shape, text_shape
from cyclebed.models.shapes import Sizes
from cyclebed.sim.errors import InputError

# Far beyond any real model, so that only a typing mistake is refused.
_MAX_WIDTH = 2**18
_MAX_ROWS = 2**24

ACTIVATIONS = {
    **{name: name for name in ("gelu", "relu", "relu6", "leaky_relu", "silu", "mish")},
    **{name: name for name in ("quick_gelu", "hardswish", "sigmoid", "tanh")},
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_accurate", "gelu_pytorch_tanh"), "gelu_tanh"),
    "gelu_python": "gelu",
    "swish": "silu",
}

# Options that change the work, each with what it does when it is set.
_REFUSED = {
    "add_cross_attention": "attention to a second model's output",
    "pruned_heads": "removing attention heads",
}
_IGNORED = {
    "auto_map": "the model has code of its own, which may differ from the standard class",
    "quantization_config": "the weights are taken to be unquantized",
    "output_hidden_states": "only the last layer's result is returned",
    "output_attentions": "attention weights are not returned",
    "chunk_size_feed_forward": "feed-forward layers run in one piece",
    "reorder_and_upcast_attn": "attention has the same precision as the rest",
}


def is_read(values: Mapping[str, Any]) -> bool:
    """Whether the config is for this reader, to build or to refuse, and not for PyTorch."""
    model_type = spelt(values.get("model_type"), FAMILIES)
    is_clip = model_type == "clip" and values.get("architectures") in (None, ["CLIPModel"])
    return is_clip or not isinstance(model_type, str) or model_type in FAMILIES


def from_config(
    values: Mapping[str, Any], sizes: Sizes, *, name: str, where: str = "", is_bare: bool = False
) -> Graph:
    """With `is_bare` it has no head, whatever class the config names."""
    where, net = where or name, GraphBuilder(name)
    if values.get("model_type") == "clip":
        return _clip(net, Config(values, where, {"projection_dim": 512}, {}), sizes)
    family = _family(Config(values, where, {}, {}))
    config = Config(values, where, family.defaults, family.spellings)
    task = "Model" if is_bare else _task(config, family, net)
    _refuse_options(config, family, task)
    model = _transformer(config, family, task, sizes)
    for sentence in _assumptions(values, config, model):
        net.warn(sentence)
    return net.build(**family.heads[task](net, body(net, model), model))


def _clip(net: GraphBuilder, config: Config, sizes: Sizes) -> Graph:
    """`batch` images against as many texts, or against those that `shapes` gives."""
    of_text = {key: shape for key, shape in sizes.shapes.items() if key != "pixel_values"}
    of_image = {key: shape for key, shape in sizes.shapes.items() if key == "pixel_values"}
    embeddings = []
    for side, family in CLIP_TOWERS.items():
        if not isinstance(own := config.get(f"{side}_config") or {}, Mapping):
            raise config.error(f"{side}_config", "it must be a table.")
        tower = Config(own, f"{config.where}, {side}_config", family.defaults, {})
        if side == "vision":
            chosen = Sizes(sizes.batch, None, of_image)
        elif of_text:
            chosen = Sizes(1, sizes.seq_len, of_text)
        else:
            chosen = Sizes(
                sizes.batch, sizes.seq_len or tower.size("max_position_embeddings", most=_MAX_ROWS)
            )
        with net.scope(side):
            x = heads.one_token(
                net, body(net, _transformer(tower, family, "Model", chosen)), "pooled"
            )
            x = net.dense(
                x, config.size("projection_dim", most=_MAX_WIDTH), bias=False, name="project"
            )
            embeddings.append(net.norm(x, "rms"))
    images, texts = embeddings
    logits = net.matmul(images, net.transpose(texts, (1, 0)))
    return net.build(logits_per_image=logits, image_embeds=images, text_embeds=texts)


def _family(config: Config) -> Family:
    model_type = spelt(config.get("model_type"), FAMILIES)
    if model_type is None:
        raise InputError(
            f"{config.where}: there is no model_type, so this does not look like the config.json "
            "of a transformers model."
        )
    if not isinstance(model_type, str) or model_type not in FAMILIES:
        raise config.error("model_type", 'it must be a name, such as "bert".')
    return FAMILIES[model_type]


def _task(config: Config, family: Family, net: GraphBuilder) -> str:
    """The key in `family.heads` of the class that the file names."""
    names, usual = config.get("architectures"), family.prefixes[0]
    if names is None or names == []:
        net.warn(f"The config names no architectures, so this is {usual}Model, with no task head.")
        return "Model"
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise config.error("architectures", f'it must be a list such as ["{usual}Model"].')
    tasks = {prefix + task: task for prefix in family.prefixes for task in family.heads}
    names = [spelt(name, tasks) for name in names]
    if names[0] not in tasks:
        supported = ", ".join(usual + task for task in family.heads)
        raise config.error("architectures", f"the supported classes of its type are {supported}.")
    if len(set(names)) > 1:
        net.warn(f"The config names several architectures. This is the first, {names[0]}.")
    return tasks[names[0]]


def _refuse_options(config: Config, family: Family, task: str) -> None:
    for name, feature in _REFUSED.items():
        if config.get(name):
            raise config.error(name, f"{feature} is not modelled. Export the model to ONNX.")
    only = {"position_embedding_type": "absolute"}
    if task == "ForMultipleChoice":
        only |= {key: value for key, value in family.defaults.items() if key.startswith("summary")}
    for name, value in only.items():
        if config.get(name) not in (None, value):
            raise config.error(name, f"only {value!r} is modelled. Export the model to ONNX.")


def _assumptions(values: Mapping[str, Any], config: Config, model: Transformer) -> Iterator[str]:
    yield from config.default_warnings()
    for name, instead in _IGNORED.items():
        if values.get(name):
            yield f"The config's {name} is not applied: {instead}."
    if isinstance(model.source, Patches):
        height, width = model.source.shape[2:]
        if (height, width) != config.sides("image_size", most=_MAX_WIDTH):
            yield (
                f"The model was made for {config.quote('image_size')}. At {height} x {width}, "
                "its position table is taken to be interpolated ahead of time."
            )


def _transformer(config: Config, family: Family, task: str, sizes: Sizes) -> Transformer:
    has = config.applies
    width = config.size("hidden_size", most=_MAX_WIDTH)
    head_count = config.size("num_attention_heads", most=_MAX_WIDTH)
    if width % head_count:
        raise config.error(
            "hidden_size", f"it must be a multiple of {config.quote('num_attention_heads')}."
        )
    pooler_width, pooler_activation = width, family.pooler_activation
    if has("pooler_act"):
        pooler_width = config.size("pooler_output_size", most=_MAX_WIDTH, unset=width)
        pooler_activation = ACTIVATIONS[config.choice("pooler_act", ACTIVATIONS)]
    source = _tokens(config, family, width, sizes) if has("vocab_size") else _patches(config, sizes)
    labelled = task.endswith("Classification") or task == "ForPreTraining"
    return Transformer(
        source=source,
        width=width,
        heads=head_count,
        inner_width=config.size("intermediate_size", most=_MAX_WIDTH, unset=4 * width),
        activation=ACTIVATIONS[config.choice("hidden_act", ACTIVATIONS)],
        layers=_layers(config, shared=has("num_hidden_groups")),
        pre_norm=family.pre_norm,
        causal=config.flag("is_decoder") if has("is_decoder") else family.causal,
        qkv_bias=config.flag("qkv_bias") if has("qkv_bias") else True,
        pooler_width=pooler_width,
        pooler_activation=pooler_activation,
        labels=_labels(config) if labelled else 0,
        tied_decoder=has("tie_word_embeddings") and config.flag("tie_word_embeddings"),
    )


def _tokens(config: Config, family: Family, width: int, sizes: Sizes) -> Tokens:
    has = config.applies
    shape = text_shape(sizes, config.where)
    positions = config.size("max_position_embeddings", most=_MAX_ROWS)
    longest = positions
    if family.positions_skip_padding:  # the first real token comes after the padding's row
        longest -= config.size("pad_token_id", least=0, most=_MAX_ROWS) + 1
    if shape[1] > longest:
        raise config.error(
            "max_position_embeddings",
            f"seq_len is {shape[1]}. This model takes at most {max(longest, 0)} tokens.",
        )
    table_width = config.size("embedding_size", most=_MAX_WIDTH) if has("embedding_size") else width
    return Tokens(
        shape=shape,
        vocabulary=config.size("vocab_size", most=_MAX_ROWS),
        positions=positions,
        width=table_width,
        token_types=has("type_vocab_size") and config.size("type_vocab_size", most=_MAX_ROWS) > 0,
        positions_skip_padding=family.positions_skip_padding,
        projected=family.always_projected or table_width != width,
    )


def _patches(config: Config, sizes: Sizes) -> Patches:
    channels = config.size("num_channels", most=_MAX_WIDTH)
    usual = (channels, *config.sides("image_size", most=_MAX_WIDTH))
    shape = image_shape(sizes, config.where, "pixel_values", usual)
    patch = config.sides("patch_size", most=_MAX_WIDTH)
    if patch[0] > shape[2] or patch[1] > shape[3]:
        raise config.error("patch_size", f"the image is only {shape[2]} x {shape[3]}.")
    return Patches(shape=shape, patch=patch)


def _layers(config: Config, *, shared: bool) -> tuple[str, ...]:
    """The name of each layer's weights."""
    steps = config.size("num_hidden_layers", most=MAX_LAYERS)
    if not shared:
        return tuple(f"layer{index}" for index in range(steps))
    # At each of its steps ALBERT runs a whole group of layers, and neighbouring steps share one.
    groups = config.size("num_hidden_groups", most=MAX_LAYERS)
    per_group = config.size("inner_group_num", most=MAX_LAYERS // steps)
    return tuple(
        f"group{step * groups // steps}.layer{index}"
        for step in range(steps)
        for index in range(per_group)
    )


def _labels(config: Config) -> int:
    if "id2label" not in config:
        if "num_labels" not in config:
            config.get("id2label")  # a misspelled table must not pass for the default of two
        return config.size("num_labels", most=_MAX_ROWS, unset=2)
    names = config.get("id2label")
    if not isinstance(names, Mapping) or not names:
        raise config.error("id2label", 'it must name the labels, as in {"0": "no", "1": "yes"}.')
    if "num_labels" in config and config.size("num_labels", most=_MAX_ROWS) != len(names):
        raise config.error("num_labels", f"id2label has {len(names)} labels. Remove one of them.")
    return len(names)
