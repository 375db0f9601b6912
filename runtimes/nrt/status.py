"""Shorthand for the statuses that most calls return."""

from cyclebed.runtimes.api import ArgumentChecks
from cyclebed.runtimes.nrt.constants import NRT_STATUS

SUCCESS = NRT_STATUS.NRT_SUCCESS

_checks = ArgumentChecks(NRT_STATUS.NRT_INVALID)
invalid, given, host_storage = _checks.invalid, _checks.given, _checks.host_storage
