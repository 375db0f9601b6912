"""Small TensorFlow Lite files, written with the schema's own builders."""

import flatbuffers
import numpy as np
import tflite

from cyclebed.models.shapes import Sizes
from cyclebed.models.tflite import parse_tflite

VALID = tflite.Padding.VALID
RELU6 = tflite.ActivationFunctionType.RELU6
OUTSIDE_AT = 4096
"""Where the data starts in a file that keeps it behind the flatbuffer."""


class File:
    """Tensors are numbers. Results have no shape in the file unless `shape` gives one."""

    def __init__(self):
        self._tensors = []
        self._operators = []
        self._inputs = []
        self._subgraphs = []

    def subgraph(self, file, *outputs):
        """The number by which IF and WHILE call `file`."""
        self._subgraphs.append((file, outputs))
        return len(self._subgraphs)

    def input(self, shape, dtype="float32", name="x"):
        """A size of -1 is left open."""
        self._inputs.append(self.tensor(shape, dtype, name))
        return self._inputs[-1]

    def weights(self, *shape, dtype="float32"):
        return self.tensor(shape, dtype, data=np.ones(shape, dtype).tobytes())

    def tensor(self, shape, dtype="float32", name=None, data=b"", sparse=False):
        self._tensors.append((name or f"t{len(self._tensors)}", shape, dtype, data, sparse))
        return len(self._tensors) - 1

    def op(self, kind, *inputs, shape=(), dtype="float32", outputs=1, custom=b"", **options):
        """An input is a tensor, None, or a list or array of integers to store as a constant.

        The one keyword that ends in Options holds the fields of that table.
        """
        numbers = list(map(self._operand, inputs))
        results = [self.tensor(shape, dtype) for _ in range(outputs)]
        self._operators.append((kind, numbers, results, options, custom))
        return results[0] if outputs == 1 else results

    def conv(self, x, *filters, stride=1, shape=(), dtype="float32", **fields):
        options = {"StrideW": stride, "StrideH": stride, **fields}
        bias = self.weights(filters[0], dtype="float32" if dtype == "float32" else "int32")
        weights = self.weights(*filters, dtype=dtype)
        return self.op("CONV_2D", x, weights, bias, shape=shape, dtype=dtype, Conv2DOptions=options)

    def graph(self, *outputs, **sizes):
        return parse_tflite(self.bytes(*outputs), "net", Sizes(**sizes))

    def bytes(self, *outputs, opcode_fields=("old", "new"), outside=False):
        b = flatbuffers.Builder()
        buffers, codes, behind = [_table(b, "Buffer")], [], bytearray()
        graphs = [
            file._write(b, results, buffers, codes, behind, opcode_fields, outside)
            for file, results in [(self, outputs), *self._subgraphs]
        ]
        parts = {"OperatorCodes": codes, "Subgraphs": graphs, "Buffers": buffers}
        model = _table(b, "Model", Version=3, **{k: _tables(b, v) for k, v in parts.items()})
        b.Finish(model, b"TFL3")
        return bytes(b.Output()).ljust(OUTSIDE_AT if outside else 0, b"\0") + behind

    def _write(self, b, outputs, buffers, codes, behind, opcode_fields, outside):
        tensors = []
        for name, shape, dtype, data, sparse in self._tensors:
            if outside and data:
                place = {"Offset": OUTSIDE_AT + len(behind), "Size": len(data)}
                behind.extend(data)
            else:
                place = {"Data": b.CreateByteVector(data)} if data else {}
            buffers.append(_table(b, "Buffer", **place))
            fields = {
                "Name": b.CreateString(name),
                "Shape": _ints(b, np.abs(shape)),
                "Type": getattr(tflite.TensorType, dtype.upper()),
                "Buffer": len(buffers) - 1,
            }
            if -1 in shape:
                fields["ShapeSignature"] = _ints(b, shape)
            if sparse:
                fields["Sparsity"] = _table(b, "SparsityParameters")
            tensors.append(_table(b, "Tensor", **fields))

        first = len(codes)
        codes += [_code(b, kind, opcode_fields) for kind, *_ in self._operators]
        operators = [
            _operator(b, index, *op[1:]) for index, op in enumerate(self._operators, first)
        ]
        return _table(
            b,
            "SubGraph",
            Tensors=_tables(b, tensors),
            Operators=_tables(b, operators),
            Inputs=_ints(b, self._inputs),
            Outputs=_ints(b, outputs),
        )

    def _operand(self, value):
        if isinstance(value, list | np.ndarray):
            array = np.array(value, np.int32)
            return self.tensor(array.shape, "int32", data=array.tobytes())
        return -1 if value is None else value


def _code(b, kind, opcode_fields):
    number = getattr(tflite.BuiltinOperator, kind, tflite.BuiltinOperator.CUSTOM)
    fields = {} if hasattr(tflite.BuiltinOperator, kind) else {"CustomCode": b.CreateString(kind)}
    if "old" in opcode_fields:
        fields["DeprecatedBuiltinCode"] = min(number, 127)
    if "new" in opcode_fields:
        fields["BuiltinCode"] = number
    return _table(b, "OperatorCode", **fields)


def _operator(b, index, inputs, outputs, options, custom):
    fields = {"OpcodeIndex": index, "Inputs": _ints(b, inputs), "Outputs": _ints(b, outputs)}
    for kind, values in options.items():
        values = {k: _ints(b, v) if isinstance(v, list) else v for k, v in values.items()}
        fields["BuiltinOptionsType"] = getattr(tflite.BuiltinOptions, kind)
        fields["BuiltinOptions"] = _table(b, kind, **values)
    if custom:
        fields["CustomOptions"] = b.CreateByteVector(bytes(custom))
    return _table(b, "Operator", **fields)


def _table(b, kind, **fields):
    getattr(tflite, f"{kind}Start")(b)
    for field, value in fields.items():
        getattr(tflite, f"{kind}Add{field}")(b, value)
    return getattr(tflite, f"{kind}End")(b)


def _ints(b, numbers):
    return b.CreateNumpyVector(np.array(numbers, np.int32))


def _tables(b, offsets):
    b.StartVector(4, len(offsets), 4)
    for offset in reversed(offsets):
        b.PrependUOffsetTRelative(offset)
    return b.EndVector()
