"""The vendors' published measurements, and how far the catalog is from them.

README.md here says what each file holds, and whose it is.
"""

from pathlib import Path

FOLDER = Path(__file__).parent
MEASUREMENTS = tuple(
    FOLDER / f"{name}.csv" for name in ("neuron", "neuron-more", "edge", "serving", "fpga")
)
ERRORS = FOLDER / "errors.json"
