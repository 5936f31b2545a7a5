"""Compile, load, launch and time kernels: on AMD GPUs, on NVIDIA GPUs and on the CPU."""
