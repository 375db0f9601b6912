import gc
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from cyclebed.inputs import cache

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


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """The folder of a cache that has nothing yet, on disk or in memory."""
    monkeypatch.setenv("CYCLEBED_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_recent", {})
    return tmp_path / "cache"


def pytest_configure(config):
    """Tests, and the processes that they start, share a cache that is not the user's."""
    if not hasattr(config, "workerinput"):  # xdist's workers inherit it
        folder = tempfile.TemporaryDirectory(prefix="cyclebed-cache-")
        config.add_cleanup(folder.cleanup)
        os.environ["CYCLEBED_CACHE"] = folder.name


def pytest_collection_finish():
    """What the tests import lives to the end, so the garbage collector need not walk it."""
    gc.freeze()
    gc.set_threshold(20_000)
