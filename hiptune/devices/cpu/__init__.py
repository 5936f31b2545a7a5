"""Runs HIP kernels on the host, with each of a block's threads as a fiber."""
