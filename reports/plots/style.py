"""What all plots share: their style, their sizes and their colours."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cyclebed.sim.text import shortened
from cyclebed.sim.units import MS, SECOND, US

WIDTH_IN = 9.6
BLUE, ORANGE, RED, GREY = "#2f6db5", "#d9822b", "#c0392b", "#5b6673"
PALETTE = (BLUE, ORANGE, "#3a9b6f", "#9b5fb5", "#c9ab2b", "#4aa7c0", "#c7607c", "#8a7358")

_INK, _LINE = "#1d2530", "#c5ccd5"
_LONGEST_LABEL = 36
_TIME_UNITS = ((3600 * SECOND, "h"), (300 * SECOND, "min"), (SECOND, "s"), (MS, "ms"))


@contextmanager
def style() -> Iterator[None]:
    """Figures must be made and saved inside this, which also keeps users' own settings out."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        # Text stays text in our SVG, so it is the browser's fonts that must have a name's glyphs.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(
            {
                "font.size": 9,
                "text.color": _INK,
                "axes.spines.top": False,
                "axes.spines.right": False,
                "axes.edgecolor": _LINE,
                "axes.labelcolor": GREY,
                "axes.formatter.useoffset": False,
                "axes.titlelocation": "left",
                "axes.titlesize": 10,
                "xtick.color": _LINE,
                "ytick.color": _LINE,
                "xtick.labelcolor": GREY,
                "ytick.labelcolor": GREY,
                "legend.frameon": False,
                "text.parse_math": False,
                "svg.fonttype": "none",
                "svg.hashsalt": "cyclebed",  # so that the same run gives the same bytes
            }
        )
        yield


def svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
    )
    return text.getvalue()[text.getvalue().index("<svg") :]


def time_unit(length_ps: float) -> tuple[int, str]:
    """The unit in which an axis of that length reads well."""
    unit_ps, name = next((unit for unit in _TIME_UNITS if length_ps >= 2 * unit[0]), (US, "us"))
    return (60 * SECOND if name == "min" else unit_ps), name


def rows_figure(labels: list[str], row_in: float, below_in: float = 0.5) -> tuple[Figure, Axes]:
    """A figure with a named row for each label, the first on top."""
    labels = [shortened(label, _LONGEST_LABEL) for label in labels]
    height_in = row_in * len(labels) + below_in + 0.1
    figure = Figure((WIDTH_IN, height_in))
    left = (0.2 + max(map(width_in, labels))) / WIDTH_IN
    axes = figure.add_axes(
        (left, below_in / height_in, 0.97 - left, row_in * len(labels) / height_in)
    )
    axes.set_yticks(np.arange(len(labels)) + 0.5, labels)
    axes.set_ylim(len(labels), 0)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    return figure, axes


def width_in(label: str) -> float:
    """At most, in any font that a browser may take."""
    return sum(
        0.072 if c.isascii() and not c.isupper() and c not in "mw@%" else 0.126 for c in label
    )
