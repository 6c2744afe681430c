import pytest
import torch

import lockstep_attn


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a Hopper GPU")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := lockstep_attn.gpu_unusable_reason()):
        pytest.skip(reason)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def _seed_and_threads():
    torch.manual_seed(0)
    torch.set_num_threads(1)  # The inputs are small, and idle OpenMP threads spin.
