"""`optimize`, from a model to one that runs tuned kernels."""

import copy
import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import count
from typing import Any, get_args

import torch
from torch import Tensor, nn

from hiptune.client.client import Client
from hiptune.client.kernel import Kernel
from hiptune.model.errors import HiptuneError, invalid
from hiptune.model.job import TuneSettings
from hiptune.model.problem import MAX_EXTENT, Problem
from hiptune.torch import experts, graphs, quantizing, reporting, tallies
from hiptune.torch.bound import Bound
from hiptune.torch.choosing import Chooser
from hiptune.torch.linears import Linears
from hiptune.torch.lowering import Tokens
from hiptune.torch.progress import Progress
from hiptune.torch.rehearsal import Rehearsal, is_dense
from hiptune.torch.reporting import Kept, Layer, Report
from hiptune.torch.rounding import Format
from hiptune.torch.store import Store

_numbers = count()  # not random, so that a compiler's cache finds the same graphs in the next process


def optimize(
    model: nn.Module,
    example_inputs: Tensor | Sequence[Any] | Mapping[str, Any],
    *,
    tokens: tuple[int, int] | None = None,
    weights: Format | None = None,
    inplace: bool = False,
    client: Client | None = None,
    budget: Mapping[str, float] | None = None,
    cache: str | os.PathLike[str] | None = None,
    keep_slower: bool = False,
) -> nn.Module:
    """A copy of `model` whose convolutions and matrix products run tuned kernels, where those beat PyTorch's.

    `example_inputs` is a tensor, a tuple of arguments or a mapping of keyword arguments. `tokens` has the fewest and
    the most rows to tune linear layers for, in place of the example's. `weights` rounds plain weights to that type.
    `inplace` changes and returns the model itself. `budget` is that of each search. `cache` is the folder that serves
    when the service does not. `keep_slower` uses every tuned kernel.
    """
    settings = TuneSettings.parse({} if budget is None else {"budget": budget})
    _check(model)
    tokens = None if tokens is None else _checked(tokens, model)
    _check_weights(weights, model)
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))  # whose tensors keep no count of writes
        connection = (client or stack.enter_context(Client()))._connection
        chooser = Chooser(connection, settings, Store(cache), keep_slower, stack.enter_context(Progress()))
        model = model if inplace else _copied(model)
        _align(model)
        quantizing.read_checkpoint(model)
        kept = _optimize(model, _rehearsal(model, example_inputs), chooser, tokens, weights, inplace)
    setattr(model, reporting.ATTRIBUTE, kept)
    tallies.warn_again()
    reasons = {layer.problem: layer.reason for layer in kept.report.layers if layer.problem}
    if failed := list(filter(None, reasons.values())):
        message = f"PyTorch runs {len(failed)} of this model's {len(reasons)} problems. {failed[0]}"
        warnings.warn(message, tallies.FallbackWarning, stacklevel=2)
    return model


def _optimize(
    model: nn.Module, rehearsal: Rehearsal, chooser: Chooser, tokens: Tokens | None, form: Format | None, inplace: bool
) -> Kept:
    prefix = f"{next(_numbers)}:"
    graphs.prepare(model, rehearsal)
    if form:
        quantizing.round_layers(model, form, rehearsal.uses)
        rehearsal.begin()
    unfit = experts.install(model, rehearsal, form)
    linears = Linears(model, rehearsal, tokens, prefix)
    # A bound layer's own call is an op already, and so is opaque too.
    bounds = {it: name.rpartition(".")[0] for name, it in model.named_modules() if isinstance(it, Bound)}
    bounds |= linears.bounds
    opaque = {*linears.members, *bounds, *experts.expert_layers(model).values()}
    traced = graphs.Graphs(model, rehearsal, tokens, kept=linears.owners, opaque=opaque)
    contests = {it.case: it for it in [*traced.contests, *linears.contests]}
    ranges = {bound: tokens or (1, bound.most_rows) for bound in bounds}
    needed = {bound: (bound.problem(rows), bound.device) for bound, rows in ranges.items()}

    kernels = chooser.kernels([*(it.needed for it in contests.values()), *needed.values()])
    timed = chooser.progress.over("Timing against PyTorch", contests.values())
    chosen = {it.case: chooser.choose(it, kernels[it.needed]) for it in timed}
    torch.cuda.empty_cache()  # of the timed graphs

    found = [*traced.install(chosen, prefix), *linears.install(chosen)]
    found += [(name, [Layer("", None, "pytorch", reason=reason)], False) for name, reason in unfit.items()]
    for bound, name in bounds.items():
        bound.serve(prefix + name, ranges[bound], kernels[needed[bound]], inplace)
        found.append((name, [_unraced(needed[bound][0], kernels[needed[bound]])], True))
    order = {name: at for at, (name, _) in enumerate(model.named_modules())}
    found.sort(key=lambda site: _place(site[0], order))
    unknown = Layer("", None, "pytorch", reason="No problem describes these operands.")
    layers = dict.fromkeys(replace(layer, name=name) for name, each, _ in found for layer in each or [unknown])
    return Kept(Report(tuple(layers), traced.untraced), {name: prefix + name for name, _, ours in found if ours})


def _unraced(problem: Problem, kernel: Kernel | HiptuneError) -> Layer:
    if isinstance(kernel, HiptuneError):
        return Layer("", problem, "pytorch", reason=kernel.detail)
    return Layer("", problem, "hiptune", kernel.result.template)


def _place(name: str, order: Mapping[str, int]) -> int:
    """That of the layer, or of the module that computes the product itself."""
    name = name.partition("+")[0]
    return order[name] if name in order else _place(name.rpartition(".")[0], order)


def _check(model: nn.Module) -> None:
    if not isinstance(model, nn.Module):
        raise invalid("model", f"expected a torch.nn.Module, got {type(model).__name__}")
    marks = ("_orig_mod", reporting.ATTRIBUTE)
    if isinstance(model, torch.jit.ScriptModule) or any(hasattr(model, mark) for mark in marks):
        raise invalid(
            "model", "is already scripted, compiled or optimized; pass the plain model, and compile afterwards"
        )


def _checked(tokens: Any, model: nn.Module) -> Tokens:
    pair = isinstance(tokens, tuple | list) and len(tokens) == 2 and all(type(it) is int for it in tokens)
    if not pair or not 1 <= tokens[0] <= tokens[1] <= MAX_EXTENT:
        raise invalid("tokens", f"expected the fewest and the most rows, such as (1, 4096), got {tokens!r:.60}")
    if model.training:
        raise invalid("tokens", "is for inference; call eval() on the model first")
    return tokens[0], tokens[1]


def _check_weights(form: Any, model: nn.Module) -> None:
    if form not in (None, *get_args(Format)):
        raise invalid("weights", f"must be None or one of {', '.join(get_args(Format))}, got {form!r:.60}")
    if form and model.training:
        raise invalid("weights", "is for inference; call eval() on the model first")


def _copied(model: nn.Module) -> nn.Module:
    try:
        return copy.deepcopy(model)
    except Exception as error:
        raise invalid("model", f"cannot be copied: {error}") from error


def _align(model: nn.Module) -> None:
    """On the CPU, `from_pretrained` maps a file, in which weights need not lie at the addresses that kernels take."""
    for tensor in (*model.parameters(), *model.buffers()):
        if is_dense(tensor) and tensor.is_cpu and tensor.data_ptr() % 16:
            tensor.data = tensor.data.clone()


def _rehearsal(model: nn.Module, inputs: Any) -> Rehearsal:
    args = () if isinstance(inputs, Mapping) else tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)
    try:
        return Rehearsal(model, args, inputs if isinstance(inputs, Mapping) else {})
    except Exception as error:
        raise invalid("example_inputs", f"the model fails on them: {str(error).rstrip('.')}") from error
