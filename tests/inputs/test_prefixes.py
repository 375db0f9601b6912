import json
import math
import os
import subprocess
import sys

import pytest

from cyclebed.inputs.traffic import read_trace
from cyclebed.sim.errors import InputError

LENGTHS = (700, 1500, 2900, 6100, 9001)


def save(folder, prompts):
    """A trace in Mooncake's layout, from each request's time, input length and ids."""
    path = folder / "trace.jsonl"
    rows = [
        {"timestamp": 100 * time, "input_length": length, "output_length": 9, "hash_ids": ids}
        for time, length, ids in prompts
    ]
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def save_blocks(folder, lengths, counts):
    prompts = zip(range(len(lengths)), lengths, (list(range(n)) for n in counts), strict=True)
    return save(folder, prompts)


def test_keys_are_equal_only_while_prompts_start_alike(tmp_path):
    ids = [[1, 2, 3], [1, 2, 4], [5, 2, 3], [-1], [-2], [2**64 - 1], [], None]
    path = save(tmp_path, [(time, 48, each) for time, each in enumerate(ids)])
    keys = list(map(read_trace(path, prefixes=True, block_tokens=16).prefixes.of, range(8)))
    assert [len(each) for each in keys] == [3, 3, 3, 1, 1, 1, 0, 0]
    assert keys[0][:2] == keys[1][:2]
    assert len({key for each in keys for key in each}) == 12 - 2


def test_keys_are_the_same_in_another_process(tmp_path):
    path = save(tmp_path, [(0, 48, [1, 2, 3])])
    script = (
        "import pathlib, sys; from cyclebed.inputs.traffic import read_trace; "
        "print(read_trace(pathlib.Path(sys.argv[1]), prefixes=True).prefixes.of(0))"
    )
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    printed = subprocess.check_output([sys.executable, "-c", script, path], env=environment)
    assert json.loads(printed) == read_trace(path, prefixes=True).prefixes.of(0)


def test_prefixes_follow_their_rows_through_sorting_and_dropping(tmp_path):
    path = save(tmp_path, [(9, 48, [1, 2, 3]), (5, 0, "lost"), (0, 16, [1]), (7, 32, [1, 2])])
    trace = read_trace(path, needs=["input_tokens"], prefixes=True)
    assert trace.sizes["input_tokens"].tolist() == [16, 32, 48]
    assert [len(trace.prefixes.of(row)) for row in range(3)] == [1, 2, 3]


@pytest.mark.parametrize("cell", ['"[1, 2, 3]"', "1 2 3", '"1,2,3"', "[1.0 2.0 3.0]", "1|2|3"])
def test_a_cell_of_a_csv_holds_the_same_list(tmp_path, cell):
    path = tmp_path / "trace.csv"
    path.write_text(f"time_s,input_tokens,blocks\n1,9,\n0,48,{cell}\n")
    trace = read_trace(path, columns={"hash_ids": "blocks"}, prefixes=True)
    expected = read_trace(save(tmp_path, [(0, 48, [1, 2, 3])]), prefixes=True).prefixes.of(0)
    assert (trace.prefixes.of(0), trace.prefixes.of(1)) == (expected, [])
    assert trace.columns["hash_ids"] == "blocks"


def test_ids_are_read_only_if_asked_for(tmp_path):
    path = save(tmp_path, [(0, 48, [1, 2, 3]), (1, 48, [1, 2.5])])
    assert (read_trace(path).has_ids, read_trace(path).prefixes) == (True, None)
    with pytest.raises(InputError, match=r"line 2: hash_ids = .*2\.5.* not a list of whole"):
        read_trace(path, prefixes=True)


def test_a_trace_without_ids_has_no_prefixes(tmp_path):
    path = tmp_path / "trace.csv"
    path.write_text("time_s,input_tokens\n0,48\n")
    trace = read_trace(path, prefixes=True)
    assert (trace.has_ids, trace.prefixes) == (False, None)


@pytest.mark.parametrize("rounding", [math.ceil, math.floor])
@pytest.mark.parametrize("block_tokens", [1, 16, 48, 512])
def test_the_block_size_is_inferred_despite_a_stray_row(tmp_path, block_tokens, rounding):
    counts = [rounding(length / block_tokens) for length in LENGTHS]
    trace = read_trace(save_blocks(tmp_path, [*LENGTHS * 4, 5], [*counts * 4, 9]), prefixes=True)
    assert trace.prefixes.block_tokens == block_tokens
    assert f"a block of {block_tokens} tokens" in trace.notes[-1]


@pytest.mark.parametrize(
    ("lengths", "counts", "doubt"),
    [
        ([300, 400], [1, 1], "both 256 and 512 fit"),
        ([100, 9000], [50, 3], "more than 50% of rows"),
        ([100, 9000], [0, 0], "no row has both"),
    ],
)
def test_a_block_size_in_doubt_must_be_set(tmp_path, lengths, counts, doubt):
    path = save_blocks(tmp_path, lengths, counts)
    with pytest.raises(InputError, match=f"{doubt}.*Set `block_tokens`"):
        read_trace(path, prefixes=True)
    assert read_trace(path, prefixes=True, block_tokens=64).prefixes.block_tokens == 64


def test_a_block_size_that_contradicts_the_lengths_is_noted(tmp_path):
    path = save_blocks(tmp_path, LENGTHS, [length // 16 for length in LENGTHS])
    assert "In 5 of 5 rows" in read_trace(path, prefixes=True, block_tokens=512).notes[-1]
