import pytest

import kvsift as package


@pytest.fixture(scope="session")
def model(kvsift):
    return package.Model(kvsift.babbler, threads=2)


@pytest.fixture(scope="session")
def text(kvsift):
    return kvsift.prose(0, 2000)
