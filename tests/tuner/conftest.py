import pytest

from hiptune.devices.backends import discover
from hiptune.tuner.tuner import Tuner


@pytest.fixture(scope="module", params=["cpu", pytest.param("auto", id="gpu", marks=pytest.mark.gpu)])
def device(request):
    return discover(request.param)[0]


@pytest.fixture(scope="module")
def tuner(device):
    tuner = Tuner(device, patience=3)
    yield tuner
    tuner.close()
