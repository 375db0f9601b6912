"""How much input is accepted, so that a slip of the keyboard cannot take hours or all memory.

A limit is raised in the environment and never in a file, so that no file can lift its own.
"""

import math
import os
from dataclasses import dataclass

from cyclebed.sim.errors import InputError


class OverLimit(InputError):
    """The input may be right, but it is larger than a limit allows."""


@dataclass(frozen=True, slots=True)
class Limit:
    variable: str
    default: int
    noun: str

    @property
    def most(self) -> int:
        if not (written := os.environ.get(self.variable)):
            return self.default
        try:
            most = float(written)
        except ValueError:
            most = math.nan
        if not 1 <= most <= 1e18:
            raise InputError(f"{self.variable}={written} must be a number from 1 to 1e18.")
        return int(most)

    def check(self, amount: float, what: str, mend: str = "") -> None:
        if amount > self.most:
            raise self.error(f"{what}: {_count(amount)} is", mend)

    def error(self, subject: str, mend: str = "") -> OverLimit:
        """For a sentence that starts with `subject`, such as "the file is"."""
        return OverLimit(
            f"{subject} over the limit of {self.most:,} {self.noun}. "
            + f"{mend} To raise the limit, set the environment variable {self.variable}.".lstrip()
        )


def _count(amount: float) -> str:
    return f"{amount:,.0f}" if amount < 1e18 else "more than 1e18"


TOML_BYTES = Limit("CYCLEBED_MAX_TOML_BYTES", 10**7, "bytes in a TOML file")
TEXT_BYTES = Limit("CYCLEBED_MAX_TEXT_BYTES", 25 * 10**7, "bytes of text that is read whole")
NESTING = Limit("CYCLEBED_MAX_NESTING", 64, "levels of nesting")
COLUMNS = Limit("CYCLEBED_MAX_COLUMNS", 2000, "columns")
ROWS = Limit("CYCLEBED_MAX_ROWS", 2 * 10**8, "rows")
# Logs shrink 5 to 50 times. A file of one repeated line shrinks up to 1,000 times.
EXPANSION = Limit("CYCLEBED_MAX_EXPANSION", 300, "times its size")

MACHINES = Limit("CYCLEBED_MAX_MACHINES", 20_000, "machines")
CORES = Limit("CYCLEBED_MAX_CORES", 8192, "cores, or other parts of one kind, in a machine")
WORKERS = Limit("CYCLEBED_MAX_WORKERS", 2 * 10**6, "workers in a workload")
CLIENTS = Limit("CYCLEBED_MAX_CLIENTS", 10**6, "clients")
STREAMS = Limit("CYCLEBED_MAX_STREAMS", 10**5, "camera streams")
FAN_OUT = Limit("CYCLEBED_MAX_FAN_OUT", 10**5, "requests started by one")
ACTIVATIONS = Limit("CYCLEBED_MAX_ACTIVATIONS", 2 * 10**10, "activations to map onto a NeuronCore")
REPLICATIONS = Limit("CYCLEBED_MAX_REPLICATIONS", 10**4, "replications")
DAYS = Limit("CYCLEBED_MAX_DAYS", 36_525, "days")
IN_FLIGHT = Limit("CYCLEBED_MAX_IN_FLIGHT", 5 * 10**6, "requests waiting or in service")
SILENCE = Limit("CYCLEBED_MAX_SILENCE", 15, "real seconds")
EVENTS = Limit("CYCLEBED_MAX_EVENTS", 10**9, "expected events")
