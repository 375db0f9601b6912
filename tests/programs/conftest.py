import pytest

import cyclebed


@pytest.fixture(scope="session")
def neff(tmp_path_factory):
    file = tmp_path_factory.mktemp("models") / "resnet18.neff"
    file.write_bytes(cyclebed.compile("resnet18", on="inf2.xlarge"))
    return file
