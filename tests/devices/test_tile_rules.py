"""Each mistake in a kernel is told by its line."""

import re

import pytest

import cyclebed
from cyclebed import InputError, tile

LAB = """\
from cyclebed import tile

def kernel():
    x, y = tile.input("x", (256, 1024)), tile.output("y", (128, 512))
    s, empty, p = tile.sbuf((256, 1024)), tile.sbuf((128, 512)), tile.psum((128, 1024))
    tile.dma(s, x)
    a, b, q = s[:128, :128], s[:128, :512], p[:, :512]
    tile.matmul(q, a, b)
    tile.dma(y, b)
    {}
"""

MISTAKES = {
    "tile.sbuf((1, 100_000))": "SBUF is full.*takes 24.4 MiB, and 23.4 MiB of 24 MiB is left.$",
    "for _ in range(7): tile.psum((1, 1))": "PSUM is full.*256 KiB.*outside the loop",
    "tile.sbuf((128,))": r"two whole numbers.*not \(128,\)",
    "tile.sbuf((128, 512 / 2))": "two whole numbers",
    "tile.sbuf((0, 1))": "holds nothing",
    "tile.sbuf((1, 1), 'bf17')": "Did you mean 'bf16'",
    "tile.input((1, 1), 'bf16')": "takes its name first",
    "tile.input('x', (1, 1))": "already a tensor named 'x'",
    "tile.dma(tile.output('z', (256, 512))[:128], b)": r"never writes z\[128:256, 0:512\]",
    "x[256]": r"index 256 is outside x\[0:256, 0:1024\]",
    "x[256:384]": "slice 256:384 takes nothing",
    "x[:, ::2]": "step of 2",
    "x[0, 0, 0]": "two axes",
    "x[0.5]": "TypeError",
    "tile.dma(y, q)": "not from PSUM to HBM. Copy on the chip with tile.vector",
    "tile.dma(y, x[:128, :512])": r"not from HBM to HBM\.$",
    "tile.dma(x, s)": "x is an input",
    "tile.dma(a, x)": "is 128x128, but x.* is 256x1024",
    "tile.dma(tile.sbuf(x.shape, 'fp32'), x)": "cannot turn bf16 into fp32",
    "tile.dma(a, 0)": "not on numbers",
    "tile.dma(a, [0])": "not on a list",
    "tile.dma(y, empty)": "SBUF buffer of line 5, which nothing has written",
    "tile.dma(b, tile.hbm('t', b.shape))": r"reads t\[0:128, 0:512\], which nothing",
    "tile.matmul(b, a, b)": "writes PSUM, but .* is in SBUF",
    "tile.matmul(q, x[:128, :128], b)": "reads SBUF, but x.* is in HBM",
    "tile.matmul(q, a[:64], b)": "same number of rows, but they are 64x128 and 128x512",
    "tile.matmul(q, tile.sbuf(a.shape, 'fp32'), b)": "one dtype",
    "tile.matmul(q, s[:, :128], s[:, :512])": "256 rows, and may have at most 128",
    "tile.matmul(q, b, b)": "stationary tile has 512 columns, and may have at most 128",
    "tile.matmul(p, a, s[:128])": "moving tile has 1024 columns, and may have at most 512",
    "tile.matmul(q, a, a)": "but the product is 128x128",
    "tile.matmul(p[:, 256:768], a, b)": "two banks",
    "tile.matmul(p[:, 512:], a, b, accumulate=True)": "nothing has written. The first matmul",
    "tile.vector('copy', a, a)": "the tile that it writes first",
    "tile.vector(a, 'ad', a, a)": "Did you mean 'add'",
    "tile.vector(a, 'exp', a)": "Use tile.scalar",
    "tile.vector(a, 'add', a)": "takes two operands",
    "tile.vector(a, 'sub', 1, a)": "first operand .* must be a tile",
    "tile.vector(a, 'add', a, b)": "but the first operand is 128x128",
    "tile.vector(a, 'row_sum', a)": "but the result is 128x1",
    "tile.vector(y, 'copy', b)": "writes SBUF, but y.* is in HBM",
    "tile.vector(b, 'copy', x[:128, :512])": "reads SBUF or PSUM",
    "tile.vector(b, 'add', q, q)": "Only one operand may be in PSUM",
    "tile.vector(s, 'copy', 0)": "256 rows",
    "tile.vector(s[64:192], 'copy', 0)": "cross a multiple of 128",
    "tile.vector(a[:64], 'copy', a[64:])": "different partitions",
    "tile.vector(tile.sbuf((1, 70_000)), 'copy', 0)": "at most 65,536",
    "tile.scalar(a, 'exp', b)": "but the result is 128x512",
    "tile.scalar(a, 'exp', a, bias=a)": "a number or 128x1",
    "1 / 0": "ZeroDivisionError: division by zero",
    "import json; json.loads('{')": "JSONDecodeError",
    "raise SystemExit(3)": "SystemExit: 3",
    "tile.dma(a": "SyntaxError",
}


@pytest.mark.parametrize("statement", MISTAKES)
def test_a_mistake_names_its_line(statement, tmp_path):
    (lab := tmp_path / "lab.py").write_text(LAB.format(statement))
    with pytest.raises(
        InputError, match=f"^{re.escape(str(lab))}, line 10: .*{MISTAKES[statement]}"
    ):
        cyclebed.compile(f"{lab}:kernel", on="trn1.2xlarge")


def test_fp8_contracts_twice_as_deep_on_trn2():
    def kernel():
        x, out, total = tile.sbuf((256, 128), "fp8"), tile.sbuf((128, 128)), tile.psum((128, 128))
        tile.dma(x, tile.input("x", x.shape, "fp8"))
        tile.matmul(total, x, x)
        tile.vector(out, "copy", total)
        tile.dma(tile.output("y", out.shape), out)

    profile = cyclebed.profile(kernel, on="trn2.48xlarge", check=lambda x: x.T @ x)
    assert profile.summary["macs"] == 256 * 128 * 128
    with pytest.raises(InputError, match="at most 128"):
        cyclebed.compile(kernel, on="trn1.2xlarge")


def test_a_loop_that_never_ends_is_stopped(monkeypatch):
    def kernel():
        buffer = tile.sbuf((1, 1))
        while True:
            tile.vector(buffer, "copy", 0)

    monkeypatch.setattr("cyclebed.devices.neuron.kernel.language.MOST_STEPS", 1000)
    with pytest.raises(InputError, match="over 1,000 instructions"):
        cyclebed.compile(kernel, on="trn1.2xlarge")


def test_a_tile_belongs_to_one_call():
    kept = []

    def kernel():
        kept.append(tile.sbuf((1, 1)))
        tile.vector(kept[0], "copy", 0)
        tile.dma(tile.output("y", (1, 1)), kept[0])

    cyclebed.compile(kernel, on="trn1.2xlarge")
    with pytest.raises(InputError, match="left over from another call"):
        cyclebed.compile(kernel, on="trn1.2xlarge")
    with pytest.raises(InputError, match="only inside a kernel"):
        kernel()


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda: None, {}, "has no result"),
        (lambda a, b: None, {}, "missing a required argument: 'a'.*tile.input"),
        ("matmul_kernels.py:tiled", {"shapes": {"q": 1}}, "unexpected keyword argument 'q'"),
        ("matmul_kernels.py:tild", {}, "Did you mean 'tiled'"),
        ("matmul_kernels.py", {}, "needs a function"),
        ("missing.py:fn", {}, "missing.py"),
        ("matmul_kernels.py:tiled", {"batch": 2}, "batch does not apply"),
        ("matmul_kernels.py:tiled", {"dtype": "fp32"}, "dtype does not apply"),
        ("matmul_kernels.py:tiled", {"on": "generic-cpu"}, "no NeuronCores"),
        ("matmul_kernels.py:tiled", {"inputs": {"a": 0}}, "Give a reference"),
        ("resnet18", {"check": abs}, "Only a tile kernel"),
    ],
)
@pytest.mark.parametrize("call", [cyclebed.compile, cyclebed.profile])
def test_what_cannot_be_compiled(call, model, options, message):
    with pytest.raises(InputError, match=message):
        call(model, **{"on": "trn1.2xlarge"} | options)
