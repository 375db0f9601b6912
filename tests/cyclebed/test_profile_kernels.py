"""`cyclebed profile lab.py:fn`."""

import csv
import json
from pathlib import Path

import pytest

LAB = """\
from cyclebed import tile

def double(n=128, factor=2):
    x, y = tile.input("x", (128, 4 * n)), tile.output("y", (128, 4 * n))
    buffer = tile.sbuf((128, n))
    for left in range(0, 4 * n, n):
        tile.dma(buffer, x[:, left : left + n])
        tile.vector(buffer, "mul", buffer, factor)  # <twice>
        tile.dma(y[:, left : left + n], buffer)

def reference(x):
    return 2 * x
"""


@pytest.fixture
def profile(cli):
    Path("lab.py").write_text(LAB)
    return lambda *options: cli("profile", "lab.py:double", "--on", "trn1.2xlarge", *options)


def test_the_terminal_says_why_it_is_slow(profile):
    text = " ".join(profile("--check", "reference").out.split())
    assert "for data from line 7." in text
    assert "a buffer used at line 9" in text
    assert "line 7 moves 128 KiB in runs of 256 B, with which a queue reaches 10%" in text
    assert "The outputs equal the reference's." in text


def test_the_files_have_every_instruction(profile):
    summary = json.loads(profile("--out", "out", "--trace", "--json").out)
    assert [(line["line"], line["count"]) for line in summary["kernel"]["lines"]] == [
        (7, 4), (8, 4), (9, 4),
    ]  # fmt: skip
    rows = list(csv.DictReader(Path("out/instructions.csv").read_text().splitlines()))
    assert [row["stream"] for row in rows] == ["load x", "vector", "store y"] * 4
    assert [row["waited_for"] for row in rows] == ["", *map(str, range(11))]

    events = json.loads(Path("out/trace.json").read_text())["traceEvents"]
    products = [event for event in events if event["name"] == "lab.py:8 vector mul"]
    stalls = [event for event in events if event["name"] == "data from line 7"]
    assert len(products) == 4
    assert [e["ts"] + e["dur"] for e in stalls] == pytest.approx([e["ts"] for e in products])
    assert "factor)  # &lt;twice&gt;" in Path("out/report.html").read_text(encoding="utf-8")
    assert profile("--out", "out").status == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--shape", "factor=3", "--check", "reference"], "lab.py, line 9: y differs"),
        (["--shape", "n=100000"], "lab.py, line 5: SBUF is full"),
        (["--shape", "n=2x2"], "lab.py, line 4: A shape is two whole numbers"),
        (["--check", "referee"], "lab.py has no function 'referee'. Did you mean 'reference'?"),
    ],
)
def test_a_fault_gets_one_line(profile, options, message):
    done = profile(*options)
    assert done.status == 2
    assert done.err.startswith(f"error: {message}")
    assert done.err.count("\n") == 1
