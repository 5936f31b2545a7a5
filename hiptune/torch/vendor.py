"""Each problem as the PyTorch call that reaches cuBLAS and cuDNN, or rocBLAS and MIOpen."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from hiptune.model.conv import Conv, Im2col, Windowed
from hiptune.model.dtype import DType
from hiptune.model.gemm import SCALE_BLOCK, Gemm
from hiptune.model.grouped_gemm import GroupedGemm
from hiptune.model.moe import Moe
from hiptune.model.ops import parse_problem
from hiptune.model.plan import Operand
from hiptune.model.problem import Epilogue, Problem
from hiptune.model.transform import Transform
from hiptune.torch.operation import ACTIVATIONS, gate
from hiptune.torch.vendor_experts import compiled_step, composed, grouped_mm

Call = Callable[[], Tensor]
Operands = Mapping[str, Tensor]
# The sums, and the arguments of `_finish` for what the vendor's call leaves undone.
Product = tuple[Call, dict[str, object]]


class NoSuchCall(Exception):
    """The vendor cannot compute the problem. Its own refusals are `RuntimeError`s, and come with the call."""


def configure(problem: Problem, search: bool = True) -> None:
    """With `search`, the vendor's library times all its algorithms and keeps the best."""
    torch.backends.cudnn.benchmark = search
    torch.backends.cudnn.benchmark_limit = 0
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = problem.dtype == "tf32"


def random_routes(operand: Operand, odds: Tensor) -> Tensor:
    """Offsets or choices, where each group or expert is picked with these odds."""
    if operand.fill.rule == "offsets":
        return odds.multinomial(operand.fill.high, replacement=True).bincount(minlength=len(odds)).cumsum(0).int()
    tokens, top_k = operand.shape
    return odds.expand(tokens, -1).multinomial(top_k, replacement=top_k > len(odds)).int()


def random_tensor(operand: Operand, device: str) -> Tensor:
    if operand.fill.rule in ("offsets", "choices"):
        groups = operand.count if operand.fill.rule == "offsets" else operand.fill.high + 1
        return random_routes(operand, torch.ones(groups, device=device))
    dtype = getattr(torch, operand.dtype.array_type)
    drawn = dtype if dtype.is_floating_point and operand.dtype.size > 1 else torch.float16
    memory = torch.randn(operand.span, dtype=drawn, device=device)
    if operand.dtype is DType.E8M0:
        memory = memory.random_(119, 122)
    elif operand.dtype.bits == 4:
        memory = memory.random_(256)
    elif operand.fill.rule == "zero_points":
        memory = memory.random_(operand.fill.low, operand.fill.high + 1)
    elif operand.fill.rule == "scales":
        memory = 0.01 * (1 + memory.abs())
    elif operand.dtype.is_integer:
        memory = (40 * memory).clamp(-127, 127)
    return memory.to(dtype).as_strided(operand.shape, operand.strides)


def call(problem: Problem, inputs: Sequence[Tensor]) -> Tensor:
    """The result. Unless they have 8 bits, the inputs may be of any one dtype. A GEMM may update its addend."""
    return prepared(problem, inputs)()


def prepared(problem: Problem, inputs: Sequence[Tensor], compiled: bool = False) -> Call:
    """The call to time, with all done beforehand that a model would do once.

    What the vendor leaves of the epilogue takes a kernel for each step or, if `compiled`, one from `torch.compile`.
    """
    if isinstance(problem, Moe):
        return _layer_of_experts(problem, _named(problem, inputs), compiled)
    product, steps = _product(problem, inputs)
    if not steps:
        return product
    finish = compiled_step(_finish) if compiled else _finish
    return lambda: finish(product(), **steps)  # type: ignore[arg-type]


def takes_steps(problem: Problem, inputs: Sequence[Tensor]) -> bool:
    """Whether the vendor's call leaves some of the epilogue undone."""
    return isinstance(problem, Moe) or bool(_product(problem, inputs)[1])


def _named(problem: Problem, inputs: Sequence[Tensor]) -> Operands:
    return {operand.name: tensor for operand, tensor in zip(problem.inputs, inputs, strict=True)}


def _product(problem: Problem, inputs: Sequence[Tensor]) -> Product:
    operands = _named(problem, inputs)
    if isinstance(problem, GroupedGemm):
        return _grouped(problem, operands)
    if isinstance(problem, Gemm):
        return _gemm(problem, operands)
    if isinstance(problem, Conv):
        return _convolution(problem, operands)
    if isinstance(problem, Im2col):
        return partial(_im2col, problem, *inputs), {}
    if isinstance(problem, Transform):
        return partial(_transform, problem, *inputs), {}
    raise NoSuchCall(f"no call is known for the op {problem.op}")


def _steps(problem: Epilogue, operands: Operands, done: Sequence[str] = ()) -> dict[str, object]:
    steps = {name: operands.get(name, getattr(problem, name)) for name in problem.epilogue_fields if name not in done}
    if "beta" in steps:
        steps["addend"] = operands["addend"]
    if "activation" in steps:
        steps["activation"] = ACTIVATIONS[problem.activation]
    return steps | ({"gated": True} if isinstance(problem, Gemm) and problem.gated else {})


def _finish(
    sums: Tensor,
    scales: Sequence[Tensor] = (),
    alpha: float = 1,
    bias: Tensor | None = None,
    offsets: Tensor | None = None,
    beta: float = 0,
    addend: Tensor | None = None,
    activation: Callable[[Tensor], Tensor] = ACTIVATIONS["none"],
    gated: bool = False,
    dtype: torch.dtype | None = None,
) -> Tensor:
    for scale in scales:
        sums = sums * scale
    if alpha != 1:
        sums = sums * alpha
    if bias is not None and offsets is not None:
        rows = torch.arange(len(sums), dtype=offsets.dtype, device=offsets.device)
        bias = bias[torch.searchsorted(offsets, rows, right=True)]
    if bias is not None:
        sums = sums + bias
    if gated:
        sums = gate(sums, activation)
    if addend is not None:
        sums = torch.add(sums, addend, alpha=beta)
    if not gated:
        sums = activation(sums)
    return sums if dtype is None else sums.to(dtype)


def _gemm(problem: Gemm, operands: Operands) -> Product:
    if problem.is_weight_only:
        return _int4(problem, operands)
    if problem.dtype.size == 1:
        if problem.batch > 1:
            raise NoSuchCall("PyTorch has no batched product of 8-bit matrices")
        matrices = {name: tensor[0] if tensor.ndim == 3 else tensor for name, tensor in operands.items()}
        product, steps = (_int8 if problem.dtype is DType.INT8 else _fp8)(problem, matrices)
        return lambda: product()[None], steps
    single, bias, addend = problem.batch == 1, operands.get("bias"), operands.get("addend")
    a, b = (operands[name][0] if single else operands[name] for name in "ab")
    multiply, add_to = (torch.mm, torch.addmm) if single else (torch.bmm, torch.baddbmm)
    done = ["alpha"]
    if problem.out_dtype:
        product, done = partial(multiply, a, b, out_dtype=torch.float32), []
    elif addend is not None and not problem.gated:
        update = addend[0].addmm_ if single else addend.baddbmm_
        product, done = partial(update, a, b, beta=problem.beta, alpha=problem.alpha), ["alpha", "beta"]
    elif bias is not None and single:
        product, done = partial(torch.addmm, bias, a, b, alpha=problem.alpha), ["alpha", "bias"]
        # The library's own GELU is the one with tanh.
        if not problem.gated and problem.activation in ("relu", *["gelu_tanh"] * a.is_cuda):
            gelu = problem.activation == "gelu_tanh"
            product = partial(torch._addmm_activation, bias, a, b, alpha=problem.alpha, use_gelu=gelu)
            done.append("activation")
    elif problem.alpha != 1:
        product = partial(add_to, a.new_zeros(()), a, b, beta=0, alpha=problem.alpha)
    else:
        product = partial(multiply, a, b)
    return (lambda: product()[None]) if single else product, _steps(problem, operands, done)


def _int4(problem: Gemm, operands: Operands) -> Product:
    """PyTorch wants the weights in an order of its own, and adds an offset where we take a zero point off."""
    if (problem.b_dtype, problem.b_scale, problem.batch, problem.out_dtype) != (DType.INT4, "group", 1, None):
        raise NoSuchCall("the only call known for weights narrower than a takes one int4 matrix with group scales")
    a, rows, scales = operands["a"][0].contiguous(), operands["b"][0].T.contiguous(), operands["b_scale"][0]
    zeros = operands["b_zero"][0].to(scales.dtype) if problem.b_zero else 8
    groups = torch.stack([scales, (8 - zeros) * scales], dim=2).contiguous()
    if a.is_cuda:
        multiply, packed = torch._weight_int4pack_mm, torch._convert_weight_to_int4pack(rows << 4 | rows >> 4, 8)
    else:
        values = torch.stack([rows & 15, rows >> 4], dim=2).flatten(1).int()
        multiply, packed = torch._weight_int4pack_mm_for_cpu, torch._convert_weight_to_int4pack_for_cpu(values, 1)
    return lambda: multiply(a, packed, problem.scale_depth, groups)[None], _steps(problem, operands)


def _int8(problem: Gemm, operands: Operands) -> Product:
    if "block" in (problem.a_scale, problem.b_scale):
        raise NoSuchCall("PyTorch has no product of int8 matrices with block scales")
    product, steps = partial(torch._int_mm, operands["a"], operands["b"]), _steps(problem, operands)
    if problem.output.dtype is not DType.INT32:
        scales = [operands[name] for name in ("a_scale", "b_scale") if name in operands]
        one = torch.ones(1, device=operands["a"].device)  # takes the sums to fp32, where a half bias might overflow
        steps |= {"scales": scales or [one], "dtype": getattr(torch, problem.output.dtype.array_type)}
    return product, steps


def _fp8(problem: Gemm, operands: Operands) -> Product:
    """PyTorch wants both sides scaled in the same way, so the coarser scale is repeated."""
    a, b, kinds = operands["a"], operands["b"], (problem.a_scale, problem.b_scale)
    one = torch.ones(1, 1, device=a.device)
    a_scale, b_scale = problem.alpha * operands.get("a_scale", one), operands.get("b_scale", one)
    if blocks := "block" in kinds:
        if problem.b_scale == "column":
            raise NoSuchCall("PyTorch has no product with a block a_scale and a column b_scale")
        depth, columns = (-(-extent // SCALE_BLOCK) for extent in b.shape)
        a_scale = a.new_empty((depth, problem.m), dtype=torch.float32).T.copy_(a_scale)
        b_scale = a.new_empty((columns, depth), dtype=torch.float32).T.copy_(b_scale)
    elif "row" in kinds or "column" in kinds:
        a_scale = a.new_empty((problem.m, 1), dtype=torch.float32).copy_(a_scale)
        b_scale = a.new_empty((1, problem.b_columns), dtype=torch.float32).copy_(b_scale)
    dtype = problem.output.dtype
    bias = None if blocks or dtype is DType.FP32 else operands.get("bias")
    options = {"bias": bias, "use_fast_accum": problem.fast_accumulation and not blocks}
    product = partial(torch._scaled_mm, a, b, a_scale, b_scale, out_dtype=getattr(torch, dtype.array_type), **options)
    return product, _steps(problem, operands, ["alpha"] if bias is None else ["alpha", "bias"])


def _grouped(problem: GroupedGemm, operands: Operands) -> Product:
    a, b, offsets = (operands[name] for name in ("a", "b", "offsets"))
    steps = _steps(problem, operands) | ({"offsets": offsets} if problem.bias else {})
    if problem.dtype.size > 1 and not (problem.b_dtype or problem.out_dtype):
        return partial(torch._grouped_mm, a, b, offsets), steps
    if not problem.dtype.is_fp8 or problem.out_dtype or "block" in (problem.a_scale, problem.b_scale):
        raise NoSuchCall(
            "PyTorch's grouped products take one float type, or fp8 with no block scales and a bf16 result"
        )
    one = torch.ones(1, 1, 1, device=a.device)
    a_scale = a.new_empty(problem.m, dtype=torch.float32).copy_(operands.get("a_scale", one).flatten())
    b_scale = a.new_empty(b.shape[::2], dtype=torch.float32).copy_(operands.get("b_scale", one)[:, 0])
    options = {"out_dtype": torch.bfloat16, "use_fast_accum": problem.fast_accumulation}
    return partial(torch._scaled_grouped_mm, a, b, a_scale, b_scale, offsets, **options), steps


def _layer_of_experts(problem: Moe, operands: Operands, compiled: bool) -> Call:
    if problem.b_dtype:
        raise NoSuchCall("PyTorch has no grouped product of quantized weights")
    return composed(problem, operands, grouped_mm(operands["up"]), grouped_mm(operands["down"]), compiled)


def _convolution(problem: Conv, operands: Operands) -> Product:
    first, second, *_ = operands.values()
    steps, taps = _steps(problem, operands), list(range(2, 2 + problem.rank))
    if problem.bias:
        steps["bias"] = operands["bias"].view(-1, *[1] * problem.rank)
    if problem.mode == "cross_correlation":
        return _conv(problem, first, second), steps
    if problem.direction != "backward_weight":
        return _conv(problem, first, second.flip(taps)), steps
    gradient = _conv(problem, first, second)
    return lambda: gradient().flip(taps), steps


def _conv(problem: Conv, first: Tensor, second: Tensor) -> Call:
    if problem.pad_end:  # PyTorch's convolutions pad both ends alike, so a model pads or crops the image itself
        sizes = {"input": problem.padded_extents, "pad": 0, "pad_end": None, "input_batch_stride": None}
        padded = parse_problem(problem.model_dump() | sizes)
        assert isinstance(padded, Conv)
        if problem.direction == "backward_data":
            return lambda: pad(_conv(padded, first, second)(), [-side for side in _sides(problem)])
        return lambda: _conv(padded, pad(first, _sides(problem)), second)()
    settings = (problem.stride, problem.pad, problem.dilation, False, [0] * problem.rank, problem.groups)
    if problem.direction == "forward":
        return partial(torch.convolution, first, second, None, *settings)

    def gradient() -> Tensor:
        # The gradient's own tensor is needed only for its shape and layout.
        shape, strides = (len(first), *problem.output.shape[1:]), problem.output.strides
        if problem.direction == "backward_data":
            tensors = (first, first.new_empty_strided(shape, strides), second)
        else:
            tensors = (second, first, first.new_empty_strided(problem.output.shape, strides))
        wanted = [problem.direction == "backward_data", problem.direction == "backward_weight", False]
        return torch.ops.aten.convolution_backward(*tensors, None, *settings, wanted)[wanted.index(True)]

    return gradient


def _sides(problem: Windowed) -> list[int]:
    return [side for pair in zip(problem.pad[::-1], problem.end_pads[::-1], strict=True) for side in pair]


def _im2col(problem: Im2col, x: Tensor) -> Tensor:
    if any(_sides(problem)):
        x = pad(x, _sides(problem))
    for axis, (taps, stride, dilation) in enumerate(zip(problem.filter, problem.stride, problem.dilation, strict=True)):
        x = x.unfold(2 + axis, (taps - 1) * dilation + 1, stride)[..., ::dilation]
    pixels, window = range(3, 3 + problem.rank), range(3 + problem.rank, 3 + 2 * problem.rank)
    return x.unflatten(1, (problem.groups, -1)).permute(0, *pixels, 1, *window, 2).contiguous()


def _transform(problem: Transform, tensors: Tensor, matrix: Tensor) -> Tensor:
    for _ in range(3):
        tensors = tensors.reshape(len(tensors), len(matrix), -1).mT @ matrix
    return tensors.reshape(problem.output.shape)
