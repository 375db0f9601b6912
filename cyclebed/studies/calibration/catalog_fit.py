"""The fit that the catalog's values come from, and the same fit with an architecture left out."""

from collections.abc import Sequence

from cyclebed.devices.spec import Spec
from cyclebed.studies.calibration.fitting import Fit
from cyclebed.studies.calibration.measurement import Measurement
from cyclebed.studies.calibration.predictor import Predictor
from cyclebed.studies.calibration.unknowns import Chip, Values, of_catalog, with_values

_FEWEST_ARCHITECTURES = 3


def fit_chip(predictor: Predictor, chip: Chip, rows: Sequence[Measurement]) -> Values:
    own = _rows_of(chip, rows)
    return Fit(predictor, own, chip.unknowns).solve(chip.noise)


def held_out_specs(predictor: Predictor, rows: Sequence[Measurement]) -> dict[Measurement, Spec]:
    """Each row's machine as it is fitted to the rows of all other architectures."""
    specs = {row: row.spec for row in rows}  # a chip that is not fitted has seen none of them
    for chip in of_catalog():
        own = _rows_of(chip, rows)
        for architecture in dict.fromkeys(row.architecture for row in own):
            values = fit_chip(predictor, chip, [x for x in own if x.architecture != architecture])
            specs |= {
                row: with_values(row.spec, row.machine, values)
                for row in own
                if row.architecture == architecture
            }
    return specs


def scored(rows: Sequence[Measurement]) -> set[Measurement]:
    """Those that are fitted, among enough architectures for leaving one out to be a test."""
    fitted = [row for chip in of_catalog() for row in _rows_of(chip, rows) if not row.server]
    return {
        row
        for row in fitted
        if len({x.architecture for x in fitted if x.machine == row.machine})
        >= _FEWEST_ARCHITECTURES
    } | {row for row in rows if row.server or not row.is_fitted}


def _rows_of(chip: Chip, rows: Sequence[Measurement]) -> list[Measurement]:
    return [
        row
        for row in rows
        if row.is_fitted and row.machine in chip.machines and bool(row.server) == chip.is_served
    ]
