"""On the teaching machine, sums done by hand come out."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cyclebed
from cyclebed import tile
from cyclebed.devices import catalog
from cyclebed.examples import dense_layer
from cyclebed.examples.squash import squash


def test_every_figure_is_assumed():
    figures = catalog.load("teaching").figures
    own = [figure for key, figure in figures.items() if not key.startswith("servers.")]
    assert {figure.origin for figure in own} == {"assumed"}


def test_a_network_runs_and_claims_no_measurement():
    summary = cyclebed.profile("resnet18", on="teaching").summary
    (accuracy,) = summary["accuracy"]
    assert (accuracy["rows"], accuracy["median_error"], summary["fitted"]) == (0, None, [])
    assert accuracy["text"].endswith("on teaching, so the error is not known.")
    assert summary["breakdown_ms"]["execute"] > summary["macs"] / 128**2 / 1e6


@pytest.mark.parametrize("columns", [1, 100, 512])
def test_an_instruction_takes_a_nanosecond_a_column_and_a_transfer_two(columns):
    def one_of_each():
        w, x, total = tile.sbuf((128, 128)), tile.sbuf((128, columns)), tile.psum((128, columns))
        tile.dma(w, tile.input("w", w.shape))
        tile.dma(x, tile.input("x", x.shape))
        tile.matmul(total, w, x)
        tile.vector(x, "copy", total)
        tile.vector(x, "max", x, x)
        tile.scalar(x, "exp", x)
        tile.dma(tile.output("y", x.shape), x)

    table = cyclebed.profile(one_of_each, on="teaching").instructions
    expected_ns = [256, 2 * columns, columns, columns, columns, columns, 2 * columns]
    assert list(1000 * (table.end_us - table.start_us)) == pytest.approx(expected_ns)
    assert 1000 * table.end_us.max() == pytest.approx(sum(expected_ns))


@settings(max_examples=10, deadline=None)
@given(st.integers(1, 5), st.integers(1, 5000), st.integers(1, 5))
def test_a_call_with_one_buffer_is_the_sum_of_its_steps(tiles, columns, passes):
    shapes = {"tiles": tiles, "columns": columns, "passes": passes}
    copy_ns = tiles * 128 * columns * 2 / 8
    execute_ns = tiles * columns * (2 + passes + 2)
    latency_ns = 1e6 * cyclebed.profile(squash, on="teaching", shapes=shapes).summary["latency_ms"]
    # Three API calls take 1 ns each, and staging the largest tensors 13 ns.
    assert latency_ns == pytest.approx(copy_ns + 100_000 + execute_ns + copy_ns, abs=20)


def test_the_dense_layer_computes_its_product():
    shapes = {"requests": 3, "inputs": 256, "outputs": 384}
    check = dense_layer.reference
    summary = cyclebed.profile(dense_layer.layer, on="teaching", shapes=shapes, check=check).summary
    assert summary["kernel"]["checked"]
    assert summary["macs"] == 3 * 256 * 384
