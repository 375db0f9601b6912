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
        (PRICE, "0,76 $ per hour", 0.76),
        (TIME, "1,5\xa0ms", 1.5e9),
        (TIME, "0,500 ms", 5e8),
        (TIME, "1.500 ms", 1.5e9),
        (TIME, "1,500.5 ps", 1500.5),
        (TIME, "1.500,5 ps", 1500.5),
        (RATE, "6\u202f000/s", 6000),
        (RATE, "1,500,000/h", 1_500_000 / 3600),
        (RATE, "100 QPS", 100),
        (BANDWIDTH, "8 gbit/s", 1e9),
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
        (TIME, "1,500 s", "comma may mark thousands or decimals. Write 1500 or 1.500"),
        (TIME, "1,5,0 s", "separators"),
        (TIME, "1 5 s", "separators"),
        (TIME, "5 m", "Write min or ms"),
        (TIME, "$5 s", "not a time"),
        (SIZE, "24 Gb", "b is bits"),
        (RATE, "6m/s", "M is a million"),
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


@given(st.data(), st.sampled_from(units.WITH_UNITS), st.integers(0, 10**9), st.sampled_from("., "))
def test_canonical_spelling_keeps_the_value_and_is_final(data, dimension, number, mark):
    unit = data.draw(st.sampled_from(list(dimension.units)))
    digits = f"{number:,}".replace(",", " ") if mark == " " else f"{number}{mark}00"
    spelt = dimension.spell(digits + unit)
    assert dimension.exact(spelt) == number * dimension.units[unit]
    assert dimension.spell(spelt) == spelt


def test_formats_keep_three_digits():
    assert [units.format_time(t) for t in (0, 1_234_567, 999_960_000_000, 120 * 10**12)] == [
        "0 s",
        "1.23 us",
        "1,000 ms",
        "120 s",
    ]
    assert units.format_size(3 * 2**29) == "1.5 GiB"
