"""`cyclebed.calibrate`."""

from cyclebed.reports.study import Study


def calibrate() -> Study:
    raise NotImplementedError
