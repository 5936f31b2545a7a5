"""Measures what `weights=` costs a language model in accuracy. Run `python -m benchmarks.models.rounding`.

PyTorch multiplies the rounded weights, so this needs neither a GPU nor a service.
"""

import copy
from collections import Counter
from pathlib import Path
from typing import Annotated, get_args

import torch
import typer
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer

from hiptune.torch.quantized import QuantizedLinear
from hiptune.torch.quantizing import round_layers
from hiptune.torch.rounding import Format

_WINDOW = 512  # tokens that the model reads at a time


def main(
    model: Annotated[str, typer.Option(help="On the Hub, or a folder.")] = "HuggingFaceTB/SmolLM2-135M-Instruct",
    text: Annotated[Path, typer.Option(help="What it predicts.")] = Path("/usr/share/common-licenses/CC0-1.0"),
) -> None:
    """Prints each format's perplexity, and how far its predictions are from those of the bf16 weights."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    original = AutoModelForCausalLM.from_pretrained(model, dtype=torch.bfloat16).to(device)
    tokens = AutoTokenizer.from_pretrained(model)(" ".join(text.read_text().split()), return_tensors="pt").input_ids
    windows = [window for window in tokens[0].to(device).split(_WINDOW) if len(window) > 1]
    following = torch.cat([window[1:] for window in windows])
    print(f"{model} predicts {len(following)} tokens of {text.name}.")
    print("| `weights` | Bits a weight | Perplexity | KL divergence | Same first choice |\n|---|---|---|---|---|")
    expected = None
    for form in (None, *get_args(Format)):
        rounded = copy.deepcopy(original)
        if form:
            round_layers(rounded, form, Counter())
        bits, found = _bits(rounded), _log_probabilities(rounded, windows)
        expected = found if expected is None else expected
        perplexity = nn.functional.nll_loss(found, following).exp()
        divergence = nn.functional.kl_div(found, expected, reduction="batchmean", log_target=True)
        same = (found.argmax(1) == expected.argmax(1)).float().mean()
        print(f"| `{form}` | {bits:.2f} | {perplexity:.2f} | {divergence:.4f} | {same:.1%} |", flush=True)


def _bits(model: nn.Module) -> float:
    """Of the rounded layers, with their scales and zero points."""
    layers = [layer for layer in model.modules() if isinstance(layer, QuantizedLinear)]
    stored = sum(tensor.nbytes for layer in layers for tensor in layer.buffers())
    return 8 * stored / sum(layer.in_features * layer.out_features for layer in layers) if layers else 16


@torch.no_grad()
def _log_probabilities(model: nn.Module, windows: list[Tensor]) -> Tensor:
    """In fp32, so that only the weights differ between the formats."""
    model.float()
    return torch.cat([model(window[None]).logits[0, :-1].log_softmax(1) for window in windows])


if __name__ == "__main__":
    typer.run(main)
