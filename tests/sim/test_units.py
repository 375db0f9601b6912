import pytest
from hypothesis import given
from hypothesis import strategies as st

from cyclebed import InputError
from cyclebed.sim import units
from cyclebed.sim.units import BANDWIDTH, FREQUENCY, PRICE, RATE, SIZE, TIME


@pytest.mark.parametrize(
    ("dimension", "text", "value"),
    [
        (TIME, "2ms", 2e9),
        (TIME, " 500 µs ", 5e8),
        (TIME, "1.5 min", 9e13),
        (TIME, "1e-3 S", 1e9),
        (SIZE, "24 GiB", 24 * 2**30),
        (SIZE, "1 kB", 1000),
        (BANDWIDTH, "820 GB/s", 820e9),
        (BANDWIDTH, "8 Gb/s", 1e9),
        (FREQUENCY, "2.8ghz", 2.8e9),
        (RATE, "6k/s", 6000),
        (RATE, "120 / min", 2),
        (PRICE, "$0.76/h", 0.76),
        (PRICE, "24/day", 1),
    ],
)
def test_quantities_as_people_write_them(dimension, text, value):
    assert dimension.parse(text) == pytest.approx(value, rel=1e-12)


@pytest.mark.parametrize(
    ("dimension", "text", "cause"),
    [
        (TIME, 20, 'no unit. Write it like "20 ms"'),
        (TIME, "20", "no unit"),
        (TIME, "-1 s", "negative"),
        (TIME, "5 GB", "not a time"),
        (TIME, "1,5 s", "comma"),
        (TIME, True, "not a time"),
        (BANDWIDTH, "25 gb/s", "ambiguous"),
        (RATE, 6000, 'Write it like "6000/s"'),
    ],
)
def test_doubtful_quantities_are_refused_with_the_cause(dimension, text, cause):
    with pytest.raises(InputError, match=cause):
        dimension.parse(text)


@given(st.integers(0, 10**24))
def test_long_times_stay_exact(picoseconds):
    assert units.ticks(f"{picoseconds // 10**12}.{picoseconds % 10**12:012} s") == picoseconds


@given(st.text("0123456789._eE+- /,$mskGiBµ", max_size=12))
def test_any_text_is_a_value_or_a_clear_error(text):
    try:
        value = TIME.parse(text)
    except InputError as error:
        value = len(str(error))
    assert value >= 0


def test_formats_keep_three_digits():
    assert [units.format_time(t) for t in (0, 1_234_567, 999_960_000_000, 120 * 10**12)] == [
        "0 s",
        "1.23 us",
        "1,000 ms",
        "120 s",
    ]
    assert units.format_size(3 * 2**29) == "1.5 GiB"
