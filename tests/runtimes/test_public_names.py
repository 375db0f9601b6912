"""A runtime's package offers all that its modules declare."""

import pytest

from cyclebed.runtimes import larod, nrt, tvm, xrm, xrt


@pytest.mark.parametrize(
    ("package", "api"),
    [
        (nrt, nrt.runtime.API),
        (xrm, xrm.library.API),
        (xrt, xrt.library.API),
        (larod, larod.connection.API),
        (tvm, tvm.library.API),
    ],
    ids=["nrt", "xrm", "xrt", "larod", "tvm"],
)
def test_every_declared_function_is_public(package, api):
    assert set(api.signatures) <= set(package.__all__) <= set(dir(package))
