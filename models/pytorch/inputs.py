"""The inputs that a class of transformers takes, and their sizes for one sample."""

from collections.abc import Mapping, Sequence
from typing import Any

from cyclebed.models.input_shapes import checked_count
from cyclebed.models.shapes import DEFAULT_SEQ_LEN, Shape, spell
from cyclebed.sim.errors import InputError

_USUAL_SIDE = 224
_USUAL_SOUND_S, _USUAL_SAMPLE_RATE = 10, 16_000


def example_shapes(
    main: str,
    takes: Sequence[str],
    config: Mapping[str, Any],
    preprocessing: Mapping[str, Any],
    seq_len: int | None,
    given: Mapping[str, Any],
    notes: list[str],
) -> dict[str, Shape]:
    """`takes` are the parameters of its `forward`. What has to be assumed is added to `notes`.

    Other names in `given` are left to the reader, for sizes that depend on the data.
    """
    shapes = {}
    for name, shape in given.items():
        if name not in takes:
            continue
        if not isinstance(shape, Sequence):
            raise InputError(f"shapes must give the whole shape of {name}, as in 1x128.")
        shapes[name] = tuple(checked_count(size, "each size", name) for size in shape)
    both = {"input_ids", "pixel_values"} <= set(takes) and "vision_config" in config
    for name in ["input_ids", "pixel_values"] if both else [main]:
        if name not in shapes:
            shapes[name] = _usual(name, config, preprocessing, seq_len)
            if name != "input_ids":
                notes.append(f"{name} is taken to be {spell(shapes[name])}. Set it with `shapes`.")
    if "input_ids" in shapes and "attention_mask" in takes:
        shapes.setdefault("attention_mask", shapes["input_ids"])
    if "decoder_input_ids" in takes and config.get("is_encoder_decoder"):
        length = seq_len or min(
            DEFAULT_SEQ_LEN, config.get("max_target_positions", DEFAULT_SEQ_LEN)
        )
        shapes.setdefault("decoder_input_ids", shapes.get("input_ids", (1, length)))
    if seq_len and not shapes.keys() & {"input_ids", "decoder_input_ids"}:
        raise InputError(f"seq_len = {seq_len} does not apply. Give {main}'s shape with `shapes`.")
    return shapes


def _usual(
    name: str, config: Mapping[str, Any], preprocessing: Mapping[str, Any], seq_len: int | None
) -> Shape:
    own = config.get("vision_config") or config.get("encoder") or config
    if name == "input_ids":
        positions = (config.get("text_config") or config).get("max_position_embeddings") or -1
        if seq_len and 0 < positions < seq_len:
            raise InputError(f"seq_len is {seq_len}, and it takes at most {positions} tokens.")
        return 1, seq_len or min(DEFAULT_SEQ_LEN, positions if positions > 0 else DEFAULT_SEQ_LEN)
    if name == "pixel_values":
        frames = [own["num_frames"]] if "num_frames" in own else []
        return 1, *frames, own.get("num_channels", 3), *_image_sides(own, preprocessing)
    if name == "input_values" and "num_mel_bins" in own:
        return 1, own["max_length"], own["num_mel_bins"]
    if name == "input_values":
        return 1, _USUAL_SOUND_S * preprocessing.get("sampling_rate", _USUAL_SAMPLE_RATE)
    if name == "input_features" and {"num_mel_bins", "max_source_positions"} <= own.keys():
        return 1, own["num_mel_bins"], 2 * own["max_source_positions"]
    raise InputError(f"give the shape of its input, as in --shape {name}=1x100x80.")


def _image_sides(config: Mapping[str, Any], preprocessing: Mapping[str, Any]) -> Shape:
    """As its image processor leaves them. Where only the shorter is set, an image is 4 by 3."""
    cropped = preprocessing.get("crop_size") if preprocessing.get("do_center_crop", True) else None
    size = cropped or preprocessing.get("size") or config.get("image_size") or _USUAL_SIDE
    if isinstance(size, Mapping) and "height" not in size:
        short = size.get("shortest_edge") or size["longest_edge"]
        return short, min(4 * short // 3, size.get("longest_edge") or short)
    if isinstance(size, Mapping):
        return size["height"], size["width"]
    return (size, size) if isinstance(size, int) else tuple(size)
