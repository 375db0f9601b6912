"""Four ways to tile one matrix product, from the slowest to the fastest.

    cyclebed profile matmul_kernels.py:tiled --on trn1.2xlarge

Each computes c = a.T @ b in BF16, with a loop structure that AWS has timed on a trn1. Whatever is
loaded again and again has two buffers, if SBUF has room for them.
"""

from collections.abc import Iterator
from itertools import cycle, product
from typing import Any

from cyclebed import tile
from cyclebed.tile import Tile

TM, TK, TN = 128, 128, 512  # the largest tiles that one matmul takes


def reference(a: Any, b: Any) -> Any:
    return a.T @ b


def tiled(m: int = 4096, k: int = 8192, n: int = 8192) -> None:
    """Both tiles are loaded for every matmul."""
    a, b, c = _tensors(m, k, n)
    lefts, rights, results = _two(TK, TM), _two(TK, TN), _two(TM, TN)
    banks = _banks()
    for rows, columns in product(_cuts(m, TM), _cuts(n, TN)):
        total, result = next(banks), next(results)
        for depth in _cuts(k, TK):
            left, right = next(lefts), next(rights)
            tile.dma(left, a[depth, rows])
            tile.dma(right, b[depth, columns])
            tile.matmul(total, left, right, accumulate=depth.start > 0)
        tile.vector(result, "copy", total)
        tile.dma(c[rows, columns], result)


def hoisted(m: int = 4096, k: int = 8192, n: int = 8192) -> None:
    """The left tiles are loaded once for each row of output tiles."""
    a, b, c = _tensors(m, k, n)
    lefts, rights, results = _two(k, TM), _two(TK, TN), _two(TM, TN)
    banks = _banks()
    for rows in _cuts(m, TM):
        left = next(lefts)
        for depth in _cuts(k, TK):
            tile.dma(left[depth], a[depth, rows])
        for columns in _cuts(n, TN):
            total, result = next(banks), next(results)
            for depth in _cuts(k, TK):
                right = next(rights)
                tile.dma(right, b[depth, columns])
                tile.matmul(total, left[depth], right, accumulate=depth.start > 0)
            tile.vector(result, "copy", total)
            tile.dma(c[rows, columns], result)


def blocked(m: int = 4096, k: int = 8192, n: int = 8192) -> None:
    """Blocks of 2 by 2 output tiles, over all of k. SBUF has room for only one right block."""
    bm, bn = 2 * TM, 2 * TN
    a, b, c = _tensors(m, k, n)
    left, right, results = tile.sbuf((k, bm)), tile.sbuf((k, bn)), _two(TM, TN)
    banks = _banks()
    for block_rows in _cuts(m, bm):
        tile.dma(left, a[:, block_rows])
        for block_columns in _cuts(n, bn):
            tile.dma(right, b[:, block_columns])
            for rows, columns in product(_cuts(bm, TM), _cuts(bn, TN)):
                total, result = next(banks), next(results)
                _multiply(total, left[:, rows], right[:, columns])
                tile.vector(result, "copy", total)
                tile.dma(c[block_rows, block_columns][rows, columns], result)


def fully_blocked(m: int = 4096, k: int = 8192, n: int = 8192) -> None:
    """Blocks of 16 by 2 output tiles and 8 tiles of k, whose partial results add up in SBUF."""
    bm, bk, bn = 16 * TM, 8 * TK, 2 * TN
    a, b, c = _tensors(m, k, n)
    lefts, rights, result = _two(bk, bm), _two(bk, bn), tile.sbuf((m, bn))
    banks = _banks()
    for block_columns in _cuts(n, bn):
        for depth in _cuts(k, bk):
            right = next(rights)
            tile.dma(right, b[depth, block_columns])
            for block_rows in _cuts(m, bm):
                left = next(lefts)
                tile.dma(left, a[depth, block_rows])
                for rows, columns in product(_cuts(bm, TM), _cuts(bn, TN)):
                    total, part = next(banks), result[block_rows][rows, columns]
                    _multiply(total, left[:, rows], right[:, columns])
                    if depth.start == 0:
                        tile.vector(part, "copy", total)
                    else:
                        tile.vector(part, "add", part, total)
        for rows in _cuts(m, TM):
            tile.dma(c[rows, block_columns], result[rows])


def _multiply(total: Tile, left: Tile, right: Tile) -> None:
    for depth in _cuts(left.shape[0], TK):
        tile.matmul(total, left[depth], right[depth], accumulate=depth.start > 0)


def _tensors(m: int, k: int, n: int) -> tuple[Tile, Tile, Tile]:
    return tile.input("a", (k, m)), tile.input("b", (k, n)), tile.output("c", (m, n))


def _two(rows: int, columns: int) -> Iterator[Tile]:
    """Buffers that take turns, so that one is filled while the other is used."""
    return cycle([tile.sbuf((rows, columns)) for _ in range(2)])


def _banks() -> Iterator[Tile]:
    return cycle([tile.psum((TM, TN)) for _ in range(2)])


def _cuts(size: int, step: int) -> list[slice]:
    if size % step:
        raise ValueError(f"this kernel needs a multiple of {step}, not {size}")
    return [slice(start, start + step) for start in range(0, size, step)]
