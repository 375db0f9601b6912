"""The model zoo: built-in networks, which are asked for by name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from cyclebed.models import huggingface
from cyclebed.models.graph import Graph
from cyclebed.models.shapes import Sizes
from cyclebed.models.zoo import cnns, detectors, unet
from cyclebed.sim.errors import InputError, suggest


@dataclass(frozen=True, slots=True)
class Network:
    """A built-in network: one line about it, and `make(sizes, name=...)` for its graph."""

    description: str
    make: Callable[..., Graph]


def _cnn(title: str, layers: cnns.Layers) -> Network:
    return Network(f"{title}, 224 x 224 images in 1000 classes", partial(cnns.classifier, layers))


def _resnet(title: str, *depths: int, bottleneck: bool) -> Network:
    return _cnn(title, partial(cnns.resnet, depths=depths, bottleneck=bottleneck))


def _vgg(title: str, *depths: int) -> Network:
    return _cnn(title, partial(cnns.vgg, depths=depths))


def _yolov5(title: str, *, width: int, depth: int) -> Network:
    description = f"{title} detector, 640 x 640 images in 80 classes, without suppression"
    return Network(description, partial(detectors.yolov5, width=width, depth=depth))


def _transformer(
    title: str, model_type: str, architecture: str, *, layers: int, width: int, **others: Any
) -> Network:
    config = {
        "model_type": model_type,
        "architectures": [architecture],
        "num_hidden_layers": layers,
        "hidden_size": width,
        "num_attention_heads": width // 64,
        **others,
    }
    description = f"{title}, {layers} layers of width {width} ({architecture})"
    return Network(description, partial(huggingface.from_config, config))


BUILT_IN: Mapping[str, Network] = {
    "resnet18": _resnet("ResNet-18", 2, 2, 2, 2, bottleneck=False),
    "resnet34": _resnet("ResNet-34", 3, 4, 6, 3, bottleneck=False),
    "resnet50": _resnet("ResNet-50 v1.5", 3, 4, 6, 3, bottleneck=True),
    "resnet101": _resnet("ResNet-101 v1.5", 3, 4, 23, 3, bottleneck=True),
    "resnet152": _resnet("ResNet-152 v1.5", 3, 8, 36, 3, bottleneck=True),
    "vgg11": _vgg("VGG-11", 1, 1, 2, 2, 2),
    "vgg13": _vgg("VGG-13", 2, 2, 2, 2, 2),
    "vgg16": _vgg("VGG-16", 2, 2, 3, 3, 3),
    "vgg19": _vgg("VGG-19", 2, 2, 4, 4, 4),
    "mobilenet_v1": _cnn("MobileNet v1", cnns.mobilenet_v1),
    "mobilenet_v2": _cnn("MobileNet v2", cnns.mobilenet_v2),
    "unet": Network("U-Net segmenter, 224 x 224 images in 2 classes", unet.unet),
    "ssd_mobilenet_v2": Network(
        "SSD MobileNet v2 detector, 300 x 300 images in 90 classes, with suppression",
        detectors.ssd_mobilenet_v2,
    ),
    "yolov5n": _yolov5("YOLOv5 nano", width=16, depth=1),
    "yolov5s": _yolov5("YOLOv5 small", width=32, depth=1),
    "yolov5m": _yolov5("YOLOv5 medium", width=48, depth=2),
    "bert-base-uncased": _transformer(
        "BERT text encoder", "bert", "BertModel", layers=12, width=768, intermediate_size=3072
    ),
    "bert-large-uncased": _transformer(
        "BERT text encoder", "bert", "BertModel", layers=24, width=1024, intermediate_size=4096
    ),
    "distilbert-base-uncased": _transformer(
        "Distilled BERT", "distilbert", "DistilBertModel", layers=6, width=768, hidden_dim=3072
    ),
    "gpt2": _transformer(
        "GPT-2, one pass with no cache or LM head", "gpt2", "GPT2Model", layers=12, width=768
    ),
    "vit-base-patch16-224": _transformer(
        "Vision transformer",
        "vit",
        "ViTForImageClassification",
        layers=12,
        width=768,
        intermediate_size=3072,
        num_labels=1000,
    ),
}


def _llama(*, layers: int, width: int, inner_width: int, **others: Any) -> dict[str, Any]:
    return {
        "model_type": "llama",
        "num_hidden_layers": layers,
        "hidden_size": width,
        "num_attention_heads": width // 128,
        "num_key_value_heads": 8,
        "intermediate_size": inner_width,
        "vocab_size": 128256,
        "max_position_embeddings": 131072,
        **others,
    }


DECODERS: Mapping[str, tuple[str, Mapping[str, Any]]] = {
    "llama-3.1-8b": ("Llama 3.1 8B", _llama(layers=32, width=4096, inner_width=14336)),
    "llama-3.1-70b": ("Llama 3.1 70B", _llama(layers=80, width=8192, inner_width=28672)),
    "llama-3.3-70b": ("Llama 3.3 70B", _llama(layers=80, width=8192, inner_width=28672)),
    "mistral-7b": (
        "Mistral 7B v0.2",
        _llama(
            layers=32,
            width=4096,
            inner_width=14336,
            model_type="mistral",
            vocab_size=32000,
            max_position_embeddings=32768,
            sliding_window=None,
        ),
    ),
    "qwen3-32b": (
        "Qwen3 32B",
        _llama(
            layers=64,
            width=5120,
            inner_width=25600,
            model_type="qwen3",
            num_attention_heads=64,
            head_dim=128,
            vocab_size=151936,
            max_position_embeddings=40960,
        ),
    ),
}
"""Language models, each with its title and its config."""


def find(name: str) -> str | None:
    """The built-in name that differs from `name` at most in case, hyphens and underscores."""
    return next((key for key in (*BUILT_IN, *DECODERS) if _folded(key) == _folded(name)), None)


def decoder_config(name: str) -> Mapping[str, Any] | None:
    """The config of a built-in model, if it is a decoder."""
    if name == "gpt2":
        return {"model_type": "gpt2", "n_layer": 12, "n_embd": 768, "n_head": 12}
    return DECODERS[name][1] if name in DECODERS else None


def build(name: str, sizes: Sizes) -> Graph:
    """The graph of a built-in network, under any spelling that `find` accepts."""
    known = find(name)
    if known is None:
        hint = suggest(name, BUILT_IN, list_up_to=len(BUILT_IN))
        raise InputError(f"There is no built-in model {name!r}.{hint}")
    if known in DECODERS:
        raise InputError(f'{known} writes a token at a time. Run it with kind = "llm".')
    return BUILT_IN[known].make(sizes, name=known)


def _folded(name: str) -> str:
    return name.casefold().replace("-", "").replace("_", "")
