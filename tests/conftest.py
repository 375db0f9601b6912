import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its threads spin beside other test workers

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("quick")

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture
def shared_data():
    """Other people's models and measurements, which the repository does not hold."""
    if not SHARED_DATA.is_dir():
        pytest.skip("the third-party data folder is not beside this checkout")
    return SHARED_DATA


def pytest_collection_finish():
    """What the tests import lives to the end, so the garbage collector need not walk it."""
    gc.freeze()
    gc.set_threshold(20_000)
