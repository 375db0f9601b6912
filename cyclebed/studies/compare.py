"""`cyclebed.compare`."""

from cyclebed.reports.study import Study


def compare() -> Study:
    raise NotImplementedError
