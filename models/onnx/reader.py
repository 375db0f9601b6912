"""From a file to a graph at the batch that the user asked for."""

from dataclasses import replace
from pathlib import Path

from onnx import ModelProto

from cyclebed.models.graph import Graph
from cyclebed.models.importing.batching import replicate
from cyclebed.models.onnx.fusion import fuse
from cyclebed.models.onnx.inputs import Binding, bind
from cyclebed.models.onnx.loading import load
from cyclebed.models.onnx.walk import Walk
from cyclebed.models.shapes import Sizes
from cyclebed.sim.errors import InputError


def read_onnx(path: Path, sizes: Sizes) -> Graph:
    """The network in an ONNX file, at the given sizes. Weights in other files are not needed."""
    try:
        model = load(path)
        return _at_batch(path.stem, model, bind(model.graph, sizes))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _at_batch(name: str, model: ModelProto, binding: Binding) -> Graph:
    if binding.single is None:
        return _read(name, model, binding)[0]

    # Inputs that declare an open batch do not prove that the nodes behind them allow one.
    failure = None
    try:
        graph, scales_with_batch = _read(name, model, binding)
        if scales_with_batch:
            return graph
    except InputError as error:
        failure = error
    try:
        graph, _ = _read(name, model, binding.single)
    except InputError as error:
        raise failure or error from None
    warning = (
        "The file's inputs allow any batch, but not all of its nodes are known to. It is read at "
        f"batch 1 and scaled to {binding.single.copies} independent samples."
    )
    return replace(graph, warnings=(*graph.warnings, warning))


def _read(name: str, model: ModelProto, binding: Binding) -> tuple[Graph, bool]:
    """The graph, and whether every node is known to have followed the size of the batch."""
    walk = Walk(model, binding)
    graph = fuse(walk.run(name), walk.builder.scalars)
    return replicate(graph, binding.copies, binding.batch_axes), walk.scales_with_batch
