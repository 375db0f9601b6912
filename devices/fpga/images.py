"""Reading an xclbin: a real one, one described in JSON, or the built-in one of the U30."""

from pathlib import Path

from cyclebed.devices.fpga import axlf, description
from cyclebed.devices.fpga.xclbin import MAX_CUS, CuType, Xclbin
from cyclebed.inputs.files import read_json, starts_like_json
from cyclebed.sim.errors import InputError

TRANSCODE = "transcode.xclbin"
"""A file of this name that does not exist, in any folder, is the U30's video image."""


def read_xclbin(file: str | Path) -> Xclbin:
    """Files are told apart by their content, not their names."""
    path = Path(file)
    if "\0" in str(path):
        raise InputError(f"{str(path)!r} is no file name: it holds a NUL.")
    if path.name == TRANSCODE and not path.exists():
        path = Path(__file__).with_name("transcode.json")
    if starts_like_json(path):
        image = description.from_json(read_json(path), str(path))
    else:
        image = axlf.read(path)
    if all(cu.type is CuType.SOFT for cu in image.cus):
        raise InputError(f"{path}: it has no hardware compute unit.")
    if len(image.cus) > MAX_CUS:
        raise InputError(f"{path}: it has {len(image.cus)} compute units, of {MAX_CUS} allowed.")
    return image
