"""The one form of a quantized linear layer, whether it comes from a checkpoint or was rounded here."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from hiptune.torch import saving
from hiptune.torch.weights import Weights


class QuantizedLinear(nn.Module):  # type: ignore[misc]
    """A `Linear` with quantized weights. By itself, it expands them for each call."""

    def __init__(self, weights: Weights, bias: Tensor | None, dtype: torch.dtype) -> None:
        super().__init__()
        self.out_features, self.in_features = weights.shape
        self.dtype = dtype
        self.weights = weights
        self.bias = None if bias is None else nn.Parameter(bias.detach().to(dtype), requires_grad=False)

    @property
    def weights(self) -> Weights:
        return Weights(self.values, self.scale, self.zero)

    @weights.setter
    def weights(self, weights: Weights) -> None:
        for name, tensor in weights._asdict().items():
            self.register_buffer(name, tensor, persistent=False)

    @property
    def weight(self) -> Tensor:
        """For a module that reads its layer's weight itself."""
        return self.weights.expanded(self.dtype)

    def forward(self, input: Tensor) -> Tensor:
        return functional.linear(input, self.weights.expanded(input.dtype), self.bias)

    def release(self) -> None:
        """Drops the weights, of which a kernel now holds the only copy."""
        self.weights = self.weights.mapped(lambda tensor: tensor.to("meta"))

    def extra_repr(self) -> str:
        fields = {"in_features": self.in_features, "out_features": self.out_features} | self.weights.fields
        return ", ".join(f"{name}={value}" for name, value in fields.items())


def refuse_state(module: nn.Module) -> None:
    """For one whose weights are quantized, in a form that its original class does not have."""
    saving.refuse(module, "Its quantized weights are in a form that only kernels read, so save the original model.")
    saving.refuse_loading(module, "Its weights are quantized, so load before optimizing.")
