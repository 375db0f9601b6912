"""`cyclebed.sweep`."""

from cyclebed.reports.study import Study


def sweep() -> Study:
    raise NotImplementedError
