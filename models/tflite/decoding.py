"""From bytes to records. The `tflite` package checks nothing, so the checks are here."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from math import prod
from typing import Any

import numpy as np
import tflite
from flatbuffers import flexbuffers, number_types
from numpy.typing import NDArray

from cyclebed.models.tflite.stored import (
    SMALL_ELEMENTS,
    StoredModel,
    StoredOperator,
    StoredTensor,
    checked_shape,
)
from cyclebed.sim.errors import InputError

_NUMPY_TYPES = {
    "FLOAT64": "<f8", "FLOAT32": "<f4", "FLOAT16": "<f2", "BOOL": "?",
    "INT64": "<i8", "INT32": "<i4", "INT16": "<i2", "INT8": "i1",
    "UINT64": "<u8", "UINT32": "<u4", "UINT16": "<u2", "UINT8": "u1",
}  # fmt: skip
_CUSTOM_OPTIONS = {"TFLite_Detection_PostProcess": ("max_detections", "max_classes_per_detection")}
"""The options that rules need from custom operators, which keep theirs in a FlexBuffer map."""

_BUILTIN_CODE_SLOT = 10
_ABSENT = -1
_READS_PER_BYTE = 8  # parts of a file may be shared, but only damage shares them without end


class _Damage(Exception):
    """Damage to the file that can be put into words."""


def decode(data: bytes, name: str) -> StoredModel:
    try:
        return _Decoder(data).model()
    except _Damage as error:
        cause = str(error)
    except Exception:  # a wild offset fails in struct, NumPy or flatbuffers, each in its own way
        cause = f"it refers to data that its {len(data)} bytes do not hold"
    raise InputError(f"{name}: the file is cut short or damaged: {cause}. Copy or export it again.")


class _Decoder:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._allowance = _READS_PER_BYTE * len(data)

    def model(self) -> StoredModel:
        root = tflite.Model.GetRootAs(self._data, 0)
        if not root.SubgraphsLength():
            raise _Damage("it holds no graph")
        buffers = [self._buffer(root.Buffers(i)) for i in range(root.BuffersLength())]
        codes = [self._code(root.OperatorCodes(i)) for i in range(root.OperatorCodesLength())]
        main, *others = (
            self._graph(root.Subgraphs(i), buffers, codes, root.SignatureDefsLength())
            for i in range(root.SubgraphsLength())
        )
        return replace(main, subgraphs=(main, *others))

    def _graph(
        self, graph: Any, buffers: list[memoryview], codes: list[tuple[str, bool]], signatures: int
    ) -> StoredModel:
        tensors = [self._tensor(graph.Tensors(i), i, buffers) for i in range(graph.TensorsLength())]
        steps = map(graph.Operators, range(graph.OperatorsLength()))
        operators = [self._operator(step, codes) for step in steps]
        inputs, outputs = self._numbers(graph.InputsAsNumpy), self._numbers(graph.OutputsAsNumpy)

        used = [n for op in operators for n in (*op.inputs, *op.outputs) if n is not None]
        for number in (*inputs, *outputs, *used):
            if not 0 <= number < len(tensors):
                raise _Damage(f"it refers to tensor {number}, of {len(tensors)}")
        return StoredModel(tuple(tensors), tuple(operators), inputs, outputs, signatures)

    def _buffer(self, buffer: Any) -> memoryview:
        return self._bytes(buffer.DataAsNumpy(), buffer.Offset(), buffer.Size())

    def _bytes(self, inside: NDArray[np.uint8] | int, offset: int, size_bytes: int) -> memoryview:
        """A large file keeps its data behind the flatbuffer, and gives an offset above 1."""
        if offset <= 1:
            return memoryview(b"") if isinstance(inside, int) else inside.data
        if offset + size_bytes > len(self._data):
            raise _Damage(f"it has {len(self._data)} bytes, but data up to {offset + size_bytes}")
        return memoryview(self._data)[offset : offset + size_bytes]

    def _code(self, code: Any) -> tuple[str, bool]:
        """An operator type's name, and whether it is a custom one."""
        # A writer may fill the old field, the new one or both. The package's own BuiltinCode()
        # misreads the second case, so take the larger, as the interpreter does.
        new = code._tab.GetSlot(_BUILTIN_CODE_SLOT, 0, number_types.Int32Flags)
        number = max(code.DeprecatedBuiltinCode(), new)
        if number == tflite.BuiltinOperator.CUSTOM:
            return self._text(code.CustomCode()) or "CUSTOM", True
        return _names(tflite.BuiltinOperator).get(number, f"BUILTIN_{number}"), False

    def _tensor(self, tensor: Any, number: int, buffers: list[memoryview]) -> StoredTensor:
        name = self._text(tensor.Name()) or f"tensor_{number}"
        sizes = self._numbers(tensor.ShapeAsNumpy)
        signature = self._numbers(tensor.ShapeSignatureAsNumpy) or sizes
        open_axes = tuple(axis for axis, size in enumerate(signature) if size == _ABSENT)
        try:
            shape = checked_shape(tuple(1 if size == _ABSENT else size for size in sizes))
        except ValueError as error:
            raise _Damage(error) from None
        type_name = _names(tflite.TensorType).get(tensor.Type(), f"number {tensor.Type()}")
        content = buffers[tensor.Buffer()] if tensor.Buffer() else memoryview(b"")
        is_sparse = tensor.Sparsity() is not None

        data = None
        elements = prod(shape)
        if type_name in _NUMPY_TYPES and not is_sparse and (content or not elements):
            element = np.dtype(_NUMPY_TYPES[type_name])
            if len(content) < elements * element.itemsize:
                raise _Damage(f"{name!r} has {elements} elements in {len(content)} bytes")
            if elements <= SMALL_ELEMENTS:
                data = np.frombuffer(content, element, elements).reshape(shape)
        is_filled = bool(content) or not elements or is_sparse or tensor.IsVariable()
        return StoredTensor(name, shape, open_axes, type_name, is_filled, is_sparse, data)

    def _operator(self, operator: Any, codes: list[tuple[str, bool]]) -> StoredOperator:
        type_name, is_custom = codes[operator.OpcodeIndex()]
        inputs = tuple(None if n == _ABSENT else n for n in self._numbers(operator.InputsAsNumpy))
        outputs = self._numbers(operator.OutputsAsNumpy)
        options = self._custom(operator, type_name) if is_custom else self._options(operator)
        return StoredOperator(type_name, is_custom, inputs, outputs, options)

    def _options(self, operator: Any) -> dict[str, Any]:
        table = operator.BuiltinOptions()
        kind = _names(tflite.BuiltinOptions).get(operator.BuiltinOptionsType(), "NONE")
        if table is None or not hasattr(tflite, kind):
            return {}
        options = getattr(tflite, kind)()
        options.Init(table.Bytes, table.Pos)
        values: dict[str, Any] = {}
        for field, member in vars(type(options)).items():
            if field.endswith("AsNumpy"):
                values[field.removesuffix("AsNumpy")] = self._numbers(getattr(options, field))
            elif hasattr(member, "__code__") and member.__code__.co_argcount == 1:
                values[field] = member(options)
                self._spend(len(values[field]) if isinstance(values[field], bytes) else 0)
        return values

    def _custom(self, operator: Any, type_name: str) -> dict[str, Any]:
        content = self._bytes(
            operator.CustomOptionsAsNumpy(),
            operator.LargeCustomOptionsOffset(),
            operator.LargeCustomOptionsSize(),
        )
        if not content or type_name not in _CUSTOM_OPTIONS:
            return {}
        self._spend(len(content))
        entries = flexbuffers.GetRoot(bytes(content)).AsMap
        options = {}
        for key in _CUSTOM_OPTIONS[type_name]:
            with suppress(KeyError):
                options[key] = entries[key].AsInt
        return options

    def _numbers(self, vector: Callable[[], NDArray[Any] | int]) -> tuple[int, ...]:
        numbers = vector()
        if isinstance(numbers, int):  # the package's way to say that there is none
            return ()
        self._spend(numbers.nbytes)
        return tuple(numbers.tolist())

    def _text(self, text: bytes | None) -> str:
        self._spend(len(text or b""))
        return (text or b"").decode(errors="replace")

    def _spend(self, size_bytes: int) -> None:
        self._allowance -= size_bytes
        if self._allowance < 0:
            raise _Damage("its parts overlap")


@cache
def _names(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if name[0] != "_"}
