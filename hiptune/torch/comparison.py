"""Times a result against the vendor's library. A worker does so in a child, whose end frees all that PyTorch holds."""

import ctypes
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import cycle

import torch

from hiptune.client.kernel import Kernel, kernel_of
from hiptune.devices.backends import open_device
from hiptune.model.conv import Conv
from hiptune.model.errors import HiptuneError
from hiptune.model.gemm import Gemm
from hiptune.model.grouped_gemm import GroupedGemm
from hiptune.model.modules import binaries_in
from hiptune.model.problem import Problem
from hiptune.model.result import Comparison
from hiptune.model.task import Artifact
from hiptune.model.transform import Transform
from hiptune.torch import vendor
from hiptune.torch.timing import compared_us, interleaved_us
from hiptune.tuner.rig import operand_sets
from hiptune.tuner.sandbox import device_lock


class Comparer:
    def __init__(self, ordinal: int) -> None:
        self._ordinal = ordinal

    def compare(self, answer: Artifact) -> Comparison:
        result, backend = answer.result, answer.result.device.backend
        gpu = None if backend == "cpu" else self._ordinal
        if gpu is not None:
            if not torch.cuda.is_available() or bool(torch.version.hip) != (backend == "hip"):
                cause = f"the worker's PyTorch {torch.__version__} cannot use its {backend} GPU"
                raise HiptuneError(f"compare: {cause}. Install a build that can.", "unavailable", "compare")
            torch.cuda.set_device(gpu)
        device = open_device(backend, self._ordinal)
        kernel = kernel_of(result, list(map(device.load, binaries_in(result, answer.binary))), gpu)
        problem, place = result.problem, "cpu" if gpu is None else "cuda"
        vendor.configure(problem)
        with device_lock(backend, device.identifier):
            try:
                count = operand_sets(problem, device.info)
                sets = [[vendor.random_tensor(operand, place) for operand in problem.inputs] for _ in range(count)]
                sides = [[_ours(kernel, inputs) for inputs in sets], *_theirs(problem, sets)]
                ours_us, *theirs_us = times_us(sides, place, result.timing.median_us if result.timing else 1000)
            except vendor.NoSuchCall as error:
                return Comparison(vendor_note=f"There is nothing to compare with: {error}.")
            except (RuntimeError, ValueError) as error:
                cause = str(error).strip().partition("\n")[0]
                return Comparison(vendor_note=f"PyTorch {torch.__version__} refuses the problem: {cause:.300}")
        return Comparison(vendor_us=min(theirs_us), compared_us=ours_us, vendor=_library(problem, sets[0]))


def _ours(kernel: Kernel, inputs: Sequence[torch.Tensor]) -> vendor.Call:
    """With its weights bound if they are constant, and in place if the vendor's GEMM is."""
    problem = kernel.result.problem
    named = {operand.name: tensor for operand, tensor in zip(problem.inputs, inputs, strict=True)}
    kernel = kernel.bind(**{name: named.pop(name) for name in problem.constant_operands})
    return partial(kernel, **named, out=named.get("addend") if isinstance(problem, Gemm) else None)


def _theirs(problem: Problem, sets: Sequence[Sequence[torch.Tensor]]) -> list[list[vendor.Call]]:
    """For each way in which PyTorch can compute the problem, the call on each set."""
    ways = [[vendor.prepared(problem, inputs) for inputs in sets]]
    if ways[0][0]().is_cuda and vendor.takes_steps(problem, sets[0]):
        from torch._dynamo.exc import TorchDynamoException

        with suppress(TorchDynamoException):  # `torch.compile` needs Triton and a C compiler
            compiled = [vendor.prepared(problem, inputs, compiled=True) for inputs in sets]
            for call in compiled:
                call()
            ways.append(compiled)
    return ways


def times_us(sides: Sequence[Sequence[vendor.Call]], place: str, expected_us: float) -> list[float]:
    if place == "cpu":
        turns = [cycle(calls) for calls in sides]
        return compared_us([partial(lambda calls: next(calls)(), it) for it in turns], torch.device(place), expected_us)
    picks = [partial(lambda side, calls: calls[side](), side) for side in range(len(sides))]
    return interleaved_us(picks, list(zip(*sides, strict=True)), expected_us)


def _library(problem: Problem, inputs: Sequence[torch.Tensor]) -> str:
    pytorch, rocm = f"PyTorch {torch.__version__}", torch.version.hip
    if not inputs[0].is_cuda or isinstance(problem, GroupedGemm):  # PyTorch builds its own grouped kernels
        return pytorch
    if isinstance(problem, Gemm | Transform):
        return f"{f'rocBLAS and hipBLASLt of ROCm {rocm}' if rocm else _cublas()}, {pytorch}"
    if isinstance(problem, Conv) and _reaches_the_vendor(problem, inputs[0]):
        number, step = torch.backends.cudnn.version(), 1000 if rocm else 100
        return f"{'MIOpen' if rocm else 'cuDNN'} {_version(number, step)}, {pytorch}"
    return pytorch


def _reaches_the_vendor(problem: Conv, like: torch.Tensor) -> bool:
    """PyTorch has kernels of its own for some convolutions, such as many depthwise ones."""
    x, w = (like.new_empty_strided(operand.shape, operand.strides) for operand in (problem.image, problem.weights))
    pads = tuple(map(max, problem.pad, problem.end_pads))
    settings = (problem.stride, pads, problem.dilation, False, [0] * problem.rank, problem.groups)
    return bool(torch._C._select_conv_backend(x, w, None, *settings).name.startswith(("Cudnn", "Miopen")))


def _cublas() -> str:
    """PyTorch does not tell its version, but has loaded it, unless it is linked in."""
    try:
        library = ctypes.CDLL(f"libcublasLt.so.{torch.version.cuda.partition('.')[0]}", os.RTLD_NOLOAD)
    except OSError:
        return f"cuBLAS of CUDA {torch.version.cuda}"
    return f"cuBLAS {_version(library.cublasLtGetVersion(), 100)}"


def _version(number: int, step: int) -> str:
    return f"{number // step**2}.{number // step % step}.{number % step}"
