"""The vendors' published measurements, and how far the catalog is from them.

README.md here says what each file holds, and whose it is.
"""

from pathlib import Path

FOLDER = Path(__file__).parent
MEASUREMENTS = (FOLDER / "neuron.csv", FOLDER / "edge.csv")
ERRORS = FOLDER / "errors.json"
