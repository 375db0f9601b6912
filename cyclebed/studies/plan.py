"""`cyclebed.plan`."""

from cyclebed.reports.study import Study


def plan() -> Study:
    raise NotImplementedError
