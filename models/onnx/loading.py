"""Parsing a file, and putting its nodes in an order in which they can run."""

import heapq
from collections import defaultdict
from collections.abc import Container, Iterator
from mmap import ACCESS_READ, mmap
from pathlib import Path

import onnx.inliner
from onnx import GraphProto, ModelProto, NodeProto

from cyclebed.models.onnx.node import describe
from cyclebed.models.onnx.wire import without_weights
from cyclebed.sim.errors import InputError

_FOREIGN = {
    b"version https://git-lfs": "a Git LFS pointer, not the model. Fetch it with `git lfs pull`",
    b"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint. Unpack it, or export it to ONNX",
    b"\x80\x02": "a Python pickle, such as a PyTorch checkpoint. Export it to ONNX",
    b"\x89HDF": "an HDF5 file, such as a Keras model. Export it to ONNX",
    b"\x1f\x8b": "a gzip archive. Unpack it",
    b"<": "a web page, not the model. Download the raw file",
}


def load(path: Path) -> ModelProto:
    """The model in a file, without large weights and with its local functions inlined."""
    try:
        with path.open("rb") as file:
            if not path.stat().st_size:  # empty, or a pipe: neither can be mapped
                return _parse(file.read())
            with mmap(file.fileno(), 0, access=ACCESS_READ) as data:
                return _parse(data)
    except OSError as error:
        raise InputError(f"{error.strerror}.") from None


def _parse(data: bytes | mmap) -> ModelProto:
    if not len(data):
        raise InputError("the file is empty.")
    for start, what in _FOREIGN.items():
        if data[: len(start)] == start:
            raise InputError(f"this is {what}.")
    try:
        model = ModelProto.FromString(without_weights(data))
    except Exception:  # the class depends on which of protobuf's implementations is installed
        model = ModelProto()
    if not (model.graph.output and model.opset_import and _names_are_text(model.graph)):
        raise InputError("this is not an ONNX model, or it is damaged or cut short.")
    return _inline_functions(model) if model.functions else model


def schedule(graph: GraphProto, outer: Container[str]) -> list[NodeProto]:
    """The nodes that the outputs need, in the file's order as far as their inputs allow.

    `outer` holds the names that have a value already.
    """
    nodes = list(graph.node)
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in producers or name in outer:
                raise InputError(f"the file is damaged: it defines the tensor {name!r} twice.")
            producers[name] = index

    def sources(names: list[str], reader: str) -> set[int]:
        for name in names:
            if name not in producers and name not in outer:
                raise InputError(f"{reader} needs the tensor {name!r}, which nothing provides.")
        return {producers[name] for name in names if name in producers}

    waits_for: dict[int, set[int]] = {}
    readers = defaultdict(list)
    needed = list(sources([output.name for output in graph.output], "the list of outputs"))
    while needed:
        index = needed.pop()
        if index not in waits_for:
            waits_for[index] = sources(reads(nodes[index]), describe(nodes[index]))
            needed += waits_for[index]
            for source in waits_for[index]:
                readers[source].append(index)

    order = []
    ready = sorted(index for index, waiting in waits_for.items() if not waiting)
    while ready:
        index = heapq.heappop(ready)
        order.append(nodes[index])
        for reader in readers[index]:
            waits_for[reader].remove(index)
            if not waits_for[reader]:
                heapq.heappush(ready, reader)
    if stuck := [index for index, waiting in waits_for.items() if waiting]:
        raise InputError(f"the nodes form a cycle, so {describe(nodes[min(stuck)])} can never run.")
    return order


def reads(node: NodeProto) -> list[str]:
    """A node's inputs, and the tensors that its branches or body take from outside."""
    names = list(node.input)
    for graph in _subgraphs(node):
        own = {value.name for value in graph.input} | {value.name for value in graph.initializer}
        own.update(name for inner in graph.node for name in inner.output)
        used = [name for inner in graph.node for name in reads(inner)]
        used += [output.name for output in graph.output]
        names += [name for name in used if name not in own]
    return [name for name in dict.fromkeys(names) if name]


def all_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    """The graph, and the branches and bodies in it at any depth."""
    yield graph
    for node in graph.node:
        for inner in _subgraphs(node):
            yield from all_graphs(inner)


def _subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def _names_are_text(graph: GraphProto) -> bool:
    """Protobuf hands over bytes for a string that is not UTF-8."""
    names: list[object] = [tensor.name for tensor in graph.initializer]
    for value in (*graph.input, *graph.output):
        names += [value.name, *(dim.dim_param for dim in value.type.tensor_type.shape.dim)]
    for node in graph.node:
        names += [node.name, node.op_type, node.domain, *node.input, *node.output]
    return all(isinstance(name, str) for name in names) and all(
        _names_are_text(inner) for node in graph.node for inner in _subgraphs(node)
    )


def _inline_functions(model: ModelProto) -> ModelProto:
    try:
        inlined = onnx.inliner.inline_local_functions(model)
    except Exception as error:  # C++ exceptions arrive under many classes
        raise InputError(f"the file's functions cannot be expanded: {error}") from None
    if not _names_are_text(inlined.graph):
        raise InputError("the file's functions are damaged.")
    return inlined
