"""With a reference, a kernel's values are computed and compared."""

from functools import partial
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import cyclebed
from cyclebed import InputError, tile

compile = partial(cyclebed.compile, on="trn1.2xlarge")


def ragged(m, k, n, tm, tk, tn, skip=None):
    a, b, c = tile.input("a", (k, m)), tile.input("b", (k, n)), tile.output("c", (m, n))
    left, right, result = tile.sbuf((tk, tm)), tile.sbuf((tk, tn)), tile.sbuf((tm, tn))
    total = tile.psum((tm, tn))

    def like(buffer, other):
        return buffer[: other.shape[0], : other.shape[1]]

    for i, j in product(range(0, m, tm), range(0, n, tn)):
        out = c[i : i + tm, j : j + tn]
        for d in range(0, k, tk):
            if (i, j, d) != skip:
                x, y = a[d : d + tk, i : i + tm], b[d : d + tk, j : j + tn]
                tile.dma(like(left, x), x)
                tile.dma(like(right, y), y)
                tile.matmul(like(total, out), like(left, x), like(right, y), accumulate=d > 0)
        tile.vector(like(result, out), "copy", like(total, out))
        tile.dma(out, like(result, out))


@settings(max_examples=20)
@given(st.tuples(*[st.integers(1, 200)] * 3), st.tuples(*[st.integers(40, 128)] * 3))
def test_values_equal_numpys_for_any_tiling(sizes, tiles):
    kernel = partial(ragged, *sizes, *tiles)
    summary = cyclebed.profile(kernel, on="trn1.2xlarge", check=lambda a, b: a.T @ b).summary
    assert summary["kernel"]["checked"]
    assert summary["macs"] == np.prod(sizes)


def test_skipped_work_is_caught_and_placed():
    kernel = partial(ragged, 256, 256, 256, 128, 128, 128, skip=(128, 0, 128))
    ones = {"a": np.ones((256, 256)), "b": np.ones((256, 256), np.float32)}
    with pytest.raises(InputError) as caught:
        compile(kernel, check=lambda a, b: a.T @ b, inputs=ones)
    assert str(caught.value) == (
        f"{__file__}, line {ragged.__code__.co_firstlineno + 17}: c differs from the reference in "
        "16,384 of 65,536 values, all within c[128:256, 0:128]. The first is c[128, 0], stored "
        "here, which is 128 and should be 256."
    )


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("tiled", (256, 256, 1024)),
        ("hoisted", (256, 256, 1024)),
        ("blocked", (512, 256, 2048)),
        ("fully_blocked", (2048, 2048, 1024)),
    ],
)
def test_the_bundled_products_are_right(name, sizes):
    shapes = dict(zip("mkn", sizes, strict=True))
    assert compile(f"matmul_kernels.py:{name}", shapes=shapes, check="reference")


def one(issue, columns=8):
    def kernel():
        x, out = tile.sbuf((4, 8)), tile.sbuf((4, columns))
        tile.dma(x, tile.input("x", x.shape))
        issue(out, x)
        tile.dma(tile.output("y", out.shape), out)

    return kernel


X = np.linspace(0.5, 3, 32).reshape(4, 8)
SCALARS = {
    "copy": lambda x: x,
    "abs": abs,
    "square": lambda x: x * x,
    "sqrt": lambda x: x**0.5,
    "rsqrt": lambda x: x**-0.5,
    "exp": lambda x: np.e**x,
    "log": lambda x: np.log2(x) / np.log2(np.e),
    "tanh": lambda x: np.sinh(x) / np.cosh(x),
    "sigmoid": special.expit,
    "relu": lambda x: x * (x > 0),
    "silu": lambda x: x * special.expit(x),
    "gelu": lambda x: x * special.ndtr(x),
}
VECTORS = {
    "copy": (lambda x: [3], lambda x: np.full_like(x, 3)),
    "reciprocal": (lambda x: [x], lambda x: 1 / x),
    "add": (lambda x: [x, x], lambda x: 2 * x),
    "sub": (lambda x: [x, x[:, -1]], lambda x: x - x[:, -1:]),
    "mul": (lambda x: [x, 3], lambda x: 3 * x),
    "max": (lambda x: [x, 1], lambda x: x.clip(1, None)),
    "min": (lambda x: [x, 1], lambda x: x.clip(None, 1)),
    "row_sum": (lambda x: [x], lambda x: x @ np.ones((8, 1))),
    "row_max": (lambda x: [x], lambda x: x[:, -1:]),
}


@pytest.mark.parametrize("name", SCALARS)
def test_scalar_functions(name):
    kernel = one(lambda out, x: tile.scalar(out, name, x, scale=2, bias=x[:, 0]))
    x = X if name in ("sqrt", "rsqrt", "log") else X - 2
    assert compile(kernel, check=lambda x: SCALARS[name](2 * x + x[:, :1]), inputs={"x": x})


@pytest.mark.parametrize("name", VECTORS)
def test_vector_functions(name):
    operands, reference = VECTORS[name]
    kernel = one(lambda out, x: tile.vector(out, name, *operands(x)), 1 if "row" in name else 8)
    assert compile(kernel, check=reference, inputs={"x": X})


@pytest.mark.parametrize(
    ("check", "inputs", "message"),
    [
        (np.sqrt, {}, "holds NaN"),
        (lambda x: x.T, {}, r"has the shape \(8, 4\), not \(4, 8\)"),
        (lambda x: (x, x), {}, "returned 2"),
        (lambda x: "x", {}, "not an array of numbers"),
        (lambda x: x[9], {}, r"test_tile_values.py, line \d+: IndexError"),
        (lambda: 0, {}, "TypeError"),
        (np.sqrt, {"z": X}, "no input 'z'"),
        (np.sqrt, {"x": X[0]}, r"input x has the shape \(8,\)"),
    ],
)
def test_a_check_that_cannot_be_made(check, inputs, message):
    with pytest.raises(InputError, match=message):
        compile(one(lambda out, x: tile.scalar(out, "sqrt", x)), check=check, inputs=inputs)
