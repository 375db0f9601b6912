"""From a file, or its bytes, to a graph at the sizes that the user asked for."""

from dataclasses import replace
from pathlib import Path

from cyclebed.inputs.files import read_bytes
from cyclebed.models.graph import Graph
from cyclebed.models.importing.batching import replicate
from cyclebed.models.shapes import Sizes
from cyclebed.models.tflite.inputs import bind
from cyclebed.models.tflite.layout import channels_first
from cyclebed.models.tflite.walk import Walk
from cyclebed.sim.errors import InputError


def is_tflite(data: bytes) -> bool:
    """Whether `data` starts as a TensorFlow Lite file does. Eight bytes are enough."""
    return data[4:8] == b"TFL3"


def read_tflite(path: Path, sizes: Sizes) -> Graph:
    """The network in a .tflite file. Its inputs and outputs are as the file declares them."""
    return replace(parse_tflite(read_bytes(path), str(path), sizes), name=path.stem)


def parse_tflite(data: bytes, name: str, sizes: Sizes) -> Graph:
    """As `read_tflite`, from a file's bytes. `name` is for the graph and for errors."""
    if not is_tflite(data):
        found = "its bytes 4 to 7 are not 'TFL3'" if data else "it is empty"
        raise InputError(f"{name}: this is not a TensorFlow Lite model: {found}.")
    from cyclebed.models.tflite.decoding import decode  # the tflite package is slow to import

    model = decode(data, name)
    binding = bind(model, sizes, name)
    try:
        graph = Walk(model, binding.inputs, binding.inner).run(name)
        final = replicate(channels_first(graph), binding.copies, binding.batch_axes)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    return replace(
        final,
        outputs=final.outputs[: len(model.outputs)],  # without those that only update state
        warnings=(*binding.warnings, *graph.warnings),
    )
