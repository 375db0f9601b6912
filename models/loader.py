"""From what a user calls a model, to its graph."""

import re
from dataclasses import replace
from pathlib import Path

from cyclebed.inputs.files import absent, expanded, read_start, starts_like_json
from cyclebed.models import huggingface, scalesim, tflite, zoo
from cyclebed.models.graph import Graph
from cyclebed.models.shapes import Sizes
from cyclebed.sim.errors import InputError, suggest

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_TOPOLOGIES = (".csv", ".tsv", ".txt")
_UNREADABLE = {
    ".neff": "A NEFF from the vendor's compiler holds no published timing.",
    **dict.fromkeys(
        (".pt", ".pth", ".bin", ".safetensors", ".ckpt", ".h5", ".pb", ".gguf"),
        "A checkpoint of this kind cannot be read.",
    ),
}
_WAY_FORWARD = (
    "Give a built-in name (see `cyclebed models`), an ONNX export, a .tflite file, a Hugging Face "
    "config.json or model name, or a SCALE-Sim topology CSV."
)


def locate(model: str | Path, folder: Path) -> str | Path:
    """The file that `model` names, seen from `folder`, or else its built-in or Hub name."""
    if isinstance(model, str) and (name := zoo.find(model)):
        return name
    path = folder / expanded(model)
    is_file_name = path.suffix.lower() in (".onnx", ".tflite", ".json", *_TOPOLOGIES, *_UNREADABLE)
    if isinstance(model, Path) or is_file_name or not absent(path):
        return path.absolute()
    if _HUB_NAME.fullmatch(model) and absent(path.parent):
        return model
    hint = suggest(model, [*zoo.BUILT_IN, *zoo.DECODERS], list_up_to=0)
    raise InputError(f"There is no built-in model or file {model!r}.{hint} {_WAY_FORWARD}")


def load(model: str | Path, sizes: Sizes) -> Graph:
    source = locate(model, Path())
    if isinstance(source, Path):
        return _read(source, sizes)
    if zoo.find(source):
        return zoo.build(source, sizes)
    return replace(huggingface.read_config(download_config(source), sizes), name=source)


def is_tflite(model: str | Path) -> bool:
    source = locate(model, Path())
    return isinstance(source, Path) and source.is_file() and tflite.is_tflite(read_start(source))


def _read(path: Path, sizes: Sizes) -> Graph:
    if path.is_dir():
        path /= "config.json"
    suffix = path.suffix.lower()
    if problem := absent(path):
        raise InputError(problem)
    if suffix == ".tflite" or tflite.is_tflite(read_start(path)):
        return tflite.read_tflite(path, sizes)
    if suffix in _UNREADABLE:
        raise InputError(f"{path}: {_UNREADABLE[suffix]} {_WAY_FORWARD}")
    if suffix in _TOPOLOGIES:
        return scalesim.read_topology(path, sizes)
    if suffix == ".json" or (suffix != ".onnx" and starts_like_json(path)):  # as in a cache
        return huggingface.read_config(path, sizes)
    from cyclebed.models.onnx import read_onnx  # the onnx package is slow to import

    return read_onnx(path, sizes)


def download_config(name: str, file: str = "config.json") -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, file))
    except Exception as error:  # the client's errors vary with its version and its HTTP library
        answer = getattr(error, "response", None)
        answer = getattr(error.__cause__, "response", None) if answer is None else answer
        if type(error).__name__ == "GatedRepoError" or getattr(answer, "status_code", 0) == 403:
            raise InputError(
                f"The Hugging Face Hub refuses access to {name}, as it does for a gated model. "
                "If the name is right, accept the terms on its page and set HF_TOKEN, or "
                f"download its {file} and give that path.{_built_in_like(name)}"
            ) from None
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{name!r} is not a file, and its {file} could not be had from the Hugging Face "
            f"Hub ({cause}). Check the name, or download {file} and give its path."
        ) from None


def _built_in_like(name: str) -> str:
    known = name.rpartition("/")[2].lower().removesuffix("-instruct")
    return f" The built-in {known} needs neither." if known in zoo.DECODERS else ""
