"""Writing small ONNX files, and checking the graphs that are read from them."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from cyclebed.models.graph import DTYPE_BYTES, Kind
from cyclebed.models.onnx import read_onnx
from cyclebed.models.shapes import Sizes

FLOAT, INT64 = TensorProto.FLOAT, TensorProto.INT64


class Net:
    """`net.Relu(x)` adds a node and returns its output's name.

    An argument that is not a name becomes an initializer. The last node gives the output.
    """

    def __init__(self, folder, opset=17):
        self.path = folder / "net.onnx"
        self.opset = opset
        self.inputs, self.nodes, self.stored, self.declared, self.functions = [], [], [], [], []
        self.outputs = None

    def input(self, name, shape, element_type=FLOAT):
        self.inputs.append(helper.make_tensor_value_info(name, element_type, shape))
        return name

    def weights(self, *shape, dtype=np.float32):
        return self.constant(np.ones(shape, dtype))

    def constant(self, value):
        array = np.asarray(value)
        if array.dtype == np.float64:
            array = array.astype(np.float32)
        self.stored.append(numpy_helper.from_array(array, f"c{len(self.stored)}"))
        return self.stored[-1].name

    def declare(self, name, shape):
        self.declared.append(helper.make_tensor_value_info(name, FLOAT, shape))
        return name

    def __getattr__(self, op_type):
        def add(*arguments, outputs=1, **attributes):
            inputs = [a if isinstance(a, str) else self.constant(a) for a in arguments]
            names = [f"t{len(self.nodes)}_{index}" for index in range(outputs)]
            self.nodes.append(helper.make_node(op_type, inputs, names, **attributes))
            return names if outputs > 1 else names[0]

        return add

    def model(self):
        outputs = map(helper.make_empty_tensor_value_info, self.outputs or self.nodes[-1].output)
        graph = helper.make_graph(
            self.nodes, "net", self.inputs, list(outputs), self.stored, value_info=self.declared
        )
        domains = sorted({node.domain for node in self.nodes} - {""})
        opsets = [
            helper.make_opsetid("", self.opset),
            *(helper.make_opsetid(d, 1) for d in domains),
        ]
        return helper.make_model(graph, opset_imports=opsets, functions=self.functions)

    def read(self, **sizes):
        self.path.write_bytes(self.model().SerializeToString())
        graph = read_onnx(self.path, Sizes(**sizes))
        check(graph)
        return graph

    def true_shapes(self, graph):
        """The outputs' shapes when onnx's evaluator runs the file on the graph's inputs."""
        types = [helper.tensor_dtype_to_np_dtype(v.type.tensor_type.elem_type) for v in self.inputs]
        feeds = {t.name: np.ones(t.shape, d) for t, d in zip(graph.inputs, types, strict=True)}
        with np.errstate(all="ignore"):
            return [np.shape(out) for out in ReferenceEvaluator(self.model()).run(None, feeds)]


def encoder(net, batch="batch", length="sequence", *, width=12, heads=3, vocabulary=50):
    """A BERT layer as PyTorch writes it before opset 17. Fixed sizes go into its reshapes."""
    ids = net.input("input_ids", [batch, length], INT64)
    mask = net.input("attention_mask", [batch, length], INT64)

    def unsqueeze(x, axes):
        return net.Unsqueeze(x, axes=axes) if net.opset < 13 else net.Unsqueeze(x, axes)

    def size(x, axis):
        fixed = (batch, length)[axis]
        return [fixed] if isinstance(fixed, int) else unsqueeze(net.Gather(net.Shape(x), axis), [0])

    def view(x, *rest):
        return net.Reshape(x, net.Concat(size(x, 0), size(x, 1), list(rest), axis=0))

    def dense(x, inputs, outputs):
        return net.Add(net.weights(outputs), net.MatMul(x, net.weights(inputs, outputs)))

    def project(x, order):
        return net.Transpose(view(dense(x, width, width), heads, width // heads), perm=order)

    positions = net.Slice(np.arange(256)[None], [0], size(ids, 1), [1])
    x = net.Gather(net.weights(vocabulary, width), ids)
    x = net.Add(x, net.Gather(net.weights(256, width), positions))
    hidden = net.Mul(net.Sub(1.0, net.Cast(unsqueeze(mask, [1, 2]), to=FLOAT)), -1e4)
    q, k, v = project(x, [0, 2, 1, 3]), project(x, [0, 2, 3, 1]), project(x, [0, 2, 1, 3])
    p = net.Softmax(net.Add(net.Div(net.MatMul(q, k), 2.0), hidden), axis=3)
    p = net.Where(net.IsNaN(p), 0.0, p)
    mixed = view(net.Transpose(net.MatMul(p, v), perm=[0, 2, 1, 3]), width)
    x = layer_norm(net, net.Add(dense(mixed, width, width), x), width)
    inner = erf_gelu(net, dense(x, width, 4 * width))
    return layer_norm(net, net.Add(dense(inner, 4 * width, width), x), width)


def encoder_macs(batch, length, width=12):
    return batch * (12 * length * width**2 + 2 * length**2 * width)


def layer_norm(net, x, width):
    centred = net.Sub(x, net.ReduceMean(x, axes=[-1]))
    deviation = net.Sqrt(net.Add(net.ReduceMean(net.Pow(centred, 2.0), axes=[-1]), 1e-5))
    return net.Add(net.Mul(net.Div(centred, deviation), net.weights(width)), net.weights(width))


def erf_gelu(net, x):
    return net.Mul(net.Mul(x, net.Add(net.Erf(net.Div(x, 2**0.5)), 1.0)), 0.5)


def steps(graph):
    """What each operator does, by its function if it has one."""
    return [operator.function or operator.kind.value for operator in graph.operators]


def check(graph):
    """Assert what the docstrings of `cyclebed.models.graph` promise."""
    ready = set(graph.inputs)
    for operator in graph.operators:
        assert all(tensor.constant or tensor in ready for tensor in operator.inputs), operator
        assert not all(tensor.constant for tensor in operator.inputs), operator
        assert not operator.output.constant, operator
        assert operator.output.dtype in DTYPE_BYTES, operator
        assert min(operator.output.shape, default=1) > 0, operator
        assert all(0 <= axis < len(operator.inputs[0].shape) for axis in operator.axes), operator
        assert _shapes_fit(operator), operator
        ready.add(operator.output)
    assert all(tensor.constant or tensor in ready for tensor in graph.outputs)
    names = [tensor.name for tensor in (*ready, *graph.constants)]
    assert len(set(names)) == len(graph.inputs) + len(graph.operators) + len(graph.constants)
    assert len({operator.name for operator in graph.operators}) == len(graph.operators)


def _shapes_fit(operator):
    x, *rest = (tensor.shape for tensor in operator.inputs)
    out, axes = operator.output.shape, operator.axes
    match operator.kind:
        case Kind.MATMUL:
            y, *bias = rest
            stack = np.broadcast_shapes(x[:-2], y[:-2])
            return x[-1] == y[-2] and out == (*stack, x[-2], y[-1]) and bias in ([], [out[-1:]])
        case Kind.CONV:
            channels = rest[0][0], rest[0][1] * operator.groups
            wanted = (out[1], x[1]) if operator.function == "conv" else (x[1], out[1])
            return channels == wanted and x[0] == out[0] and operator.window == rest[0][2:]
        case Kind.POOL:
            return x[:2] == out[:2] and len(operator.window) == len(x) - 2 == len(out) - 2
        case Kind.POINTWISE:
            return np.broadcast_shapes(x, *rest) == out
        case Kind.NORM | Kind.SOFTMAX:
            return np.broadcast_shapes(x, *rest) == x == out
        case Kind.REDUCE if operator.function == "scan":
            return x == out
        case Kind.REDUCE:
            kept = tuple(1 if axis in axes else size for axis, size in enumerate(x))
            return out in (kept, tuple(size for axis, size in enumerate(x) if axis not in axes))
        case Kind.GATHER:
            return out == (*x[: axes[0]], *rest[0], *x[axes[0] + 1 :])
        case Kind.RESHAPE:
            return operator.inputs[0].elements == operator.output.elements
        case Kind.TRANSPOSE:
            return out == tuple(x[axis] for axis in axes)
        case Kind.SLICE:
            return all(part <= whole for part, whole in zip(out, x, strict=True))
    return True
