"""Reading the axlf container of a real .xclbin file."""

from pathlib import Path

from cyclebed.devices.fpga.xclbin import Xclbin
from cyclebed.sim.errors import InputError


def read(path: Path) -> Xclbin:
    raise InputError(f"{path}: this is not an xclbin.")
