"""Visiting the operators of a file, to fold each into a constant or lower it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from cyclebed.models.graph import Graph, Kind, Tensor
from cyclebed.models.importing.builder import Builder, origin_of
from cyclebed.models.importing.control import Control, filled, how_to_give
from cyclebed.models.shapes import Shape, spell
from cyclebed.models.tflite.control import FLOWS
from cyclebed.models.tflite.folding import fold
from cyclebed.models.tflite.node import Node, Opaque, Value
from cyclebed.models.tflite.rules import CUSTOM_RULES, RULES
from cyclebed.models.tflite.stored import StoredModel, StoredOperator, StoredTensor, checked_shape
from cyclebed.sim.errors import InputError

EDGE_TPU = "edgetpu-custom-op"


class Walk:
    """One reading of a model. Like the interpreter, it works out each shape from the inputs'.

    The graph's CONV and POOL operators have their channels last. After the file's outputs, it has
    one for each operator that only updates state, so that the work which feeds it is kept.
    """

    def __init__(
        self, model: StoredModel, inputs: Sequence[Tensor], inner: Mapping[str, int | Sequence[int]]
    ) -> None:
        self._model = model
        self._subgraphs = model.subgraphs
        self._callers: list[StoredModel] = []
        self._inputs = inputs
        self._values = dict(zip(model.inputs, map(Value, inputs), strict=True))
        self._written = {number for operator in model.operators for number in operator.outputs}
        updates = [operator for operator in model.operators if not operator.outputs]
        names = [model.tensors[number].name for number in model.outputs]
        names += [f"{operator.type_name}/{index}" for index, operator in enumerate(updates)]
        self._builder = Builder(inputs, _distinct(names))
        self._control = Control(self._builder, inner)
        self._updates: list[Tensor] = []
        self._opaque: Counter[str] = Counter()
        self._notes: dict[str, str] = {}
        """The first warning on each subject."""

    def run(self, name: str) -> Graph:
        self._visit_all()
        self._control.check_all_used()
        try:
            results = [self._value(number).tensor for number in self._model.outputs]
            dtypes = [self._model.tensors[number].dtype for number in self._model.outputs]
        except ValueError as error:
            raise self._blame("an output", error) from None
        if all(tensor.constant for tensor in results):
            raise InputError("no output depends on the inputs. The file may be damaged.")
        dtypes += [tensor.dtype for tensor in self._updates]
        graph = self._builder.graph(name, [*results, *self._updates], dtypes)
        return replace(graph, warnings=self._warnings())

    def _visit_all(self) -> None:
        for index, operator in enumerate(self._model.operators):
            try:
                self._visit(operator)
            except InputError:
                raise
            except (ArithmeticError, LookupError, TypeError, ValueError) as error:
                raise self._blame(f"operator {index} ({operator.type_name})", error) from None

    def _call(self, index: int, inputs: Sequence[Value]) -> list[Value]:
        """The outputs of another of the file's graphs."""
        graph = self._subgraphs[index]
        if any(graph is caller for caller in (*self._callers, self._model)):
            raise ValueError("it calls a graph that it is part of")
        if not all(operator.outputs for operator in graph.operators):  # it updates variables
            raise Opaque
        outer = self._values, self._written
        self._callers.append(self._model)
        self._model, self._values = graph, dict(zip(graph.inputs, inputs, strict=True))
        self._written = {number for operator in graph.operators for number in operator.outputs}
        try:
            self._visit_all()
            return list(map(self._value, graph.outputs))
        finally:
            self._model, (self._values, self._written) = self._callers.pop(), outer

    def _visit(self, operator: StoredOperator) -> None:
        inputs = [None if number is None else self._value(number) for number in operator.inputs]
        node = Node(operator, inputs, [self._model.tensors[n] for n in operator.outputs])
        label = node.outputs[0].name if node.outputs else operator.type_name
        self._builder.begin(label, origin_of(id(operator), node.given()))
        try:
            values = self._lower(node)
        except Opaque:
            values = self._leave_opaque(node)
        for number, value in zip(operator.outputs, values, strict=True):
            if number in self._values:
                raise ValueError(f"{self._model.tensors[number].name!r} is written twice")
            self._values[number] = value

    def _lower(self, node: Node) -> list[Value]:
        if not node.operator.is_custom and (flow := FLOWS.get(node.operator.type_name)):
            return flow(self._builder, self._control, node, self._call)
        rule = (CUSTOM_RULES if node.operator.is_custom else RULES).get(node.operator.type_name)
        if not rule:
            raise Opaque
        lowered = rule(self._builder, node)
        tensors = [lowered] if isinstance(lowered, Tensor) else lowered
        if len(tensors) != len(node.outputs):
            raise ValueError(f"it has {len(node.outputs)} outputs in place of {len(tensors)}")
        for tensor, stored in zip(tensors, node.outputs, strict=True):
            self._compare(checked_shape(tensor.shape), stored)
        return list(map(Value, tensors, fold(node, tensors)))

    def _compare(self, shape: Shape, stored: StoredTensor) -> None:
        if stored.shape not in ((), shape) and not stored.open_axes:
            self._notes.setdefault(
                "stale",
                f"The file declares {stored.name!r} as {spell(stored.shape)}, but its operator "
                f"gives {spell(shape)}, which is used. Check that the file is sound.",
            )

    def _leave_opaque(self, node: Node) -> list[Value]:
        """A node is costed once: outputs after the first are copies of that."""
        function = node.operator.type_name
        self._opaque[function] += 1
        sources = node.given()
        if all(tensor.constant or not tensor.elements for tensor in sources):
            # State and random numbers change from run to run, so what follows must not be folded.
            sources.append(min(self._inputs, key=lambda tensor: tensor.elements))
        if not node.outputs:
            self._updates.append(self._builder.emit(Kind.OPAQUE, sources, (1,), function))
        values: list[Value] = []
        for stored in node.outputs:
            kind, inputs = (Kind.COPY, [values[0].tensor]) if values else (Kind.OPAQUE, sources)
            shape = self._assumed_shape(node, stored, sources[0])
            self._builder.label = stored.name
            output = self._builder.emit(kind, inputs, shape, function, dtype=stored.dtype)
            values.append(Value(output))
        return values

    def _assumed_shape(self, node: Node, stored: StoredTensor, source: Tensor) -> Shape:
        is_missing = node.operator.is_custom and not stored.shape
        shape = tuple(max(size, 1) for size in (source if is_missing else stored).shape)
        if is_missing or stored.open_axes:
            if given := self._control.given(stored.name):
                return checked_shape(
                    given if is_missing else filled(stored.name, shape, stored.open_axes, given)
                )
            form = "N" if len(stored.open_axes) == 1 else "AxB..."
            self._notes.setdefault(
                "assumed",
                f"The file does not settle the shape of {stored.name!r}, from "
                f"{node.operator.type_name}. It is assumed to be {spell(shape)}, and what follows "
                f"depends on that. {how_to_give(stored.name, form)}",
            )
        return shape

    def _value(self, number: int) -> Value:
        if number not in self._values:
            stored = self._model.tensors[number]
            if number in self._written:
                raise ValueError(f"{stored.name!r} is read before it is written")
            self._note_storage(stored)
            self._builder.begin(stored.name, id(stored))
            constant = self._builder.constant(stored.shape, stored.dtype)
            self._values[number] = Value(constant, stored.data)
        return self._values[number]

    def _note_storage(self, stored: StoredTensor) -> None:
        if not stored.is_filled:
            self._notes.setdefault(
                "stripped",
                f"The file has no data for {stored.name!r}, and no operator makes it. Such tensors "
                "are taken to be weights that were stripped.",
            )
        if stored.is_sparse:
            self._notes["sparse"] = "Sparse weights are counted and timed as dense ones."
        if stored.type_name == "INT4":
            self._notes["narrow"] = (
                "Weights of fewer than 8 bits are counted as one byte each, which overstates "
                "their memory and their traffic."
            )

    def _warnings(self) -> tuple[str, ...]:
        warnings = []
        if EDGE_TPU in self._opaque:
            warnings.append(
                f"The file is compiled for the Edge TPU, and what {EDGE_TPU} holds cannot be read, "
                "so the count of MACs and parameters is incomplete. Give the uncompiled .tflite "
                "file instead."
            )
        if others := [f"{name} ({n})" for name, n in self._opaque.items() if name != EDGE_TPU]:
            warnings.append(
                "The count of MACs and parameters may be incomplete, because these operators "
                f"cannot be costed: {', '.join(others)}."
            )
        if self._model.signatures > 1:
            warnings.append(
                f"The file has {self._model.signatures} signatures. Only its first graph is read."
            )
        return (*warnings, *dict.fromkeys(self._control.warnings), *self._notes.values())

    def _blame(self, part: str, error: Exception) -> InputError:
        advice = self._notes.get(
            "assumed", "Either the model does not allow these sizes, or the file is damaged."
        )
        return InputError(f"{part} cannot be read: {str(error).rstrip('.')}. {advice}")


def _distinct(names: Sequence[str]) -> list[str]:
    """A file may list one output twice, or give two the same name."""
    seen: Counter[str] = Counter()
    distinct = []
    for name in names:
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return distinct
