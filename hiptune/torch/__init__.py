"""Runs a PyTorch model's convolutions and matrix products on tuned kernels."""

from hiptune.torch.misses import send_misses
from hiptune.torch.optimizing import optimize
from hiptune.torch.reporting import Calls, Layer, Report, report
from hiptune.torch.tallies import FallbackWarning

__all__ = ["Calls", "FallbackWarning", "Layer", "Report", "optimize", "report", "send_misses"]
