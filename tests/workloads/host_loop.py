"""Host code that runs a network twenty times a second, and starts again after a failure."""

from cyclebed.runtimes import nrt
from tests.runtimes.session import Loaded, init


def main(bed):
    while True:
        init()
        model = Loaded()
        while True:
            request = bed.request()
            if model.execute() != nrt.NRT_SUCCESS:
                break
            request.done()
            bed.sleep("50 ms")
        request.fail()
        nrt.nrt_close()
        bed.sleep("50 ms")
