"""Fitting figures to measurements, in few simulations.

A row's time is nearly a sum of parts, each in proportion to one figure or to its inverse. So the
shares of those parts are measured, SciPy solves that cheap stand-in, and the simulator checks the
answer. Where the two differ, since a bottleneck has moved, the row's shares are measured again.
"""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from cyclebed.studies.calibration.measurement import Measurement
from cyclebed.studies.calibration.predictor import Predictor
from cyclebed.studies.calibration.unknowns import Unknown, Values, with_values

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

_PROBE = 0.1  # a move wide enough to see past the steps of a mapper's whole tiles
_AGREEMENT = 0.005  # between the stand-in and the simulator
_NEGLIGIBLE = 0.005  # a move that is not worth writing down
_MOST_ROUNDS, _MOST_HALVINGS = 12, 3
_DIGITS = 3
# Times the noise of other rows. The layers of a coarse model are made up, and a server's repeated
# runs agree within 11% under load, but within 2% with one user.
_DOUBT = 5


class Fit:
    """Errors and moves are logarithms. Large ones of either kind count in proportion, not squared.

    An outlier then cannot drag a figure far, and one figure may move far if the rows insist.
    """

    def __init__(
        self, predictor: Predictor, rows: Sequence[Measurement], unknowns: Sequence[Unknown]
    ) -> None:
        self._bench, self._unknowns = predictor, unknowns
        self._figures = [(row, metric) for row in rows for metric in row.main_metrics]
        self._spreads = np.array([unknown.spread for unknown in unknowns])
        self._doubts = np.array(
            [_DOUBT if row.is_coarse or row.is_loaded else 1 for row, _ in self._figures]
        )
        self._moves: Floats = np.zeros(len(unknowns))

    def solve(self, noise: float) -> Values:
        """Every figure's value. `noise` is the error that a row is expected to have anyway."""
        moves: Floats = np.zeros(len(self._unknowns))
        errors = self._errors(moves)
        shares: Floats = np.zeros((len(errors), len(moves)))
        is_stale, has_moved = np.ones(len(errors), bool), np.ones(len(moves), bool)
        for _ in range(_MOST_ROUNDS if shares.size else 0):
            self._measure(shares, moves, errors, is_stale, has_moved)
            target = self._solve_stand_in(moves, errors, shares, noise)
            if (better := self._descend(moves, errors, target, noise)) is None:
                break
            expected = _stand_in(errors, shares, better - moves)
            shares *= np.exp(better - moves) * np.exp(errors - expected)[:, None]
            moves, errors = better, self._errors(better)
            is_stale, has_moved = abs(errors - expected) > _AGREEMENT, abs(moves) > _NEGLIGIBLE
        self._moves = moves
        return {
            unknown: unknown.written(move, _DIGITS) if abs(move) > _NEGLIGIBLE else unknown.start
            for unknown, move in zip(self._unknowns, moves, strict=True)
        }

    def leftover(self) -> float:
        """The root mean square of the errors that `solve` could not remove."""
        return float(np.sqrt(np.mean((self._errors(self._moves) / self._doubts) ** 2)))

    def _errors(self, moves: Floats, wanted: Flags | None = None) -> Floats:
        """How much longer than measured each figure of each row takes."""
        pairs = zip(self._unknowns, moves, strict=True)
        values = {unknown: unknown.written(move) for unknown, move in pairs}
        ratios = []
        for row, metric in self._figures if wanted is None else compress(self._figures, wanted):
            predicted = self._bench.predict(row, with_values(row.spec, row.machine, values))
            ratio = predicted[metric] / row.measured[metric]
            ratios.append(1 / ratio if metric in ("throughput", "tokens_per_s") else ratio)
        return np.log(ratios)

    def _measure(
        self, shares: Floats, moves: Floats, errors: Floats, rows: Flags, unknowns: Flags
    ) -> None:
        """Fill in the share of each of those unknowns in the time of each of those rows."""
        for index in np.flatnonzero(unknowns):
            probed = self._errors(moves + _PROBE * np.eye(len(moves))[index], rows)
            shares[rows, index] = np.expm1(probed - errors[rows]) / np.expm1(_PROBE)

    def _solve_stand_in(
        self, moves: Floats, errors: Floats, shares: Floats, noise: float
    ) -> Floats:
        from scipy.optimize import least_squares  # slow to import

        def residuals(tried: Floats) -> Floats:
            return self._residuals(tried, _stand_in(errors, shares, tried - moves), noise)

        low, high = np.array([unknown.bounds for unknown in self._unknowns]).T
        found = least_squares(residuals, moves, bounds=(low, high), loss="soft_l1", x_scale=1.0)
        return np.asarray(found.x)

    def _descend(
        self, moves: Floats, errors: Floats, target: Floats, noise: float
    ) -> Floats | None:
        """The furthest point on the way to `target` that the simulator finds better."""

        def cost(moves: Floats, errors: Floats) -> float:
            return float(np.hypot(1, self._residuals(moves, errors, noise)).sum())  # soft_l1

        for _ in range(_MOST_HALVINGS):
            if abs(target - moves).max() < _NEGLIGIBLE:
                break
            if cost(target, self._errors(target)) < cost(moves, errors):
                return target
            target = (moves + target) / 2
        return None

    def _residuals(self, moves: Floats, errors: Floats, noise: float) -> Floats:
        return np.concatenate([errors / (noise * self._doubts), moves / self._spreads])


def _stand_in(errors: Floats, shares: Floats, step: Floats) -> Floats:
    """The errors after a step, if times were sums. Shares may overlap, so there is a floor."""
    return errors + np.log(np.maximum(1 + shares @ np.expm1(step), 0.01))
