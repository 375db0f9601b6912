"""Latent diffusion: text encoders, a denoiser for each step and half of the guidance, and a VAE."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from cyclebed.models import loader
from cyclebed.models.graph import Tensor
from cyclebed.models.huggingface.config import MAX_LAYERS, Config
from cyclebed.models.input_shapes import checked_count
from cyclebed.models.staged import layers, seq2seq, unet, vision
from cyclebed.models.staged.layers import Context, Stack
from cyclebed.models.staged.stage import Part, Settings, Stage, Staged
from cyclebed.sim.errors import InputError

_MOST = 2**20
_UNET = "UNet2DConditionModel"
_PIXART = ("PixArtTransformer2DModel", "Transformer2DModel")  # older files have the second
_PIPELINES = re.compile(
    "(StableDiffusion(XL)?(|Img2Img|Inpaint|InstructPix2Pix|Upscale)|PixArt(Alpha|Sigma))Pipeline"
)
"""The classes whose work is known."""
_FROM_AN_IMAGE = re.compile("Img2Img|Inpaint")
_TIMED = ("unet", "transformer", "vae", "text_encoder", "text_encoder_2")
_NO_NETWORK = re.compile("scheduler|tokenizer|feature_extractor|processor")
_DEFAULTS = {
    "layers_per_block": 2, "transformer_layers_per_block": 1, "attention_head_dim": 8,
    "mid_block_type": "UNetMidBlock2DCrossAttn", "latent_channels": 4,
}  # fmt: skip
_STEPS = {"unet": 50, "transformer": 20}  # the defaults of diffusers' pipelines
_CLIP_TOKENS, _T5_TOKENS, _SIGMA_TOKENS = 77, 120, 300


def _clip(layers: int, width: int) -> dict[str, Any]:
    sizes = {
        "hidden_size": width,
        "num_attention_heads": width // 64,
        "intermediate_size": 4 * width,
    }
    return {"num_hidden_layers": layers, "vocab_size": 49408, **sizes}


_T5_XXL = {
    "model_type": "t5", "num_layers": 24, "d_model": 4096, "num_heads": 64, "d_kv": 64,
    "d_ff": 10240, "feed_forward_proj": "gated-gelu", "vocab_size": 32128,
}  # fmt: skip
_USUAL_ENCODERS = {
    768: ("CLIP ViT-L", [_clip(12, 768)]),
    1024: ("OpenCLIP ViT-H", [_clip(23, 1024)]),
    1280: ("OpenCLIP ViT-bigG", [_clip(32, 1280)]),
    2048: ("CLIP ViT-L and OpenCLIP ViT-bigG", [_clip(12, 768), _clip(32, 1280)]),
    4096: ("T5-XXL", [_T5_XXL]),
}
"""By the width that the denoiser attends to."""


def read(source: str | Path, values: Mapping[str, Any], settings: Settings) -> Staged:
    """From a pipeline's model_index.json, or from its denoiser's config alone."""
    if settings.tp > 1:
        raise InputError(f"tp = {settings.tp}: a diffusion model is not sharded, so tp must be 1.")
    pipeline = _Pipeline(source, values)
    denoiser, vae, batch = pipeline.denoiser, pipeline.vae, settings.sizes.batch
    scale, channels = unet.vae_scale(vae), vae.size("latent_channels", most=_MOST)
    image = _image(pipeline, settings, scale)
    sides = image[0] // scale, image[1] // scale
    context = Context(settings.sizes.seq_len or pipeline.usual_tokens(), pipeline.text_width)
    halves = 2 if settings.guidance else 1

    latent, pixels = (
        Tensor("latent", (batch, channels, *sides)),
        Tensor("image", (batch, 3, *image)),
    )
    noisy = replace(latent, shape=(batch, denoiser.size("in_channels", most=_MOST), *sides))
    stages = [replace(x, times=halves) for x in _text_encoders(pipeline, settings, context.length)]
    # With twice the channels it is given an image's latent too, and with more also a mask.
    if noisy.shape[1] >= 2 * channels or _FROM_AN_IMAGE.search(pipeline.name):
        stages.append(
            Stage("vae_encoder", (*unet.vae_encoder(vae, settings, image),), (pixels,), (latent,))
        )
    build = unet.unet if pipeline.kind == "unet" else _transformer
    parts = tuple(build(denoiser, settings, sides, context.length))
    inputs = noisy, Tensor("text", (batch, *context))
    is_edit = noisy.shape[1] == 2 * channels  # which is guided by the image, and by the text
    passes = 3 if is_edit and settings.guidance else halves
    stages.append(Stage("denoiser", parts, inputs, (latent,), times="steps", copies=passes))
    stages.append(Stage("vae", (*unet.vae_decoder(vae, settings, sides),), (latent,), (pixels,)))
    name, warnings = loader.name_of(source), tuple(pipeline.warnings)
    family = "diffusion" if pipeline.kind == "unet" else "diffusion-transformer"
    return Staged(name, family, tuple(stages), warnings, _STEPS[pipeline.kind])


class _Pipeline:
    """The configs of its components. Those that are not there are taken to be the usual ones."""

    def __init__(self, source: str | Path, index: Mapping[str, Any]) -> None:
        self._source, self._index, self.warnings = source, index, list[str]()
        self.name = str(index["_class_name"])
        found = self._component("unet") or self._component("transformer")
        self.denoiser = config = found or Config(index, str(source), _DEFAULTS, {})
        self.kind = "unet" if config.get("_class_name") == _UNET else "transformer"
        is_pixart = config.get("_class_name") in _PIXART and "caption_channels" in config
        if self.kind != "unet" and not is_pixart:
            raise config.error(
                "_class_name",
                f"the denoisers that are modelled are {_UNET} and PixArt's. Export the parts of "
                "another pipeline to ONNX, and list them as stages.",
            )
        key = "cross_attention_dim" if self.kind == "unet" else "caption_channels"
        width = config.get(key)
        self.text_width = checked_count(
            width[0] if width and isinstance(width, list) else width, key, config.where
        )
        self.vae = self._component("vae") or self._usual_vae()
        own = filter(None, map(self._component, ("text_encoder", "text_encoder_2")))
        self.text_encoders = list(own) or self._usual_encoders()
        if found:
            self._warn_of_the_rest()

    def usual_tokens(self) -> int:
        if self.kind == "unet" or "Alpha" in self.name:
            return _CLIP_TOKENS if self.kind == "unet" else _T5_TOKENS
        if "Sigma" not in self.name:
            self.warnings.append(
                f"A prompt is taken to be padded to {_SIGMA_TOKENS} tokens, as for PixArt-Sigma. "
                f"For PixArt-Alpha, set seq_len to {_T5_TOKENS}."
            )
        return _SIGMA_TOKENS

    def _warn_of_the_rest(self) -> None:
        if not _PIPELINES.fullmatch(self.name):
            self.warnings.append(
                f"What a {self.name} does is not known. Only the usual stages are timed, so a "
                "request may take far longer."
            )
        others = (x for x in self._index if x not in _TIMED and not _NO_NETWORK.search(x))
        if untimed := ", ".join(filter(self._has, others)):
            self.warnings.append(
                f"These components are not timed, nor counted in memory: {untimed}."
            )

    def _has(self, name: str) -> bool:
        return isinstance(entry := self._index.get(name), list) and all(entry)

    def _component(self, name: str) -> Config | None:
        if not self._has(name):
            return None
        if not (values := loader.values_beside(self._source, f"{name}/config.json")):
            raise InputError(f"{self._source} lists a {name}, but has no {name}/config.json.")
        return Config(values, f"{self._source}, {name}", _DEFAULTS, {})

    def _usual_vae(self) -> Config:
        # One that is given three channels of a small image is an upscaler, with a level fewer.
        given, made = (self.denoiser.size(f"{x}_channels", most=_MOST) for x in ("in", "out"))
        widths = [128, 256, 512, 512][: 3 if given == made + 3 else 4]
        self.warnings.append(
            "The config is the denoiser's alone, so Stable Diffusion's VAE is assumed."
        )
        return Config({"block_out_channels": widths}, "the usual VAE", _DEFAULTS, {})

    def _usual_encoders(self) -> list[Config]:
        title, encoders = _USUAL_ENCODERS.get(self.text_width, ("", []))
        self.warnings.append(
            f"The text is taken to be encoded by {title}."
            if encoders
            else f"No usual text encoder is {self.text_width} wide, so none is timed."
        )
        return [Config(each, title, {}, {}) for each in encoders]


def _image(pipeline: _Pipeline, settings: Settings, scale: int) -> tuple[int, int]:
    where, shapes = pipeline.denoiser.where, settings.sizes.shapes
    if not shapes:
        height, width = pipeline.denoiser.sides("sample_size", most=_MOST)
        return height * scale, width * scale
    sides = shapes.get("image")
    if len(shapes) > 1 or isinstance(sides, int | None) or len(sides) != 2:
        raise InputError(f"{where}: its one shape is the image's height and width: image=768x512.")
    if any(checked_count(side, "a side of the image", where) % scale for side in sides):
        raise InputError(f"{where}: the sides of the image must be multiples of {scale}.")
    return sides[0], sides[1]


def _text_encoders(pipeline: _Pipeline, settings: Settings, tokens: int) -> Iterator[Stage]:
    shape = settings.sizes.batch, tokens
    for name, config in zip(
        ("text_encoder", "text_encoder_2"), pipeline.text_encoders, strict=False
    ):
        is_t5 = "d_model" in config
        stack = seq2seq.stack_of(config, "encoder") if is_t5 else vision.stack_of(config)
        words = layers.embedding(
            config.size("vocab_size", most=_MOST), stack.width, shape, settings.dtype
        )
        parts = words, layers.layers("layer", replace(stack, causal=not is_t5), settings, shape)
        yield Stage(name, parts, words.graph.inputs, (Tensor("text", (*shape, stack.width)),))


def _transformer(
    config: Config, settings: Settings, sides: tuple[int, int], tokens: int
) -> list[Part]:
    """One step of PixArt's denoiser."""
    keys = "num_attention_heads", "attention_head_dim", "patch_size", "in_channels", "out_channels"
    heads, head_dim, patch, given, made = (config.size(key, most=_MOST) for key in keys)
    width, batch, dtype = heads * head_dim, settings.sizes.batch, settings.dtype
    if sides[0] % patch or sides[1] % patch:
        raise config.error("patch_size", f"the latent is {sides[0]} x {sides[1]}.")
    shape = batch, sides[0] * sides[1] // patch**2
    count = config.size("num_layers", most=MAX_LAYERS)
    stack = Stack(count, width, heads, head_dim, 4 * width, "gelu_tanh", modulated=True)
    caption = batch, tokens, config.size("caption_channels", most=_MOST)
    return [
        layers.dense("patches", (*shape, given * patch**2), (width,), dtype),
        layers.dense("timestep", (batch, 256), (width, width, 6 * width), dtype),
        layers.dense("caption", caption, (width, width), dtype),
        layers.layers("layer", stack, settings, shape, Context(tokens, width)),
        layers.dense("pixels", (*shape, width), (made * patch**2,), dtype),
    ]
