"""A kernel that works through a table one tile at a time."""

from cyclebed import tile

ROWS = 128


def squash(buffers: int = 1, tiles: int = 8, columns: int = 1000, passes: int = 4) -> None:
    """Apply tanh to every number, `passes` times over."""
    shape = (tiles * ROWS, columns)
    x, y = tile.input("x", shape), tile.output("y", shape)
    rooms = [tile.sbuf((ROWS, columns)) for _ in range(buffers)]
    for step in range(tiles):
        room, rows = rooms[step % buffers], slice(step * ROWS, (step + 1) * ROWS)
        tile.dma(room, x[rows])
        for _ in range(passes):
            tile.scalar(room, "tanh", room)
        tile.dma(y[rows], room)
