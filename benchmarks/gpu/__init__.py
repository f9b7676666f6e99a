"""Checks and times the GPU code. Needs only torch (with Triton), numpy and numba."""
