"""`cyclebed.validate`: how far is the model from measurements?"""

from collections.abc import Mapping
from pathlib import Path

from cyclebed.reports.study import Study
from cyclebed.sim.errors import InputError
from cyclebed.studies.calibration import catalog_fit, reading, scores
from cyclebed.studies.calibration.predictor import Predictor
from cyclebed.studies.progress import Progress


def validate(
    file: str | Path | None = None,
    *,
    on: str | Path | None = None,
    held_out: bool = False,
    set: Mapping[str, object] | None = None,
) -> Study:
    """Simulate each row of a file of measurements, or of the published ones, as it was measured.

    `on` is a machine to take the place of those that the rows name. With `held_out`, each row is
    predicted by the catalog as it is fitted to the rows of all other architectures. `set` fills
    or replaces columns in every row, such as the set-up that a load generator's result lacks.
    """
    if (on and held_out) or (file is None and (on or set)):
        raise InputError(
            "--on and --set are for your own FILE, and --held-out for the catalog's machines."
        )
    measurements, skipped, warnings = reading.read_file(file, on, set, may_assume=True)
    steps = None if held_out else len(measurements)
    with Progress("simulating", steps) as progress, Predictor(progress.advance) as predictor:
        specs = catalog_fit.held_out_specs(predictor, measurements) if held_out else {}
        scored = catalog_fit.scored(measurements) if held_out else None
        rows = [
            entry | {"scored": scored is None or row in scored}
            for row in measurements
            for entry in scores.entries(row, predictor.predict(row, specs.get(row)))
        ]
    summary = {
        "file": file and str(file),
        "held_out": held_out,
        "families": scores.scores_by([row for row in rows if row["scored"]], "family", "metric"),
        "machines": scores.scores_by(rows, "machine", "family", "metric", "scored"),
        "servers": scores.scores_by([row for row in rows if "server" in row], "server", "metric"),
        "rows": rows,
        "skipped": [each._asdict() for each in skipped],
        "warnings": warnings + predictor.warnings,
    }
    return Study("validation", summary, rows)
