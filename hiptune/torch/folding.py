"""Changes to a model's weights that are made once: folding batch norm, and matching the images' layout."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from os.path import commonprefix
from typing import Any

import torch
from torch import Tensor, fx, nn

from hiptune.model.errors import invalid
from hiptune.torch import patterns
from hiptune.torch.operation import Operation
from hiptune.torch.rehearsal import Run
from hiptune.torch.tracing import WEIGHTED, Trace

_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


def has_weights_to_prepare(model: nn.Module) -> bool:
    return any(isinstance(it, (*_NORMS, *WEIGHTED[1:])) for it in model.modules())


def prepare_weights(model: nn.Module, runs: Mapping[Trace, Sequence[Run]], uses: Mapping[int, int]) -> None:
    """An `Identity` stands in for each folded norm. A weight that anything else uses is left alone."""
    pairs: Counter[tuple[nn.Module, nn.Module]] = Counter()
    layouts: Counter[tuple[nn.Module, Operation]] = Counter()
    for trace, passes in runs.items():
        for run in passes:
            for node in trace.graph.nodes:
                if (product := patterns.product(node, run)) and (layer := _layer(trace, product)):
                    layouts[layer, product.operation] += 1
                    if run.values[node].meta.ndim == product.operation.rank + 2 and (norm := _norm(trace, node)):
                        pairs[layer, norm] += 1
    for (layer, operation), count in layouts.items():
        if operation.channels_last and uses[id(layer.weight)] == count:
            layer.weight.data = operation.laid_out(layer.weight.data)
    identities = {}
    for (layer, norm), count in pairs.items():
        parts = (layer, norm, *layer.parameters(), *norm.parameters())
        if not model.training and all(uses.get(id(part)) == count for part in parts):
            _fold(model, layer, norm)
            identities[norm] = nn.Identity().eval()
    for parent in list(model.modules()):
        for name, child in parent._modules.items():
            parent._modules[name] = identities.get(child, child)


def _layer(trace: Trace, product: patterns.Product) -> nn.Module | None:
    """The module whose own weight and bias the product takes."""
    if product.b.op != "get_attr" or product.operation.kind == "matmul":
        return None
    path = product.b.target.removesuffix("weight")
    layer = trace.module.get_submodule(path.removesuffix(".")) if path[-1:] in ("", ".") else None
    if type(layer) not in WEIGHTED or (product.bias and product.bias.target != f"{path}bias"):
        return None
    return layer


def _norm(trace: Trace, node: fx.Node) -> nn.Module | None:
    if len(node.users) != 1 or (user := next(iter(node.users))).op != "call_module":
        return None
    norm = trace.module.get_submodule(user.target)
    fixed = type(norm) in _NORMS and not norm.training and norm.running_var is not None
    return norm if fixed and not (norm._forward_hooks or norm._forward_pre_hooks) else None


def _fold(model: nn.Module, layer: nn.Module, norm: nn.Module) -> None:
    everything = list(model.named_modules(remove_duplicate=False))
    layers, norms = ([name.split(".") for name, module in everything if module is it] for it in (layer, norm))
    shared = commonprefix([*layers, *norms])  # noqa: RUF071, as these are lists

    def prefixes(paths: list[list[str]]) -> list[str]:
        return ["".join(f"{part}." for part in path[len(shared) :]) for path in paths]

    fold = _Fold(
        prefixes(layers),
        prefixes(norms),
        layer.groups if getattr(layer, "transposed", False) else 0,
        layer.bias is not None,
        norm.eps,
        {name: tensor.dtype for name, tensor in norm.state_dict().items()},
    )
    weight, bias = fold.folded(layer.weight, layer.bias, norm.state_dict())
    layer.weight, layer.bias = (nn.Parameter(it, layer.weight.requires_grad) for it in (weight, bias))
    holder = model.get_submodule(".".join(shared))
    holder.register_state_dict_post_hook(partial(_Fold.unfold_state, fold))
    holder.register_load_state_dict_pre_hook(partial(_Fold.fold_state, fold))


@dataclass(frozen=True)
class _Fold:
    """A layer and its folded norm, which the model's state still lists as the original class has them."""

    layers: list[str]  # the prefixes of its keys, within the innermost module that holds both
    norms: list[str]
    transposed_groups: int  # 0 unless it is a transposed convolution
    had_bias: bool
    eps: float
    dtypes: dict[str, torch.dtype]  # of the norm's state

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def folded(self, weight: Tensor, bias: Tensor | None, norm: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """In fp64, so that each new value is rounded once."""
        wide = {name: tensor.double() for name, tensor in norm.items()}
        scale = wide.get("weight", 1) * (wide["running_var"] + self.eps).rsqrt()
        shift = ((0 if bias is None else bias.double()) - wide["running_mean"]) * scale + wide.get("bias", 0)
        if groups := self.transposed_groups:  # its axes are the input channels, then one group's output channels
            scale = scale.view(groups, -1).repeat_interleave(len(weight) // groups, 0)
        scale = scale.view(*scale.shape, *[1] * (weight.ndim - scale.ndim))
        return torch.empty_like(weight).copy_(weight.double() * scale), shift.to(weight.dtype)

    def unfold_state(self, module: nn.Module, state: dict[str, Tensor], prefix: str, _: Any) -> None:
        """Adds a norm that scales nothing. It holds the bias, if the original layer had none."""
        bias = state[f"{prefix}{self.layers[0]}bias"].detach()
        ones = torch.ones_like(bias, dtype=torch.float64)
        norm = {
            "weight": ones, "bias": 0 * ones, "num_batches_tracked": ones.new_zeros(()),
            "running_mean": 0 * ones if self.had_bias else -bias, "running_var": ones - self.eps,
        }  # fmt: skip
        for path in () if self.had_bias else self.layers:
            del state[f"{prefix}{path}bias"]
        for path in self.norms:
            state |= {f"{prefix}{path}{name}": norm[name].to(dtype, copy=True) for name, dtype in self.dtypes.items()}

    def fold_state(self, module: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
        """A state without the norm is folded already."""
        layer, keys = prefix + self.layers[0], [prefix + path + name for path in self.norms for name in self.dtypes]
        norm = {name: state[key] for name, key in zip(self.dtypes, keys, strict=False) if key in state}
        needed = [f"{layer}weight", *[f"{layer}bias"] * self.had_bias, *keys[: len(self.dtypes)]]
        missing = [key for key in needed if key not in state and not key.endswith("num_batches_tracked")]
        if not norm and (f"{layer}weight" in state) == (f"{layer}bias" in state):
            return
        if missing:
            raise invalid("state_dict", f"lacks {missing[0]}, and a layer loads only together with its folded norm")
        weight, bias = self.folded(state[f"{layer}weight"], state.get(f"{layer}bias"), norm)
        for key in keys:
            state.pop(key, None)
        for path in self.layers:
            state |= {f"{prefix}{path}weight": weight, f"{prefix}{path}bias": bias}
