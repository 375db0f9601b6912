"""From what a user calls a model, to its graph."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from cyclebed.inputs.files import absent, expanded, read_json_value, read_start, starts_like_json
from cyclebed.models import huggingface, pytorch, scalesim, tflite, zoo
from cyclebed.models.graph import Graph
from cyclebed.models.huggingface import sentences
from cyclebed.models.huggingface.config import read_values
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
_NOT_CONFIGS = (".onnx", ".tflite", *_TOPOLOGIES, *_UNREADABLE)
_INDEX = "model_index.json"
_READ = ("*config.json", _INDEX, "modules.json", "*/config.json")
_WAY_FORWARD = (
    "Give a built-in name (see `cyclebed models`), an ONNX export, a .tflite file, a Hugging Face "
    "config.json or model name, or a SCALE-Sim topology CSV."
)


def locate(model: str | Path, folder: Path) -> str | Path:
    """The file that `model` names, seen from `folder`, or else its built-in or Hub name."""
    if isinstance(model, str) and (name := zoo.find(model)):
        return name
    path = folder / expanded(model)
    is_file_name = path.suffix.lower() in (".json", *_NOT_CONFIGS)
    if isinstance(model, Path) or is_file_name or not absent(path):
        return path.absolute()
    if _HUB_NAME.fullmatch(model) and absent(path.parent):
        return model
    hint = suggest(model, [*zoo.BUILT_IN, *zoo.DECODERS], list_up_to=0)
    raise InputError(f"There is no built-in model or file {model!r}.{hint} {_WAY_FORWARD}")


def load(model: str | Path, sizes: Sizes) -> Graph:
    source = locate(model, Path())
    if isinstance(source, str) and zoo.find(source):
        return zoo.build(source, sizes)
    if (values := config_of(source)) is None:
        return _read(Path(source), sizes)
    where = str(source / "config.json" if isinstance(source, Path) and source.is_dir() else source)
    pooling = sentences.modules(partial(json_beside, source))
    values = {**values, "architectures": None} if pooling else values
    if huggingface.is_read(values):
        graph = huggingface.from_config(
            values, sizes, name=name_of(source), where=where, is_bare=bool(pooling)
        )
    else:
        images = partial(values_beside, source, "preprocessor_config.json")
        graph = pytorch.from_config(values, sizes, images, name=name_of(source), where=where)
    return sentences.pooled(graph, pooling) if pooling else graph


def config_named(model: object) -> Mapping[str, Any] | None:
    """As `config_of`, for a model as a workload gives it. What is no name or path has none."""
    return config_of(locate(model, Path())) if isinstance(model, str | Path) else None


def config_of(source: str | Path) -> Mapping[str, Any] | None:
    """The values of a located model's config, if it is one. A pipeline's is its index."""
    if isinstance(source, str):
        if zoo.find(source):
            return zoo.decoder_config(source)
        try:
            return read_values(download_config(source))
        except InputError:
            if index := values_beside(source, _INDEX):
                return index
            raise
    if source.is_dir():
        source /= _INDEX if (source / _INDEX).exists() else "config.json"
    suffix = source.suffix.lower()
    is_json = source.is_file() and (
        suffix == ".json" or (suffix not in _NOT_CONFIGS and starts_like_json(source))
    )
    return read_values(source) if is_json else None


def name_of(source: str | Path) -> str:
    if isinstance(source, str):
        return source
    is_of_folder = source.stem in ("config", "model_index") and source.absolute().parent.name
    return source.name if source.is_dir() else is_of_folder or source.stem


def beside(source: str | Path, file: str) -> Path | None:
    """Another file of a model's repository. A config that was renamed has none."""
    if isinstance(source, str):
        with suppress(InputError):  # most models lack most
            return None if zoo.find(source) else download_config(source, file)
        return None
    folder = source.parent if source.name.lower() in ("config.json", _INDEX) else source
    return None if absent(folder / file) else folder / file


def values_beside(source: str | Path, file: str) -> Mapping[str, Any] | None:
    return read_values(path) if (path := beside(source, file)) else None


def files_of(source: Path) -> list[Path]:
    """All that may be read of a model on disk."""
    if source.suffix.lower() != ".json" and not source.is_dir():
        return [source]
    folder = source if source.is_dir() else source.parent
    found = (path for pattern in _READ for path in sorted(folder.glob(pattern)))
    own = [path for path in found if beside(source, str(path.relative_to(folder)))]
    return list(dict.fromkeys(own if source.is_dir() and own else [source, *own]))


def json_beside(source: str | Path, file: str) -> object:
    return read_json_value(path) if (path := beside(source, file)) else None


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
    from cyclebed.models.onnx import read_onnx  # the onnx package is slow to import

    return read_onnx(path, sizes)


def download_config(name: str, file: str = "config.json") -> Path:
    if isinstance(found := _asked(name, file), InputError):
        raise found
    return found


@lru_cache(maxsize=256)  # a plan reads its model hundreds of times
def _asked(name: str, file: str) -> Path | InputError:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, file))
    except Exception as error:  # the client's errors vary with its version and its HTTP library
        answer = getattr(error, "response", None)
        answer = getattr(error.__cause__, "response", None) if answer is None else answer
        if type(error).__name__ == "GatedRepoError" or getattr(answer, "status_code", 0) == 403:
            return InputError(
                f"The Hugging Face Hub refuses access to {name}, as it does for a gated model. "
                "If the name is right, accept the terms on its page and set HF_TOKEN, or "
                f"download its {file} and give that path.{_built_in_like(name)}"
            )
        cause = str(error).strip().partition("\n")[0]
        return InputError(
            f"{name!r} is not a file, and its {file} could not be had from the Hugging Face "
            f"Hub ({cause}). Check the name, or download {file} and give its path."
        )


def _built_in_like(name: str) -> str:
    known = name.rpartition("/")[2].lower().removesuffix("-instruct")
    return f" The built-in {known} needs neither." if known in zoo.DECODERS else ""
