"""A table's cells read back as the values that were written."""

import csv
import io
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cyclebed.reports import tables


def rows_of(**columns):
    return list(csv.reader(io.StringIO(tables.to_csv(columns), newline="")))[1:]


@pytest.mark.parametrize(
    "numbers",
    [
        st.integers(0, 10**16).map(lambda ps: ps / 1e12),
        st.integers(0, 10**16).map(lambda ps: ps / 1e9),
        st.integers(0, 10**5).map(lambda n: n / 100) | st.just(math.nan),
        st.floats(),
    ],
)
@given(data=st.data())
def test_floats_come_back_exactly(numbers, data):
    values = data.draw(st.lists(numbers, min_size=1, max_size=8))
    rows = rows_of(id=np.arange(len(values)), value=np.array(values))
    assert [repr(float(cell or "nan")) for _, cell in rows] == list(map(repr, values))


@given(st.lists(st.integers(-1, 2**63 - 1), min_size=1, max_size=8))
def test_whole_numbers_come_back_exactly(values):
    assert rows_of(value=np.array(values)) == [[str(value)] for value in values]


def test_times_have_no_more_digits_than_they_need():
    times = ["0.0", "10.0", "0.0001", "1000.000000000001", "0.000000000001", "2.5", ""]
    column = np.array([float(text or "nan") for text in times])
    assert rows_of(a=column, b=column) == [[text, text] for text in times]


def test_cells_of_every_kind_keep_their_places_in_a_long_table():
    cells = ['a,"b"', "two\nlines", " a b ", "=1+1", None, True, [1, 2], -1.5, math.nan]
    texts = ['a,"b"', "two\nlines", " a b ", "'=1+1", "", "True", "[1, 2]", "-1.5", ""]
    ids = np.arange(2000 * len(cells))
    rows = rows_of(id=ids, cell=np.fromiter(cells * 2000, object), half=ids / 2, flag=ids > 0)
    assert rows == [[str(n), texts[n % 9], str(n / 2), str(n > 0)] for n in ids.tolist()]
