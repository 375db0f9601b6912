"""One layer of a network, for a batch of requests."""

from typing import Any

from cyclebed import tile

SIDE = 128


def layer(requests: int = 100, inputs: int = 2560, outputs: int = 6400) -> None:
    """y = weights.T @ x, where x and y have a column for each request."""
    weights, x = tile.input("weights", (inputs, outputs)), tile.input("x", (inputs, requests))
    y = tile.output("y", (outputs, requests))
    strips = [tile.sbuf((inputs, SIDE)) for _ in range(2)]
    sums = [tile.psum((SIDE, requests)) for _ in range(2)]
    batch, result = tile.sbuf((inputs, requests)), tile.sbuf((SIDE, requests))
    tile.dma(batch, x)
    for step, left in enumerate(range(0, outputs, SIDE)):
        strip, total = strips[step % 2], sums[step % 2]
        tile.dma(strip, weights[:, left : left + SIDE])
        for top in range(0, inputs, SIDE):
            rows = slice(top, top + SIDE)
            tile.matmul(total, strip[rows], batch[rows], accumulate=top > 0)
        tile.vector(result, "copy", total)
        tile.dma(y[left : left + SIDE], result)


def reference(weights: Any, x: Any) -> Any:
    return weights.T @ x
