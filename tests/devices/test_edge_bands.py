"""Layers that do not fit an Edge TPU run in bands of rows."""

from pathlib import Path

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from cyclebed.devices import catalog
from cyclebed.devices.edge.backends import choose
from cyclebed.devices.edge.network import Network, prepare
from cyclebed.models.builder import GraphBuilder
from cyclebed.models.shapes import Sizes


def steps(model, sizes=None, figures=None):
    spec = catalog.load("coral-usb", figures)
    return Network(prepare(model, sizes or Sizes(), None), choose(spec, None), spec, {}).steps


def test_posenet_on_a_large_image_takes_about_what_coral_measured():
    model = Path(__file__).with_name("posenet-721x1281.onnx")
    assert sum(step.time_ps for step in steps(model)) / 1e9 == pytest.approx(32.4, rel=0.1)


@pytest.mark.parametrize(("cache", "weight_reads"), [("7 MB", 0), ("0 B", 4)])
def test_bands_read_shared_rows_twice_and_uncached_weights_each_time(cache, weight_reads):
    net = GraphBuilder("wide in the middle")
    wide = net.conv(net.input("x", (1, 8, 100, 100)), 72, 1)
    graph = net.build(y=net.conv(wide, 8, 3, padding=1))
    # Either layer holds 800 kB, which is 4 bands. They meet at 3 seams, and share 2 rows at each.
    figures = {"npu.memory": "200 kB", "npu.band_memory": "200 kB", "npu.weight_cache": cache}
    weight_bytes = 8 * 72 + 4 * 72 + 72 * 8 * 9 + 4 * 8
    moved_bytes = sum(step.traffic_bytes for step in steps(graph, figures=figures))
    assert moved_bytes == pytest.approx((106 + 100) * 100 * 8 + weight_reads * weight_bytes)


@seed(1)
@settings(max_examples=6)
@given(st.integers(12, 48), st.integers(12, 48))
def test_time_grows_with_the_image_and_has_no_cliff(height, width):
    shapes = ({"input": [1, 3, 32 * rows, 32 * width]} for rows in (height, height + 1))
    small, large = (sum(x.time_ps for x in steps("mobilenet_v1", Sizes(shapes=s))) for s in shapes)
    assert small < large < 1.2 * small * (height + 1) / height
