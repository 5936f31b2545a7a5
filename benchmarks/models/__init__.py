"""Whole PyTorch models on tuned kernels."""
