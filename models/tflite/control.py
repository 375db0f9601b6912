"""IF and WHILE."""

from collections.abc import Callable, Sequence
from functools import partial

from cyclebed.models.graph import Tensor
from cyclebed.models.importing.builder import Builder
from cyclebed.models.importing.control import Control, as_state, decided_by
from cyclebed.models.tflite.node import Node, Value

Call = Callable[[int, Sequence[Value]], list[Value]]
"""Reads the file's graph of this number on these inputs, and returns its outputs."""


def branch(b: Builder, control: Control, node: Node, call: Call) -> list[Value]:
    label, (condition, *inputs) = b.label, filter(None, node.inputs)
    branches = {
        name: partial(call, node.option(f"{name.title()}SubgraphIndex"), inputs)
        for name in ("then", "else")
    }
    if condition.data is not None:
        return branches["then" if condition.data.all() else "else"]()
    results = _tensors(control.dearer(f"the IF {label!r}", branches, _tensors))
    b.label = label
    return list(map(Value, decided_by(b, [condition.tensor], results)))


def loop(b: Builder, control: Control, node: Node, call: Call) -> list[Value]:
    """Weights are passed round a WHILE as its state is, so only what the body changes is state."""
    label, what = b.label, f"the WHILE {b.label!r}"
    body = partial(call, node.option("BodySubgraphIndex"))
    state = list(filter(None, node.inputs))
    conditions: list[Tensor] = []
    steps, most = 0, None
    while True:
        (going,) = call(node.option("CondSubgraphIndex"), state)
        if going.data is None:
            conditions.append(going.tensor)
            most = most or control.trips(what, label, None)
        if (most and steps >= most) or (going.data is not None and not going.data.all()):
            break
        control.count_step(what)
        if not steps:
            pairs = list(zip(state, body(state), strict=True))  # a trial, which is pruned
            b.label = label
            state = [
                old if new.tensor.constant else Value(as_state(b, old.tensor, node.given()))
                for old, new in pairs
            ]
        state = body(state)
        steps += 1
    b.label = label
    return list(map(Value, decided_by(b, conditions, _tensors(state)))) if conditions else state


def _tensors(values: Sequence[Value]) -> list[Tensor]:
    return [value.tensor for value in values]


FLOWS = {"IF": branch, "WHILE": loop}
