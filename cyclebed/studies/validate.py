"""`cyclebed.validate`."""

from cyclebed.reports.study import Study


def validate() -> Study:
    raise NotImplementedError
