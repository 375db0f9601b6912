import csv

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cyclebed.models.coarse import coarse
from cyclebed.models.graph import Kind
from cyclebed.sim.errors import InputError
from tests.models.graph_rules import assert_well_formed


def assert_matches(macs, params, image):
    graph = coarse(macs, params, image)
    assert (graph.macs, graph.params) == pytest.approx((macs, params), rel=0.01)
    assert graph.inputs[0].shape == (1, image[2], *image[:2])
    assert_well_formed(graph)


def test_every_measured_network_is_matched(shared_data):
    with (shared_data / "edge_measurements.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert rows
    for row in rows:
        image = tuple(map(int, row["input_size"].split("x")))
        assert_matches(int(row["macs"]), int(row["params"]), image)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    image=st.sampled_from([(224, 224, 3), (96, 96, 1), (49, 10, 1), (1080, 1920, 3)]),
    digits=st.floats(4.7, 9),
    reuse=st.floats(0, 1),
)
def test_any_sensible_pair_is_matched(image, digits, reuse):
    params = round(10**digits)
    assert_matches(round(params * (image[0] * image[1] / 2) ** reuse), params, image)


def test_vggs_counts_give_falling_resolution_and_a_dense_tail():
    graph = coarse(15_470_264_320, 138_357_544, name="mine")
    sides = [op.output.shape[2] for op in graph.operators if op.kind is Kind.CONV]
    assert list(dict.fromkeys(sides)) == [112, 56, 28, 14, 7]
    assert sum(op.kind is Kind.MATMUL for op in graph.operators) == 3
    assert graph.name == "mine"
    assert "coarse model" in graph.warnings[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((3_500_000, 300_000_000), "swapped"),
        ((10**12, 10**6), "one MAC for each pixel"),
        ((0, 1000), "macs must be a whole number"),
        ((10**6, 1.5), "params must be a whole number"),
        ((10**400, 10**399), "no count may be more"),
        ((10**8, 10**6, (224, 224)), r"\(height, width, channels\)"),
        ((10**8, 10**6, (224, 0, 3)), "each size of the image"),
        ((50, 10), "no plain CNN"),
    ],
)
def test_impossible_counts_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        coarse(*arguments)
