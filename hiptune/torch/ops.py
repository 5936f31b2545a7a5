"""The custom ops. There are two, so that a call that needs no gradient passes through no autograd layer in Python."""

import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from hiptune.torch.operation import Call, parse
from hiptune.torch.routing import dispatch, fall_back
from hiptune.torch.tallies import FallbackWarning

library = torch.library.Library("hiptune", "DEF")


def product(a: Tensor, b: Tensor, bias: Tensor | None, addend: Tensor | None, operation: str, site: str = "") -> Tensor:
    """What an optimized model calls. `operation` is an `Operation.text`, and `site` names the layer's tally."""
    if torch.is_grad_enabled() and (
        a.requires_grad
        or b.requires_grad
        or (bias is not None and bias.requires_grad)
        or (addend is not None and addend.requires_grad)
    ):
        return _differentiable(a, b, bias, addend, operation, site)
    return _plain(a, b, bias, addend, operation, site)


def needs_gradient(tensors: Iterable[Tensor]) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def warn_of_export() -> None:
    if torch.compiler.is_exporting():
        message = "An exported program does not hold hiptune's kernels, so in another process PyTorch runs its layers."
        warnings.warn(message, FallbackWarning, stacklevel=1)


def _run(call: Call, site: str) -> Tensor:
    return product(call.a, call.b, call.bias, call.addend, call.operation.text, site)


def _elsewhere(a: Tensor, b: Tensor, bias: Tensor | None, addend: Tensor | None, text: str, site: str = "") -> Tensor:
    return fall_back(Call(parse(text), a, b, bias, addend), site)


def fake(a: Tensor, b: Tensor, bias: Tensor | None, addend: Tensor | None, text: str, site: str = "") -> Tensor:
    warn_of_export()
    operation = parse(text)
    out = Call(operation, a, b, bias, addend).in_pytorch()
    return out.new_empty_strided(out.shape, operation.strides(out.shape))


def _autocast(
    device: str, a: Tensor, b: Tensor, bias: Tensor | None, addend: Tensor | None, text: str, site: str = ""
) -> Tensor:
    """Autocast narrows a product's operands, but not those of a sum that follows it."""
    dtype = torch.get_autocast_dtype(device)
    with torch.autocast(device, enabled=False):
        call = Call(parse(text), a, b, bias).mapped(
            lambda tensor: tensor.to(dtype) if tensor.is_floating_point() and tensor.itemsize < 8 else tensor
        )
        if addend is None or addend.dtype == call.a.dtype:
            return _run(call._replace(addend=addend), site)
        return call.operation.finished(_run(call._replace(operation=call.operation.bare), site), addend)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    a, b, bias, addend, text, ctx.site = inputs
    ctx.operation = operation = parse(text)
    ctx.shapes = [None if tensor is None else tensor.shape for tensor in (bias, addend)]
    if operation.activation in ("none", "relu") and not operation.gated:
        ctx.save_for_backward(a, b, None, None, output if operation.activation == "relu" else None)
    else:  # their slopes depend on the value before the activation, which is computed again
        ctx.save_for_backward(a, b, bias, addend, None)


def _backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    operation, (a, b, bias, addend, output) = ctx.operation, ctx.saved_tensors
    call = Call(operation.bare, a, b, bias, addend)
    if output is not None:
        dy = torch.ops.aten.threshold_backward(dy, output, 0)
    elif operation.activation != "none":
        (dy,) = torch.func.vjp(partial(operation.finished, addend=None), _run(call, ctx.site))[1](dy)
    gradients: list[Tensor | None] = [None] * len(ctx.needs_input_grad)
    if ctx.needs_input_grad[3]:
        gradients[3] = dy.sum_to_size(ctx.shapes[1])
    dy = dy.to(a.dtype)
    if ctx.needs_input_grad[2]:
        gradients[2] = dy.sum_to_size(*ctx.shapes[0], *[1] * operation.rank).reshape(ctx.shapes[0])
    if call.regular:
        dy = operation.laid_out(dy.sum_to_size(call.shape))  # the addend may have broadcast the product
        for index, tensor in enumerate((a, b)):
            if ctx.needs_input_grad[index]:
                gradients[index] = _run(call.gradient(index, dy), ctx.site).sum_to_size(tensor.shape)
    else:
        out, pull_back = torch.func.vjp(lambda a, b: Call(call.operation, a, b).in_pytorch(), a, b)
        gradients[:2] = pull_back(dy.sum_to_size(out.shape))
    return tuple(gradients)


def define(name: str, schema: str, run: Callable[..., Tensor], fake: Callable[..., Tensor]) -> Any:
    library.define(name + schema, tags=(torch.Tag.needs_exact_strides, torch.Tag.pt2_compliant_tag))
    library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"hiptune::{name}", fake, lib=library)
    return getattr(torch.ops.hiptune, name).default


def _define_product(name: str) -> Any:
    schema = '(Tensor a, Tensor b, Tensor? bias, Tensor? addend, str operation, str site="") -> Tensor'
    op = define(name, schema, _elsewhere, fake)
    for device in ("CPU", "CUDA"):
        library.impl(name, dispatch, device)
        library.impl(name, partial(_autocast, device.lower()), f"Autocast{device}")
    return op


_plain, _differentiable = _define_product("product"), _define_product("differentiable_product")
torch.library.register_autograd(_differentiable, _backward, setup_context=_remember, lib=library)
