"""systolic_reference.csv holds results of SCALE-Sim 3.0.0 (MIT licence), one layer in each row."""

import csv
import re
from math import prod
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cyclebed.models.graph import Kind, Tensor
from cyclebed.models.scalesim import read_topology
from cyclebed.models.shapes import Sizes
from cyclebed.sim.errors import InputError
from tests.models.graph_rules import assert_well_formed

REFERENCE = Path(__file__).with_name("systolic_reference.csv").read_text().splitlines()
FIELDS = {
    "gemm": ("m", "n", "k"),
    "conv": ("ifmap_h", "ifmap_w", "filter_h", "filter_w", "channels", "filters", "stride"),
}
HEADER = (
    "Layer name,IFMAP Height,IFMAP Width,Filter Height,Filter Width,Channels,Num Filter,Strides,\n"
)
ROWS = "a,56,56,3,3,64,1024,1,\nb,54,54,1,1,1024,32,2,\n"
CONV = HEADER + ROWS
GEMM = "Layer,M,N,K,\nup,8,64,16,\ndown,8,16,64,\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("topology") / "net.csv"

    def read(text, encoding="utf-8", **sizes):
        path.write_bytes(text.encode(encoding))
        return read_topology(path, Sizes(**sizes))

    return read


def mnk(operator):
    weights = operator.inputs[1].shape
    n, k = weights[::-1] if operator.kind is Kind.MATMUL else (weights[0], prod(weights[1:]))
    return operator.output.elements // n, n, k


@pytest.mark.parametrize("row", list(csv.DictReader(REFERENCE)), ids=lambda row: row["name"])
def test_layers_have_scalesims_sizes(read, row):
    line = ",".join(row[field] for field in ("name", *FIELDS[row["kind"]]))
    m, n, k = (int(row[field]) for field in "mnk")
    (operator,) = read(line).operators
    assert (mnk(operator), operator.macs) == ((m, n, k), m * n * k)
    assert mnk(read(line, batch=4).operators[0]) == (4 * m, n, k)


@pytest.mark.parametrize(
    "text",
    [
        ROWS,
        CONV.rstrip(),
        CONV.replace(",\n", "\n"),
        CONV.replace("\n", "\r\n"),
        CONV.replace(",", ", "),
        CONV.replace(",", ",\t"),
        CONV.replace(",", "\xa0,\xa0"),
        CONV.replace(",", "\t"),
        CONV.replace(",", ";").replace("56", "56,0"),
        CONV.replace("56", "56.0"),
        CONV.replace("56", ' "56"').replace("1024", '"1,024"'),
        CONV.replace("IFMAP Height", "IFMAP Width"),
        CONV.replace("Layer name", "L"),
        HEADER.upper().replace(" ", "") + ROWS,
        CONV.replace("1,\n", "1, #dw, 3\n"),
        CONV.replace("1,\n", "1, 1:1,\n"),
        CONV.replace("Strides,", "Strides,Batch size,"),
        CONV.replace("\nb", f"\n\n,,,,\nSecond stage,,,\n# a remark, 2\n{HEADER}b"),
        "My network, 2024\n\n" + CONV,
        "My network\n" + ROWS,
        "\ufeff" + ROWS,
    ],
)
def test_the_same_layers_however_they_were_saved(read, text):
    assert read(text) == read(CONV) == read(text, "utf-16")
    assert not read(text).warnings


def test_layers_form_a_chain(read):
    graph = read(GEMM + "other,4,2,16,\n")
    assert [(op.name, op.function) for op in graph.operators] == [
        ("up", ""),
        ("down", ""),
        ("other.adapt", "adapt"),
        ("other", ""),
    ]
    assert (graph.inputs, graph.outputs) == (
        (Tensor("input", (8, 16)),),
        (Tensor("output", (4, 2)),),
    )
    assert_well_formed(graph)


def test_any_names_keep_their_own_weights(read):
    names = ["fc", "fc", "fc 2", "7", "", "input", "output", '"a, b"']
    graph = read("".join(f"{name},4,4,4\n" for name in names))
    assert graph.params == len(names) * 16
    assert_well_formed(graph)


def test_a_dp_row_is_one_single_channel_layer_for_each_channel(read):
    depthwise, single = read("convDP,28,28,3,3,32,2,1"), read("conv,28,28,3,3,1,2,1")
    assert (depthwise.macs, depthwise.params) == (32 * single.macs, 32 * single.params)
    assert (depthwise.operators[0].groups, depthwise.outputs[0].shape) == (32, (1, 64, 26, 26))
    assert "all its filters to each channel" in depthwise.warnings[0]
    assert not read("convDP,28,28,3,3,32,1,1").warnings
    assert read("DP,2,3,4").macs == 24


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (GEMM + "fc,B,d_model/4,8\n\nfc,S,S,<d>", "letters stand .*: 2 rows, on lines 4, 6"),
        (GEMM.replace("16,\n", "16,2:4,\n"), "Sparsity .*: line 2"),
        (GEMM.replace("16,\n", "16,32,\n"), "Extra columns.*: line 2"),
        (GEMM.replace("16,\n", "16,1,2,3,4,5\n"), "Extra columns.*: line 2"),
        (GEMM + "Total,16,80,80\n", "total.*: line 4"),
        (GEMM.replace("up", "#up"), "starts with #: line 2"),
        (GEMM.replace("M,N,K", "rows,columns,depth"), "not known.*: line 1"),
        ("K,M,N,Layer\n16,8,64,up\n64,8,16,down\n", "by their headings.*: line 1"),
    ],
)
def test_what_is_not_applied_is_told(read, text, warning):
    graph = read(text)
    assert [mnk(operator) for operator in graph.operators] == [(8, 64, 16), (8, 16, 64)]
    (sentence,) = graph.warnings
    assert re.search(warning, sentence)


@pytest.mark.parametrize("value", ["0", "-8", "2.5", "1.000", "n/a", "#REF!", "about 8", "9" * 10])
def test_a_bad_size_is_refused_with_its_line(read, value):
    with pytest.raises(InputError, match=f"net.csv, line 4: N = '{value}'"):
        read(f"{GEMM}fc,8,{value},8\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "found no layers"),
        (HEADER, "found no layers"),
        (HEADER + "conv,H,W,R,S,C,K,1", "found no layers.*letters.*line 2"),
        (CONV + "c,56,56,3,3,64,64", "line 4: there is no value for stride"),
        ("c,56,56,3\n" + ROWS, "line 1: there is no value for filter width"),
        ("c,0,0,0,0,0,0,0\n" + ROWS, "line 1: input height = '0'"),
        (CONV + "c,2,2,3,3,64,64,1", "line 4: the 3 x 3 filter is larger"),
        (GEMM + "fc;8;8;8", "line 4: separate"),
        (GEMM + '"fc,8,8,8\nfc,8,8,8', "line 4: separate"),
        (GEMM + CONV, "line 4: a second table"),
        (CONV.replace("Channels,", ""), "line 1: cannot find the column for channels"),
    ],
)
def test_bad_files_are_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize("sizes", [{"seq_len": 8}, {"shapes": {"input": (1, 2)}}, {"batch": 0}])
def test_sizes_that_cannot_apply_are_refused(read, sizes):
    with pytest.raises(InputError, match=next(iter(sizes))):
        read(GEMM, **sizes)


@given(st.integers(0, len(CONV)), st.integers(0, 4), st.text(',;\t\n"#:. -019DPx', max_size=4))
def test_any_edit_gives_a_sound_graph_or_a_message(read, place, cut, insert):
    try:
        graph = read(CONV[:place] + insert + CONV[place + cut :])
    except InputError:
        return
    assert_well_formed(graph)
