import os

import pytest
import torch

import tutti.torch

# Ranks are forked, which is only safe while this process has started no threads of torch's.
torch.set_num_threads(1)
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # Nor may it have initialised CUDA.


def pytest_configure():
    tutti.torch.native()


@pytest.fixture
def device():
    """With TUTTI_TEST_DEVICE=cuda, all ranks share the first GPU."""
    return os.environ.get("TUTTI_TEST_DEVICE", "cpu")
