"""Write a tiled kernel for a NeuronCore, as a plain function that takes NumPy-style slices.

    def double(n=4096):
        x, y = tile.input("x", (128, n)), tile.output("y", (128, n))
        buffer = tile.sbuf((128, n))
        tile.dma(buffer, x)
        tile.vector(buffer, "mul", buffer, 2)
        tile.dma(y, buffer)

Pass the function to `cyclebed.profile` or `cyclebed.compile`. Every instruction takes the tile that
it writes first, and waits only for earlier ones that use the same part of a buffer or a tensor.
"""

from cyclebed.devices.neuron.kernel.language import (
    dma,
    hbm,
    input,
    matmul,
    output,
    psum,
    sbuf,
    scalar,
    vector,
)
from cyclebed.devices.neuron.kernel.tiles import Tile

__all__ = ["Tile", "dma", "hbm", "input", "matmul", "output", "psum", "sbuf", "scalar", "vector"]
