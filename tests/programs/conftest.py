import pytest

import cyclebed
from tests.programs.building import compiled


@pytest.fixture(scope="session")
def neff(tmp_path_factory):
    file = tmp_path_factory.mktemp("models") / "resnet18.neff"
    file.write_bytes(cyclebed.compile("resnet18", on="inf2.xlarge"))
    return file


@pytest.fixture(scope="session")
def neuron(tmp_path_factory):
    return compiled("neuron.c", tmp_path_factory.mktemp("neuron"))


@pytest.fixture(scope="session")
def waits(tmp_path_factory):
    return compiled("waits.c", tmp_path_factory.mktemp("waits"), "-fopenmp")
