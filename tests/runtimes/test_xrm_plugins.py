"""Plugins. The U30's count pixels a second against 2160p60, or twice that for the scaler."""

import json

import pytest

from cyclebed import Testbed
from cyclebed.runtimes import xrm
from cyclebed.sim.errors import InputError
from tests.runtimes.test_xrm_helpers import connect

DEC, SCAL, ENC = "xrmU30DecPlugin", "xrmU30ScalPlugin", "xrmU30EncPlugin"


def video(width, height, num, den=1):
    return {"width": width, "height": height, "frame-rate": {"num": num, "den": den}}


def resource(function, source, **output):
    return {"function": function, "format": "H264", "resolution": {"input": source, **output}}


SOURCE = video(1920, 1080, 60000, 1001)
RUNGS = [
    video(1280, 720, 60),
    video(1280, 720, 30),
    video(848, 480, 30),
    video(640, 360, 30),
    video(288, 160, 30),
]
LADDER = [
    resource("DECODER", SOURCE),
    resource("SCALER", SOURCE, output=RUNGS),
    *(resource("ENCODER", rung) for rung in RUNGS),
]


def run(name, text, function=0):
    """The output, or else the error code."""
    param = xrm.xrmPluginFuncParam(text)
    status = xrm.xrmExecPluginFunc(connect(), name, function, param)
    assert not (status and param.output)
    return status or param.output


def job(resources, **more):
    return json.dumps({"request": {"parameters": {"resources": resources, **more}}})


@pytest.fixture
def bed():
    with Testbed("vt1.3xlarge") as bed:
        yield bed


@pytest.mark.parametrize("machine", ["vt1.3xlarge", "generic-fpga"])
def test_the_loads_of_the_sdks_1080p60_ladder(machine):
    with Testbed(machine):
        outputs = [run(name, job(LADDER)) for name in (DEC, SCAL, ENC)]
    assert outputs == ["250000 1 ", "227546 1 ", "207868 5 207868 "]


def test_a_job_count_raises_loads_but_never_lowers_them(bed):
    assert run(ENC, job(LADDER, **{"job-count": 3})) == "333333 5 500000 "
    assert run(DEC, job(LADDER, **{"job-count": "8"})) == "250000 1 "


def test_a_job_too_large_for_one_device_must_be_split(bed):
    uhd, hd = resource("ENCODER", video(3840, 2160, 60)), resource("ENCODER", SOURCE)
    assert run(ENC, job([uhd, hd])) == xrm.XRM_ERROR
    split = job([uhd], additionalresources_1=[hd])
    assert (run(ENC, split), run(DEC, split)) == ("1000000 1 1000000 250000 1 250000 ", "0 0 0 0 ")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        "{}",
        pytest.param("[" * 5000, id="deep"),
        job([{"function": "DECODER"}]),
        job([resource("DECODER", video(8, 8, 1, 0))]),
    ],
)
def test_a_faulty_description_gives_minus_1(bed, text):
    assert run(DEC, text) == xrm.XRM_ERROR
    assert "description" in bed.last_failure.reason


def shout(param):
    param.output = param.input.upper()
    return 7 if param.input == "bad" else 0


def test_a_plugin_is_a_function_a_list_or_a_struct(bed):
    data = xrm.xrmPluginData(lambda: 3, lambda: 1)
    data.pluginFunc[7] = shout
    for name, plugin, slot in ("one", shout, 0), ("list", [None, shout], 1), ("struct", data, 7):
        bed.load_plugin(name, plugin)
        assert (run(name, "hey", slot), run(name, "bad", slot)) == ("HEY", 7)
        assert run(name, "hey", slot + 1) == run(name, "hey", slot - 1) == xrm.XRM_ERROR_INVALID


@pytest.mark.parametrize(
    ("name", "plugin"),
    [
        ("", shout),
        (DEC, shout),
        ("p", 3),
        ("p", []),
        ("p", [shout] * 9),
        ("p", xrm.xrmPluginData(None, lambda: 2, [shout])),
    ],
)
def test_a_bad_plugin_is_refused(bed, name, plugin):
    with pytest.raises(InputError):
        bed.load_plugin(name, plugin)


def test_there_are_at_most_32_plugins(bed):
    for number in range(32 - 3):
        bed.load_plugin(f"p{number}", shout)
    with pytest.raises(InputError, match="32"):
        bed.load_plugin("one more", shout)
