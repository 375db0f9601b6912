"""Random networks for property tests, and a shortcut from a graph to its timing."""

from hypothesis import strategies as st

from cyclebed.devices import catalog
from cyclebed.devices.neuron.executable import Executable
from cyclebed.devices.neuron.options import Options
from cyclebed.models import zoo
from cyclebed.models.builder import GraphBuilder
from cyclebed.models.shapes import Sizes


def mapped(graph, machine="inf2.xlarge", set=None, *, merge=True, **options):
    spec = catalog.load(machine, set)
    return Executable(graph, Options(**{"lnc": spec.whole("lnc"), **options}), spec, merge=merge)


def built_in(name, batch=1, seq_len=None):
    return zoo.build(name, Sizes(batch, seq_len))


def gemm(m, k, n):
    net = GraphBuilder("gemm")
    return net.build(y=net.dense(net.input("x", (m, k)), n, bias=False))


@st.composite
def convolutional(draw):
    net = GraphBuilder("cnn")
    side = draw(st.sampled_from([7, 20, 56, 130]))
    channels = st.sampled_from([1, 3, 24, 64, 130, 384])
    x = net.input("x", (draw(st.integers(1, 3)), draw(channels), side, side))
    kinds = ["conv", "depthwise", "grouped", "up", "pool", "residual", "concat", "gate", "norm"]
    for kind in draw(st.lists(st.sampled_from(kinds), min_size=1, max_size=5)):
        width, stride = x.shape[1], draw(st.integers(1, 2))
        if kind == "conv":
            window = draw(st.sampled_from([1, 3, 5]))
            x = net.conv(x, draw(channels), window, stride=stride, padding=window // 2)
        elif kind == "depthwise":
            x = net.pointwise("relu", net.conv(x, width, 3, stride=stride, padding=1, groups=width))
        elif kind == "grouped":
            x = net.conv(
                net.conv(x, 96, 1), 192, 3, padding=1, groups=draw(st.sampled_from([2, 32]))
            )
        elif kind == "up" and x.shape[2] < 60:
            x = net.transposed_conv(x, draw(channels), 2, stride=2)
        elif kind == "pool":
            x = net.pool("max", x, 3, stride=stride, padding=1)
        elif kind == "residual":
            x = net.pointwise("relu", net.pointwise("add", net.conv(x, width, 3, padding=1), x))
        elif kind == "concat":
            x = net.concat([x, net.conv(x, 32, 1)], 1)
        elif kind == "gate":
            scale = net.conv(net.reduce("mean", x, (2, 3), keep=True), width, 1)
            x = net.pointwise("mul", x, net.pointwise("sigmoid", scale))
        else:
            x = net.softmax(x, draw(st.integers(1, 3)))
    return net.build(y=x)


@st.composite
def sequential(draw):
    net = GraphBuilder("sequence")
    batch, length = draw(st.integers(1, 3)), draw(st.sampled_from([1, 17, 128, 197, 700]))
    widths = st.sampled_from([8, 64, 320, 1024, 4096])
    ids = net.input("ids", (batch, length), "int64")
    x = net.gather(net.constant("table", (1000, draw(widths))), ids)
    kinds = ["dense", "norm", "attention", "gated", "mix", "outer", "scan", "first"]
    for kind in draw(st.lists(st.sampled_from(kinds), min_size=1, max_size=4)):
        if kind == "dense":
            x = net.pointwise("gelu", net.dense(x, draw(widths)))
        elif kind == "norm":
            x = net.pointwise("add", net.norm(x), x)
        elif kind == "attention":
            heads, depth = draw(st.sampled_from([(1, 256), (4, 32), (6, 64)]))
            q, k, v = (
                net.transpose(
                    net.reshape(net.dense(x, heads * depth), (batch, length, heads, depth)), order
                )
                for order in ((0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3))
            )
            weights = net.softmax(net.matmul(q, k), causal=draw(st.booleans()))
            x = net.reshape(
                net.transpose(net.matmul(weights, v), (0, 2, 1, 3)), (batch, length, -1)
            )
        elif kind == "gated":
            gate = net.dense(x, 512)
            gate = net.pointwise("mul", gate, net.pointwise("sigmoid", gate))
            x = net.pointwise("mul", gate, net.dense(x, 512))
        elif kind == "mix":
            x = net.matmul(net.constant(f"mixer{x.name}", (length, length)), x)
        elif kind == "outer":
            x = net.matmul(x, net.transpose(x, (0, 2, 1)))
        elif kind == "first":
            x = net.pointwise("add", net.dense(x, x.shape[-1]), net.slice(x, 1, 1))
        else:
            x = net.reduce("scan", x, 1)
    return net.build(y=x)


@st.composite
def lopsided(draw):
    """One operator on a tensor that is long along one axis and short along the others."""
    net = GraphBuilder("lopsided")
    shape = draw(
        st.permutations([draw(st.sampled_from([5000, 70_001])), 3, draw(st.sampled_from([1, 40]))])
    )
    x = net.input("x", shape)
    makers = [
        lambda: net.dense(x, 7),
        lambda: net.softmax(x, draw(st.integers(0, 2))),
        lambda: net.norm(x),
        lambda: net.reduce("sum", x, draw(st.sampled_from([(0,), (1,), (2,), (0, 1, 2)]))),
        lambda: net.pool("mean", x, shape[2]),
        lambda: net.conv(x, 4, 1),
        lambda: net.pointwise("add", net.transpose(x, (2, 1, 0)), net.input("z", shape[::-1])),
        lambda: net.copy("tile", [net.reduce("max", x, 1, keep=True)], shape),
        lambda: net.copy("pick", [x], (1, 1, 2)),
    ]
    return net.build(y=draw(st.sampled_from(makers))())


networks = st.one_of(convolutional(), sequential(), lopsided())
