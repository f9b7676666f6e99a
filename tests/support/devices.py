"""Marks and parameters for tests that train on a GPU."""

import pytest
import torch

requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no GPU")
TORCH_DEVICES = ["cpu", pytest.param("cuda", marks=requires_gpu)]
