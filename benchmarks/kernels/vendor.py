"""Each problem as the PyTorch call that reaches cuBLAS and cuDNN, or rocBLAS and MIOpen."""

from collections.abc import Sequence

import torch
from torch.nn.functional import pad

from hiptune.model.conv import Conv, Im2col, Windowed
from hiptune.model.gemm import Gemm
from hiptune.model.ops import parse_problem
from hiptune.model.plan import Operand
from hiptune.model.problem import Problem
from hiptune.torch.operation import ACTIVATIONS

DTYPES = {
    "fp64": torch.float64,
    "fp32": torch.float32,
    "tf32": torch.float32,
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
}


def configure(problem: Problem, search: bool = True) -> None:
    """With `search`, the vendor's library times all its algorithms and keeps the best."""
    torch.backends.cudnn.benchmark = search
    torch.backends.cudnn.benchmark_limit = 0
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = problem.dtype == "tf32"


def random_tensor(operand: Operand, device: str) -> torch.Tensor:
    memory = torch.randn(operand.span, dtype=DTYPES[operand.dtype], device=device)
    return memory.as_strided(operand.shape, operand.strides)


def call(problem: Problem, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
    """The result, in the inputs' dtype. A GEMM with an addend updates it in place."""
    if isinstance(problem, Gemm):
        return _gemm(problem, *inputs)
    if isinstance(problem, Conv):
        return _finished(problem, _conv(problem, *inputs[:2]), inputs[2:])
    if isinstance(problem, Im2col):
        return _im2col(problem, *inputs)
    tensors, matrix = inputs
    for _ in range(3):
        tensors = tensors.reshape(len(tensors), len(matrix), -1).mT @ matrix
    return tensors.reshape(problem.output.shape)


def _gemm(problem: Gemm, a: torch.Tensor, b: torch.Tensor, addend: torch.Tensor | None = None) -> torch.Tensor:
    if addend is not None:
        return addend[0].addmm_(a[0], b[0], beta=problem.beta, alpha=problem.alpha)[None]
    return torch.mm(a[0], b[0])[None] if len(a) == 1 else torch.bmm(a, b)


def _finished(problem: Conv, sums: torch.Tensor, terms: Sequence[torch.Tensor]) -> torch.Tensor:
    """The epilogue, one step at a time."""
    if problem.alpha != 1:
        sums *= problem.alpha
    if problem.bias:
        sums += terms[0].view(-1, *[1] * problem.rank)
    if problem.beta:
        sums.add_(terms[-1], alpha=problem.beta)
    return ACTIVATIONS[problem.activation](sums)


def _conv(problem: Conv, first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    if problem.pad_end:  # PyTorch's convolutions pad both ends alike, so a model pads or crops the image itself
        sizes = {"input": problem.padded_extents, "pad": 0, "pad_end": None, "input_batch_stride": None}
        padded = parse_problem(problem.model_dump() | sizes)
        if problem.direction == "backward_data":
            return pad(_conv(padded, first, second), [-side for side in _sides(problem)])
        return _conv(padded, pad(first, _sides(problem)), second)
    settings = (problem.stride, problem.pad, problem.dilation, False, [0] * problem.rank, problem.groups)
    if problem.direction == "forward":
        return torch.convolution(first, second, None, *settings)
    # The gradient's own tensor is needed only for its shape and layout.
    shape, strides = (len(first), *problem.output.shape[1:]), problem.output.strides
    if problem.direction == "backward_data":
        tensors = (first, first.new_empty_strided(shape, strides), second)
    else:
        tensors = (second, first, first.new_empty_strided(problem.output.shape, strides))
    wanted = [problem.direction == "backward_data", problem.direction == "backward_weight", False]
    return torch.ops.aten.convolution_backward(*tensors, None, *settings, wanted)[wanted.index(True)]


def _sides(problem: Windowed) -> list[int]:
    return [side for pair in zip(problem.pad[::-1], problem.end_pads[::-1], strict=True) for side in pair]


def _im2col(problem: Im2col, x: torch.Tensor) -> torch.Tensor:
    if any(_sides(problem)):
        x = pad(x, _sides(problem))
    for axis, (taps, stride, dilation) in enumerate(zip(problem.filter, problem.stride, problem.dilation, strict=True)):
        x = x.unfold(2 + axis, (taps - 1) * dilation + 1, stride)[..., ::dilation]
    pixels, taps = range(3, 3 + problem.rank), range(3 + problem.rank, 3 + 2 * problem.rank)
    return x.unflatten(1, (problem.groups, -1)).permute(0, *pixels, 1, *taps, 2).contiguous()
