"""The fit that the catalog's values come from, and the same fit with an architecture left out."""

from collections.abc import Sequence

from cyclebed.devices.spec import Spec
from cyclebed.studies.calibration.fitting import Fit
from cyclebed.studies.calibration.measurement import Measurement
from cyclebed.studies.calibration.predictor import Predictor
from cyclebed.studies.calibration.unknowns import Chip, Values, of_catalog, with_values

_FEWEST_ARCHITECTURES = 3


def fit_chip(predictor: Predictor, chip: Chip, rows: Sequence[Measurement]) -> Values:
    own = [row for row in rows if row.machine in chip.machines]
    return Fit(predictor, own, chip.unknowns).solve(chip.noise)


def held_out_specs(predictor: Predictor, rows: Sequence[Measurement]) -> dict[Measurement, Spec]:
    """Each row's machine as it is fitted to the rows of all other architectures."""
    specs = {row: row.spec for row in rows}  # a chip that is not fitted has seen none of them
    for chip in of_catalog():
        own = [row for row in rows if row.machine in chip.machines]
        for architecture in dict.fromkeys(row.architecture for row in own):
            values = fit_chip(predictor, chip, [x for x in own if x.architecture != architecture])
            specs |= {
                row: with_values(row.spec, row.machine, values)
                for row in own
                if row.architecture == architecture
            }
    return specs


def scored_machines(rows: Sequence[Measurement]) -> set[str]:
    """Those that are fitted, and have enough architectures for leaving one out to be a test."""
    return {
        machine
        for chip in of_catalog()
        for machine in chip.machines
        if len({x.architecture for x in rows if x.machine == machine}) >= _FEWEST_ARCHITECTURES
    }
