"""If, Loop and Scan, and the lists in which PyTorch's loops collect their results."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from onnx import GraphProto, TensorProto

from cyclebed.models.graph import Tensor
from cyclebed.models.importing.builder import Builder
from cyclebed.models.importing.control import (
    Control,
    as_state,
    check_size,
    decided_by,
    stack,
    step_of,
)
from cyclebed.models.onnx.node import Node, Value, describe
from cyclebed.models.shape_rules import axis_of, joined

Visit = Callable[[GraphProto, Sequence[Value]], list[Value]]
"""Reads a branch or a body on these inputs, and returns its outputs."""


class Flow:
    """One node of control flow. `sources` are all that it reads, in its bodies too."""

    def __init__(
        self, b: Builder, control: Control, node: Node, sources: Sequence[Tensor], visit: Visit
    ) -> None:
        self._b, self._control, self._node = b, control, node
        self._sources, self._visit = sources, visit
        self._what, self._label, self._origin = describe(node.proto), b.label, b.origin

    def branch(self) -> list[Value]:
        branches = {
            name: partial(self._visit, self._node.attribute(name), [])
            for name in ("then_branch", "else_branch")
        }
        if condition := self._node.numbers(0):
            return branches["then_branch" if condition[0] else "else_branch"]()
        return self._decided([self._node[0]], self._control.dearer(self._what, branches, _tensors))

    def loop(self) -> list[Value]:
        node, b = self._node, self._b
        limit, condition, *initial = node.values
        key = node.proto.name or next(filter(None, node.proto.output))
        most = int(known[0]) if (known := node.numbers(0)) else None
        is_open = limit is not None and most is None
        if is_open:
            most = self._control.trips(self._what, key, None)
        going = condition or Value(b.constant((), "bool"), TensorProto.BOOL, np.array(True))
        state, conditions = list(filter(None, initial)), node.given(0, 1)
        rows: list[list[Value]] = []
        while most is None or len(rows) < most:
            if condition and going.data is None and not is_open:
                is_open, most = True, self._control.trips(self._what, key, most)
                continue
            if condition and going.data is not None and not going.data.all():
                break
            is_settled = is_open or not condition or (rows and going.tensor == condition.tensor)
            if is_settled and most:
                check_size(b, self._what, most)
            self._begin(len(rows))
            count = Value(b.constant((), "int64"), TensorProto.INT64, np.array(len(rows), np.int64))
            if not rows:
                state = self._first_state(state, self._body([count, going, *state])[1:])
            going, *results = self._body([count, going, *state])
            state = results[: len(state)]
            rows.append(results[len(state) :])
            conditions += [going.tensor] if condition else []
        axes = [0] * (len(node.proto.output) - len(state))
        return self._decided(conditions, [*state, *self._stacked(rows, axes)])

    def scan(self) -> list[Value]:
        node = self._node
        if node.opset < 9:
            raise ValueError("the Scan of opset 8 is not supported")
        count = node.attribute("num_scan_inputs")
        state = list(filter(None, node.values[:-count]))
        scanned = [
            (value, axis_of(axis, len(value.tensor.shape)))
            for value, axis in zip(
                filter(None, node.values[-count:]),
                node.attribute("scan_input_axes", [0] * count),
                strict=True,
            )
        ]
        lengths = {value.tensor.shape[axis] for value, axis in scanned}
        if len(lengths) > 1:
            raise ValueError("its inputs differ in length")
        check_size(self._b, self._what, steps := lengths.pop())
        rows: list[list[Value]] = []
        for step in range(steps):
            self._begin(step)
            parts = [Value(step_of(self._b, v.tensor, axis), v.element_type) for v, axis in scanned]
            if not rows:
                state = self._first_state(state, self._body([*state, *parts]))
            results = self._body([*state, *parts])
            state = results[: len(state)]
            rows.append(results[len(state) :])
        axes = node.attribute("scan_output_axes", [0] * (len(node.proto.output) - len(state)))
        return [*state, *self._stacked(rows, axes)]

    def new_list(self) -> list[Value]:
        return [Value(self._b.constant((0,), "fp32"), TensorProto.FLOAT, items=())]

    def append(self) -> list[Value] | None:
        before, item, *position = self._node.values
        if not (before and item) or before.items is None or any(position):
            return None
        items = (*before.items, item.tensor)
        # A reader without a rule sees one tensor, which has to keep the work of all alive.
        whole = self._b.copy("concat", [item.tensor, before.tensor], item.tensor.shape)
        return [Value(whole, item.element_type, items=items)]

    def join(self) -> list[Value] | None:
        (value,) = self._node.values
        if not (value and value.items):
            return None
        items, axis = value.items, self._node.attribute("axis")
        if self._node.attribute("new_axis"):
            whole = stack(self._b, items, axis_of(axis, len(items[0].shape) + 1))
        else:
            whole = self._b.copy("concat", items, joined([x.shape for x in items], axis))
        return [Value(whole, value.element_type)]

    def _body(self, inputs: Sequence[Value]) -> list[Value]:
        return self._visit(self._node.attribute("body"), inputs)

    def _begin(self, step: int) -> None:
        self._control.count_step(self._what)
        self._b.begin(self._label, (self._origin, step))

    def _first_state(self, initial: Sequence[Value], trial: Sequence[Value]) -> list[Value]:
        """What a trial step leaves constant stays so: counters, and weights passed round."""
        self._b.begin(self._label, (self._origin, "state"))
        return [
            old
            if new.tensor.constant or old.items is not None
            else Value(as_state(self._b, old.tensor, self._sources), old.element_type)
            for old, new in zip(initial, trial, strict=False)
        ]

    def _stacked(self, rows: Sequence[Sequence[Value]], axes: Sequence[int]) -> list[Value]:
        self._b.begin(self._label, (self._origin, "results"))
        if axes and not rows:
            raise ValueError("it runs no step, so its results have no shape")
        return [
            Value(
                stack(self._b, _tensors(column), axis_of(axis, len(column[0].tensor.shape) + 1)),
                column[0].element_type,
            )
            for axis, column in zip(axes, zip(*rows, strict=True), strict=True)
        ]

    def _decided(self, conditions: Sequence[Tensor], values: list[Value]) -> list[Value]:
        self._b.label = self._label
        tensors = decided_by(self._b, conditions, _tensors(values))
        return [
            value if tensor == value.tensor else replace(value, tensor=tensor, data=None)
            for value, tensor in zip(values, tensors, strict=True)
        ]


def _tensors(values: Sequence[Value]) -> list[Tensor]:
    return [value.tensor for value in values]


FLOWS: dict[str, Callable[[Flow], list[Value] | None]] = {
    "ConcatFromSequence": Flow.join,
    "If": Flow.branch,
    "Loop": Flow.loop,
    "Scan": Flow.scan,
    "SequenceEmpty": Flow.new_list,
    "SequenceInsert": Flow.append,
}
"""One that returns None leaves the node without a cost."""
