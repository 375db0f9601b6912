import gzip

import pytest

from cyclebed.inputs.tables import read_rows
from cyclebed.sim.errors import InputError

HEADERS = ["model", "batch size", "latency_ms"]
PLAIN = "model,batch size,latency_ms\nrésnet,1,2.5\nbert,1024,1234.75\n"
SAVED = {
    "plain": PLAIN.encode(),
    "byte-order mark": PLAIN.encode("utf-8-sig"),
    "UTF-16": PLAIN.replace(",", "\t").encode("utf-16"),
    "UTF-16 without a mark": PLAIN.encode("utf-16-be"),
    "Windows-1252": PLAIN.encode("cp1252"),
    "gzip": gzip.compress(PLAIN.encode("utf-16")),
    "CRLF": PLAIN.replace("\n", "\r\n"),
    "CR": PLAIN.replace("\n", "\r"),
    "no last newline": PLAIN.rstrip(),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "German thousands": "model;batch size;latency_ms\nrésnet;1;2,5\nbert;1.024;1.234,75",
    "French thousands": "model;batch size;latency_ms\nrésnet;1;2,5\nbert;1\u202f024;1\xa0234,75",
    "quoted thousands": 'model,batch size,latency_ms\nrésnet,1,2.5\nbert,"1,024","1,234.75"',
    "full-width digits": PLAIN.replace("4.7", "\uff14\uff0e\uff17"),
    "sep line": "sep=;\n" + PLAIN.replace(",", ";"),
    "other spelling": PLAIN.replace(
        "model,batch size,latency_ms", "MODEL, Batch_Size ,Latency (ms)"
    ),
    "blank rows": "\n" + PLAIN.replace("\n", "\n\n,,\n"),
    "title": "Runs; by model, batch and day\nModel,all\nExported,2024-01-02\n\n" + PLAIN,
    "totals": PLAIN + "Total,1025,1237.25\n",
    "header again": PLAIN.replace("bert", "\ufeffmodel,batch size,latency_ms\nbert"),
    "empty columns": "".join(f",{line},\n" for line in PLAIN.splitlines()),
    "JSON array": '[\n{"model": "résnet", "batch size": 1, "latency_ms": 2.5},\n'
    '{"latency_ms": 1234.75, "model": "bert", "batch size": 1024}\n]',
    "JSON Lines": '{"model": "résnet", "batch size": 1, "latency_ms": 2.5}\n'
    '{"Latency_ms": 1234.75, "model": "bert", "batch size": "1024"}',
}


@pytest.fixture
def rows(tmp_path):
    def read(content):
        path = tmp_path / "runs.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_rows(path, HEADERS)

    return read


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_rows(rows, way):
    read = [
        (row.cells["model"], row.number("batch size", whole=True), row.number("latency_ms"))
        for row in rows(SAVED[way])
    ]
    assert read == [("résnet", 1, 2.5), ("bert", 1024, 1234.75)]


def test_rows_know_the_line_they_start_on(rows):
    read = rows('Title\n\nmodel,note\na,"two\nlines"\n\nb\n')
    assert [(row.line, row.cells["note"]) for row in read] == [(4, "two\nlines"), (7, "")]


def test_an_empty_or_absent_cell_is_none_and_a_word_is_refused(rows):
    empty, word = rows("model,latency_ms\na,\nb,fast\n")
    assert (empty.number("latency_ms"), empty.number("batch size")) == (None, None)
    with pytest.raises(InputError, match="line 3: latency_ms = 'fast' is not a number"):
        word.number("latency_ms")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("model;latency_ms\na;1,234\nb;0,5", 1.234),
        ("model;latency_ms\na;1,234\nb;0.5", 1234),
        ("model;latency_ms\na;1.234\nb;1.000.000", 1234),
        ('model,latency_ms\na,"1,234"\nb,"12,5"', 1.234),
        ("model,latency_ms\na,1.234\nb,7", 1.234),
        pytest.param(
            "model;latency_ms\na;1.234\n" + "b;7\n" * 9000 + "c;0,5", 1234, id="far below"
        ),
    ],
)
def test_the_file_settles_three_digits_after_a_mark(rows, text, expected):
    assert rows(text)[0].number("latency_ms") == expected


@pytest.mark.parametrize(
    "text",
    [
        'model,latency_ms\na,"1,234"\nb,7',
        "model;latency_ms\na;1.234\nb;7",
        "model;latency_ms\na;1,234\nb;0,5\nc;0.5",
        'model,latency_ms,version\na,"1,234",2.5',
    ],
)
def test_three_digits_after_a_mark_are_refused_if_nothing_settles_them(rows, text):
    with pytest.raises(InputError, match=r"line 2: '1.234' could be 1234 or"):
        rows(text)[0].number("latency_ms")


@pytest.mark.parametrize("text", ["1 234,567", "1 234.567", "1.234,567", "1,234.567", "1'234,567"])
def test_three_decimals_after_a_thousands_mark_are_not_another_group(rows, text):
    assert rows(f"model;latency_ms\na;{text}")[0].number("latency_ms") == 1234.567


def test_json_lines_may_start_with_a_comment(rows):
    assert [row.line for row in rows('// exported today\n{"model": "a"}')] == [2]


def test_a_count_has_no_decimals(rows):
    assert rows('model,batch size\na,"1,024"\nb,8')[0].number("batch size", whole=True) == 1024


@pytest.mark.parametrize(
    ("text", "expected"),
    [("1e3", 1000), ("0,125", 0.125), ("1'234.5", 1234.5), ("12,34,567", 1234567), (" -2 ", -2)],
)
def test_notations(rows, text, expected):
    assert rows(f"model;latency_ms\na;{text}")[0].number("latency_ms") == expected


@pytest.mark.parametrize("text", ["nan", "1e999", "1_000", "1,2,3", "1.2.3", "12 ms", "1 2"])
def test_what_is_no_number(rows, text):
    with pytest.raises(InputError, match="is not a number"):
        rows(f"model;latency_ms\na;{text}")[0].number("latency_ms")


REFUSED = {
    "workbook": b"PK\3\4\x14\0",
    "not a text file": b"\x7fELF\2\1\0\0",
    "empty": " \n",
    "cut short": gzip.compress(PLAIN.encode())[:-9],
    "found no header": "a,b\n1,2\n",
    "two columns are headed": "model,Model\na,b\n",
    "line 2: this row has more cells": "model,latency_ms\na,2,5\n",
    "line 2: not valid CSV": 'model,latency_ms\n"a,2\nb,3\n"c,4\n',
    "line 3: a table with other columns": "model,latency_ms\na,2\nlatency_ms,model\n3,b\n",
    "not JSON Lines": '{\n"model": "a"\n}',
    "limit of 2,000 columns": b"model," * 800_000,
    "over the limit of 300 times": gzip.compress(b"model\n" + (b" " * 99_999 + b"\n") * 90),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals_name_the_cause(rows, message):
    with pytest.raises(InputError, match=message):
        rows(REFUSED[message])
