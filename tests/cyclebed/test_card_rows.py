"""Rows that measure FPGA cards: each parameter is read, or refused by name."""

import pytest

import cyclebed
from cyclebed import InputError, published

RANDOM = "pattern=random access_bytes=64 span=4"


@pytest.fixture
def validate(tmp_path):
    def validate(test, parameters, unit="GB/s"):
        path = tmp_path / "rows.csv"
        path.write_text(
            "card,test,parameters,value,unit\n"
            f"alveo-u50,{test},{parameters},1,{unit}\nalveo-u50,hbm_port,span=1,13,GB/s\n"
        )
        return cyclebed.validate(path)

    return validate


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        (f"{RANDOM} rama=no", 0.553),
        (f"{RANDOM} rama=off", 0.553),
        (f"{RANDOM} rama=yes", 6.40),
        ("width_bits=128 switch=0 cus=1", 16 * 0.3),
        ("outstanding=1 switch=7", 1024 / (144 + 7 * 7 + 16 / 0.3)),
    ],
)
def test_a_ports_settings_are_read(validate, parameters, expected):
    predicted = validate("hbm_port", parameters).summary["rows"][0]["predicted"]
    assert predicted == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("hbm_port", "rama=maybe"), "rama: expected true or false"),
        (("hbm_port", "cus=4"), "use hbm_kernel"),
        (("hbm_port", "ports=2"), "use hbm_kernel"),
        (("hbm_port", "passes=2"), "hbm_port has no 'passes'"),
        (("hbm_port", "port_bits=64 width_bits=32"), "width_bits twice"),
        (("hbm_port", "access_bytes=64"), "only with pattern"),
        (("launch_rate", "runs=10", "us"), "is in runs/s"),
        (("launch_rate", "runs=10 api=cuda", "runs/s"), "api = 'cuda'"),
    ],
)
def test_what_is_not_read_is_refused(validate, row, message):
    with pytest.raises(InputError, match=message):
        validate(*row)


def test_opencl_is_skipped_by_any_name(validate):
    (skipped,) = validate("launch_rate", "api=ocl runs=10", "runs/s").summary["skipped"]
    assert "OpenCL" in skipped["reason"]


def test_a_fit_with_no_launch_row_leaves_the_launch(tmp_path):
    header, *lines = (published.FOLDER / "fpga.csv").read_text(encoding="utf-8").splitlines()
    path = tmp_path / "rows.csv"
    path.write_text("\n".join([header, *(x for x in lines if ",hbm_kernel," in x)]), "utf-8")
    assert "cu.launch" not in str(cyclebed.calibrate(path).summary["figures"])
