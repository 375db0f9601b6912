import pytest

from cyclebed import Testbed
from tests.runtimes.session import init


@pytest.fixture
def bed():
    """An inf2.xlarge, with the runtime initialised."""
    with Testbed("inf2.xlarge", detail="request") as bed:
        init()
        yield bed
