"""Any other architecture, through PyTorch's exporter and our reader of ONNX.

Only `exporter` imports PyTorch, and only when the graph is not in the cache.
"""

import json
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from cyclebed.inputs import cache
from cyclebed.models.graph import Graph
from cyclebed.models.huggingface.families import FAMILIES
from cyclebed.models.shapes import Sizes
from cyclebed.sim.errors import InputError, suggest

INSTALL = 'pip install "cyclebed[torch]"'
ONE_PASS = (
    "This is one pass with no KV cache. To generate, the model would make a pass for each token, "
    "and that is not timed."
)
"""The warning of a model that is causal, or generates."""
_PACKAGES = ("torch", "transformers", "onnxscript")


def is_module(model: object) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def versions() -> list[str] | None:
    """Of the extra's packages, if all are installed."""
    try:
        return [metadata.version(name) for name in _PACKAGES]
    except metadata.PackageNotFoundError:
        return None


def from_config(
    values: Mapping[str, Any],
    sizes: Sizes,
    preprocessing: Callable[[], Mapping[str, Any] | None],
    *,
    name: str,
    where: str,
) -> Graph:
    """It is exported at batch 1, and widened as any file with a fixed batch is."""
    from cyclebed.models.onnx import read_onnx  # the onnx package is slow to import

    if not (installed := versions()):
        kind = str(values["model_type"])
        raise InputError(
            f"{where}: model_type = {json.dumps(kind)} is read through PyTorch: {INSTALL}. Or "
            f"export the model to ONNX.{suggest(kind, FAMILIES, list_up_to=0)}"
        )
    asked = dict(values), sizes.seq_len, dict(sizes.shapes), dict(preprocessing() or {})
    key = repr((installed, cache.source_digest(sys.modules[__name__]), asked))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        try:
            head, _, model = cache.cached(key, lambda: _exporter().of_config(*asked)).partition(
                b"\n"
            )
            path.write_bytes(model)
            notes, inputs = json.loads(head)
            inner = {key: size for key, size in sizes.shapes.items() if key not in inputs}
            graph = read_onnx(path, Sizes(sizes.batch, None, inner))
        except InputError as error:
            raise InputError(f"{where}: {str(error).removeprefix(f'{path}: ')}") from None
    return replace(graph, name=name, warnings=(*notes, *graph.warnings))


def of_module(module: object, inputs: object) -> bytes:
    """An ONNX file without weights. `inputs` is a tensor, a tuple of them or a dict of them."""
    if not is_module(module):
        raise InputError(f"{type(module).__name__} is not a torch.nn.Module.")
    if inputs is None:
        raise InputError("Give example inputs, as in inputs=torch.zeros(1, 3, 224, 224).")
    if not versions():
        raise InputError(f"To export a module, {INSTALL}.")
    return bytes(_exporter().of_module(module, inputs))


def _exporter() -> Any:
    return import_module(f"{__name__}.exporter")
