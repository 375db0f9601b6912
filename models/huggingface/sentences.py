"""What sentence-transformers does to a model's hidden states, as its modules.json says."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from cyclebed.models.builder import GraphBuilder
from cyclebed.models.graph import Graph, Tensor
from cyclebed.models.huggingface.config import Config
from cyclebed.models.huggingface.heads import one_token
from cyclebed.models.importing.builder import prune

Module = tuple[str, Config]
"""Its class, and its own config."""


def modules(read: Callable[[str], Any]) -> list[Module]:
    """Those after the transformer, if they pool. `read` gives a file of the model's, or None."""
    listed = read("modules.json")
    if not (isinstance(listed, list) and all(isinstance(each, Mapping) for each in listed)):
        return []
    found = []
    for each in listed[1:]:
        kind, file = str(each.get("type")).rpartition(".")[2], f"{each.get('path')}/config.json"
        own = read(file) if kind in ("Pooling", "Dense") else None
        found.append((kind, Config(own if isinstance(own, Mapping) else {}, file, {}, {})))
    return found if any(kind == "Pooling" for kind, _ in found) else []


def pooled(graph: Graph, after: list[Module]) -> Graph:
    """The graph with one embedding for each sentence as its only output."""
    net, hidden = GraphBuilder(graph.name), graph.outputs[0]
    x = net.input(hidden.name, hidden.shape, hidden.dtype)
    with net.scope("sentence"):
        for kind, config in after:
            if kind == "Pooling":
                x = _pool(net, x, config)
            elif kind == "Dense":
                x = net.pointwise("tanh", net.dense(x, config.size("out_features", most=2**18)))
            elif kind in ("Normalize", "LayerNorm"):
                x = net.norm(x, "rms")
            elif kind != "Dropout":
                net.warn(f"Its module {kind} is not timed.")
    tail = net.build(sentence_embedding=x)
    operators, warnings = graph.operators + tail.operators, graph.warnings + tail.warnings
    return prune(replace(graph, outputs=tail.outputs, operators=operators, warnings=warnings))


def _pool(net: GraphBuilder, x: Tensor, config: Config) -> Tensor:
    """Several modes give their results side by side."""
    named = config.get("pooling_mode") if "pooling_mode" in config else []
    flags = (
        "cls_token",
        "lasttoken",
        "max_tokens",
        "mean_tokens",
        "mean_sqrt_len_tokens",
        "weightedmean_tokens",
    )
    modes = [x for x in flags if f"pooling_mode_{x}" in config and config.get(f"pooling_mode_{x}")]
    results = [
        one_token(net, x, "token")
        if mode.startswith(("cls", "last"))
        else net.reduce("max" if mode.startswith("max") else "mean", x, 1)
        for mode in map(str, modes or (named if isinstance(named, list) else [named]) or ["mean"])
    ]
    return net.concat(results, -1) if len(results) > 1 else results[0]
