"""Gets the kernels of a model's distinct problems, and chooses between each one and PyTorch."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from math import ceil
from typing import NamedTuple

import torch
from torch import Tensor

from hiptune.client.connection import Connection
from hiptune.client.kernel import Kernel
from hiptune.client.loading import load
from hiptune.model.errors import HiptuneError
from hiptune.model.job import TuneSettings
from hiptune.model.problem import Problem
from hiptune.model.record import Record
from hiptune.model.task import Artifact
from hiptune.torch import routing
from hiptune.torch.fetching import fetch, opened
from hiptune.torch.lowering import Tokens, lower, uses_tf32
from hiptune.torch.operation import Call
from hiptune.torch.progress import Progress
from hiptune.torch.reporting import Layer
from hiptune.torch.routing import Case
from hiptune.torch.store import Store
from hiptune.torch.timing import compared_us, interleaved_us

Needed = tuple[Problem, torch.device]
Choices = Mapping[Case, Layer]  # whose layers have no names

_MOST_SETS = 16


class Times(Record):
    hiptune_us: float
    pytorch_us: float


class Contest(NamedTuple):
    """A call that a kernel or PyTorch may run."""

    case: Case
    call: Call  # with meta tensors
    tokens: Tokens | None

    @classmethod
    def of(cls, call: Call, device: torch.device, tokens: Tokens | None = None) -> "Contest | None":
        """None if no problem computes it. With `tokens`, it is that range if it can be."""
        tf32 = uses_tf32(call.operation, call.a.dtype, device)
        if tokens and lower(call, tf32, tokens):
            call = call.with_rows(tokens[1])
        else:
            tokens = None
        lowered = lower(call, tf32, tokens)
        return lowered and cls((lowered, device), call, tokens)

    @property
    def needed(self) -> Needed:
        return self.case[0].problem, self.case[1]


class Chooser(NamedTuple):
    connection: Connection
    settings: TuneSettings
    store: Store
    keep_slower: bool
    progress: Progress

    def kernels(self, needed: Collection[Needed]) -> dict[Needed, Kernel | HiptuneError]:
        """Nothing may be timed until this has returned, because the service may share this GPU."""
        kernels: dict[Needed, Kernel | HiptuneError] = {}
        wanted = {}
        for problem, device in needed:
            try:
                wanted[problem, device] = (problem, opened(device).info.key)
            except HiptuneError as error:
                kernels[problem, device] = error
        artifacts = fetch(dict.fromkeys(wanted.values()), self.connection, self.settings, self.store, self.progress)
        for key, each in self.progress.over("Loading", wanted.items()):
            artifact = artifacts[each]
            try:
                kernels[key] = _loaded(artifact, key[1]) if isinstance(artifact, Artifact) else artifact
            except HiptuneError as error:
                kernels[key] = error
        return kernels

    def choose(self, contest: Contest, kernel: Kernel | HiptuneError) -> Layer:
        """Installs the choice, and gives it as a layer with no name. A range is judged span by span."""
        case, call, tokens = contest
        layer = Layer("", case[0].problem, "pytorch")
        if isinstance(kernel, HiptuneError):
            return replace(layer, reason=kernel.detail)
        if tokens:
            spans = [(span.m_min, span.m) for span in kernel.result.spans] or [tokens]
            timed = {span: self._times(contest._replace(call=call.with_rows(span[1])), kernel) for span in spans}
            slower = frozenset(span for span, times in timed.items() if not self._keeps(times))
            routing.install_range(case, tokens, kernel, slower)
            times, kept = timed[spans[-1]], len(slower) < len(spans)
        else:
            kept = self._keeps(times := self._times(contest, kernel))
            routing.install({case: kernel if kept else None})
        layer = replace(layer, template=kernel.result.template, **times.model_dump())
        return replace(layer, choice="hiptune") if kept else layer

    def _keeps(self, times: Times) -> bool:
        return self.keep_slower or times.hiptune_us < times.pytorch_us

    def _times(self, contest: Contest, kernel: Kernel) -> Times:
        ((lowered, device), call, tokens), result, cudnn = contest, kernel.result, torch.backends.cudnn
        rival = (torch.__version__, cudnn.enabled, cudnn.benchmark, cudnn.deterministic)
        key = (result.id, call.operation.text, repr(lowered.copies), repr(rival), repr(call.a.shape) if tokens else "")
        times = self.store.read(Times, *key)
        if times is None:
            calls = [call.mapped(partial(_random, device=device)) for _ in range(_operand_sets(contest))]
            route = routing.kernel_route(calls[0], lowered, kernel)
            sides = [lambda it: route(it.a, it.b, it.bias, it.addend, ""), Call.in_pytorch]
            expected_us = result.timing.median_us if result.timing else 1
            with torch.no_grad(), torch.autocast(device.type, enabled=False):
                if len(calls) == 1:
                    us = compared_us([partial(side, calls[0]) for side in sides], device, expected_us)
                else:
                    with torch.cuda.device(device):
                        us = interleaved_us(sides, calls, expected_us)
            times = Times(hiptune_us=us[0], pytorch_us=us[1])
            self.store.write(times, *key)
        return times


def _operand_sets(contest: Contest) -> int:
    """With few tokens the time is that of reading the weights, which in a model are never left in the cache."""
    call, device = contest.call, contest.case[1]
    if not contest.tokens or device.type == "cpu":
        return 1
    size = sum(tensor.nbytes for tensor in call.tensors)
    return min(_MOST_SETS, ceil(2 * torch.cuda.get_device_properties(device).L2_cache_size / size))


def _loaded(artifact: Artifact, device: torch.device) -> Kernel:
    return load(artifact.result, lambda: artifact.source, lambda: artifact.binary, opened(device), device.index or 0)


def _random(like: Tensor, device: torch.device) -> Tensor:
    """Drawn without touching the state of PyTorch's own generator."""
    memory = torch.empty(like.untyped_storage().nbytes() // like.itemsize, dtype=like.dtype, device=device)
    return memory.normal_(generator=torch.Generator(device)).as_strided(like.shape, like.stride())
