"""What `optimize` chose for each layer, and what has run since."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from torch import nn

from hiptune.model.errors import invalid
from hiptune.model.problem import Problem
from hiptune.torch.tallies import Tally, tallies

ATTRIBUTE = "_hiptune_report"
_HEADINGS: tuple[str, ...] = ("layer", "problem", "PyTorch µs", "hiptune µs", "gain", "tuned", "fell back", "choice")


@dataclass(frozen=True)
class Layer:
    """One problem of one layer. The times are those of the whole fused sequence, and for a range at its most rows."""

    name: str
    problem: Problem | None
    choice: Literal["hiptune", "pytorch"]
    template: str | None = None
    hiptune_us: float | None = None
    pytorch_us: float | None = None
    reason: str | None = None  # why there is no kernel

    @property
    def gain(self) -> float | None:
        """PyTorch's time over the tuned kernel's."""
        return self.pytorch_us / self.hiptune_us if self.pytorch_us and self.hiptune_us else None


@dataclass(frozen=True)
class Calls:
    """Those of one layer. `reasons` has the number that fell back for each sentence."""

    tuned: int
    reasons: Mapping[str, int]

    @property
    def fallen_back(self) -> int:
        return sum(self.reasons.values())


@dataclass(frozen=True)
class Report:
    """Prints as a table. `untraced` gives the reason for each module whose own `forward` runs unchanged.

    `calls` has, by name, each layer that was not left to PyTorch altogether.
    """

    layers: tuple[Layer, ...]
    untraced: dict[str, str]
    calls: dict[str, Calls] = field(default_factory=dict, compare=False)

    def __str__(self) -> str:
        alike = defaultdict(list)
        for layer in self.layers:
            alike[replace(layer, name=_unnumbered(layer.name))].append(layer.name)
        rows = [_HEADINGS]
        counted: set[str] = set()  # a layer with several problems has its calls beside the first
        for layer, names in alike.items():
            calls = [self.calls[name] for name in set(names) - counted if name in self.calls]
            rows.append(_row(replace(layer, name=_together(names)), calls))
            counted.update(names)
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, "<<>>>>><", widths, strict=True))
            for row in rows
        ]
        return "\n".join([*map(str.rstrip, lines), *self._summary(), *self._reasons()])

    def _summary(self) -> list[str]:
        chosen = sum(layer.choice == "hiptune" for layer in self.layers)
        before = sum(layer.pytorch_us or 0 for layer in self.layers)
        after = sum((it.hiptune_us if it.choice == "hiptune" else it.pytorch_us) or 0 for it in self.layers)
        tuned, fallen = sum(it.tuned for it in self.calls.values()), sum(it.fallen_back for it in self.calls.values())
        return [
            f"{chosen} of {len(self.layers)} have tuned kernels. Those timed take {after:.1f} µs, from {before:.1f}.",
            f"So far, {tuned} of their {tuned + fallen} calls ran them.",
        ]

    def _reasons(self) -> list[str]:
        fallen: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        for name, calls in self.calls.items():
            for reason, count in calls.reasons.items():
                fallen[_unnumbered(name), reason][name] = count
        untraced = defaultdict(list)
        for name, reason in self.untraced.items():
            untraced[_unnumbered(name), reason].append(name)
        return [
            *(f"Fell back {it.total()}×: {_together(list(it))}: {reason}" for (_, reason), it in fallen.items()),
            *(f"Not traced: {_together(names)}: {reason}" for (_, reason), names in untraced.items()),
            *(["That does not keep their inner layers from being tuned."] if untraced else []),
        ]


@dataclass(frozen=True)
class Kept:
    """What an optimized model holds. `sites` has the key of each counted layer's tally."""

    report: Report
    sites: dict[str, str]


def report(model: nn.Module) -> Report:
    """The report of a model that `optimize` returned, with its calls so far."""
    calls = {name: Calls(it.tuned, dict(it.reasons)) for name, it in tallies_of(model).items()}
    return replace(getattr(model, ATTRIBUTE).report, calls=calls)  # type: ignore[no-any-return]


def tallies_of(model: nn.Module) -> dict[str, Tally]:
    kept = getattr(model, ATTRIBUTE, None)
    if not isinstance(kept, Kept):
        raise invalid("model", "only a model that `optimize` returned has a report")
    return {name: tallies[site] for name, site in kept.sites.items()}


def _unnumbered(name: str) -> str:
    return re.sub(r"(?<![^.])\d+(?![^.])", "*", name)


def _together(names: Sequence[str]) -> str:
    return f"{_unnumbered(names[0])} ×{len(names)}" if len(set(names)) > 1 else names[0] or "the model"


def _row(layer: Layer, calls: Sequence[Calls]) -> tuple[str, ...]:
    times = (f"{us:.1f}" if us else "-" for us in (layer.pytorch_us, layer.hiptune_us))
    choice = layer.template if layer.choice == "hiptune" else f"PyTorch, not {layer.template}"
    problem = brief(layer.problem) if layer.problem else "-"
    gain = f"{layer.gain:.2f}×" if layer.gain else "-"
    counts = (str(sum(getattr(it, kind) for it in calls)) if calls else "-" for kind in ("tuned", "fallen_back"))
    return (layer.name, problem, *times, gain, *counts, f"PyTorch: {layer.reason}" if layer.reason else str(choice))


def brief(problem: Problem) -> str:
    fields = problem.model_dump()
    shapes = ",".join("x".join(map(str, it.shape)) for it in problem.inputs[:2])
    words = [problem.op, problem.dtype, *filter(None, [fields.get("b_dtype")]), shapes]
    words += [f"from {fields['m_min']}"] if fields.get("m_min") else []
    words += [f"/{max(fields['stride'])}"] if max(fields.get("stride", [1])) > 1 else []
    words += [fields["direction"]] if fields.get("direction", "forward") != "forward" else []
    words += [operand.name for operand in problem.inputs if operand.name in ("bias", "addend")]
    return " ".join([*words, *["gated"] * fields.get("gated", False), fields.get("activation", "none")]).removesuffix(
        " none"
    )
