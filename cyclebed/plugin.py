"""What a package needs to add a family of machines or a kind of workload.

docs/adding-a-device.md has a whole one.
"""

from cyclebed.devices import readers
from cyclebed.devices.families import HOST_FIGURES, Family
from cyclebed.devices.health import Health
from cyclebed.devices.machine import Machine
from cyclebed.devices.networks import read as read_model
from cyclebed.reports.views import View
from cyclebed.sim.errors import InputError
from cyclebed.sim.link import Link
from cyclebed.sim.server import Server
from cyclebed.sim.units import SECOND, ticks
from cyclebed.workloads.backends.backend import Backend, Facts
from cyclebed.workloads.distributions import Amount, draws
from cyclebed.workloads.serving.dispatcher import Dispatcher
from cyclebed.workloads.serving.queued import RoutedWorkload
from cyclebed.workloads.serving.replica import Replica
from cyclebed.workloads.serving.station import ProcessWorker
from cyclebed.workloads.settings import Count, File, Time

__all__ = [
    "HOST_FIGURES",
    "SECOND",
    "Amount",
    "Backend",
    "Count",
    "Dispatcher",
    "Facts",
    "Family",
    "File",
    "Health",
    "InputError",
    "Link",
    "Machine",
    "ProcessWorker",
    "Replica",
    "RoutedWorkload",
    "Server",
    "Time",
    "View",
    "draws",
    "read_model",
    "readers",
    "ticks",
]
