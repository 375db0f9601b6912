"""`--vary`, and the grid that it spans."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cyclebed import InputError
from cyclebed.cli.arguments import varied
from cyclebed.studies.grid import points

TWO_GROUPS = {
    "duration": "1 s",
    "machines": {"a": {"type": "inf2.xlarge"}, "b": {"type": "generic-cpu"}},
    "workloads": {
        "w": {
            "kind": "inference",
            "on": "a",
            "model": {"service_time": "1 ms"},
            "arrivals": {"kind": "poisson", "rate": "10/s"},
        }
    },
}


def test_values_are_read_as_set_reads_them():
    assert varied(['x=1, 2 ms,"0,1",[1,2],{ a = 1, b = "]" },true', "y=128,256"]) == {
        "x": [1, "2 ms", "0,1", [1, 2], {"a": 1, "b": "]"}, True],
        "y": [128, 256],
    }


@settings(max_examples=40)
@given(st.lists(st.text(',[]{}"\\a ') | st.lists(st.integers(0, 999)), min_size=1))
def test_quoted_texts_and_lists_come_back_whole(values):
    assert varied([f"x={','.join(map(json.dumps, values))}"]) == {"x": values}


@pytest.mark.parametrize("texts", [["x"], ["x=1,,2"], ["x=1", "x=2"], ["rate=1,500/s,2,000/s"]])
def test_a_doubtful_list_is_refused(texts):
    with pytest.raises(InputError, match="--vary"):
        varied(texts)


@pytest.mark.parametrize(
    ("short", "value", "full"),
    [
        ("batch", np.int64(2), "workloads.w.batch"),
        ("rate", "5/s", "workloads.w.arrivals.rate"),
        ("slo.p99", "5 ms", "workloads.w.slo.p99"),
        ("hbm.bandwidth", "1 TB/s", "machines.a.set.hbm.bandwidth"),
        ("b.count", 2, "machines.b.count"),
        ("seed", 2, "seed"),
    ],
)
def test_a_short_key_is_written_in_full(short, value, full):
    assert points(TWO_GROUPS, {short: [value]}) == [{full: value}]


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        ({"count": [1]}, "machines.a.count or machines.b.count"),
        ({"bacth": [1]}, "Did you mean 'batch'"),
        ({"machines.a.set.hbm.bandwith": ["1 TB/s"]}, "Did you mean 'hbm.bandwidth'"),
        ({"batch": [0, -1]}, "workloads.w.batch"),
        ({"rate": "5/s"}, "give a list"),
        ({"batch": [1], "w.batch": [2]}, "twice"),
    ],
)
def test_what_is_wrong_for_every_point_is_refused(vary, message):
    with pytest.raises(InputError, match=message):
        points(TWO_GROUPS, vary)


def test_the_grid_has_every_combination_even_if_some_are_wrong():
    grid = points(TWO_GROUPS, {"batch": [0, 2], "seed": range(2)})
    assert [tuple(point.values()) for point in grid] == [(0, 0), (0, 1), (2, 0), (2, 1)]
