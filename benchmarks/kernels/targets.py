"""The targets, of which the kernels' are for an H100 or, in the sweep, an H200.

A speed-up is the vendor's time over ours.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import geometric_mean, median

from benchmarks.kernels.drawn import GEMM, KINDS
from benchmarks.kernels.rows import TF32, Row, suite
from hiptune.model.conv import Conv


@dataclass(frozen=True)
class Measurement:
    name: str
    kind: str
    ours_us: float
    vendor_us: float
    floor_us: float | None
    error: float
    accurate: bool
    tuning_seconds: float
    trials: int
    template: str
    config: dict[str, int]

    @property
    def speedup(self) -> float:
        return self.vendor_us / self.ours_us

    @property
    def floor_share(self) -> float:
        """0 where the floor is unknown."""
        return (self.floor_us or 0) / self.ours_us


@dataclass(frozen=True)
class Target:
    """`figure`, over the rows of these names or classes, must be at least `goal`."""

    label: str
    rows: Sequence[str]
    figure: Callable[[Sequence[Measurement]], float]
    goal: float


def mean(rows: Sequence[Measurement]) -> float:
    return geometric_mean(row.speedup for row in rows)


def worst(rows: Sequence[Measurement]) -> float:
    return min(row.speedup for row in rows)


def _floor_share(rows: Sequence[Measurement]) -> float:
    return rows[0].floor_share


def _tuning_share(rows: Sequence[Measurement]) -> float:
    return 8 / median(row.tuning_seconds for row in rows)


# Of `search/quality.py` and `search/throughput.py`.
CONVERGENCE = STEADINESS = 1 / 1.03
CONFIGS_PER_SECOND = 15.0
NEAREST = 0.90
THROUGHPUT_GAIN = 8.0
# Of `service/memory.py`.
FLAT_MEMORY = 1 / 1.10

_GROUPED = ("mobilenet-dw-fp32", "volume-g4-fp32", "convnext-dw7-fp16")
_BACKWARD = ("resnet-3x3-s2-dgrad", "resnet-stem-wgrad")
_HALF = [row.name for row in suite(["gemm-half"]) if row.name != "gpt2-head-odd-n"]
_CLASSES = ("gemm-fp32", "gemm-half", "gemm-decode", "conv-fp32", "conv-half", "conv-grouped", "conv-backward")


def _mean_and_worst(label: str, rows: Sequence[str], goal: float, least: float) -> list[Target]:
    return [Target(f"{label}, mean", rows, mean, goal), Target(f"{label}, worst", rows, worst, least)]


def _for_class(kind: str, goal: float, least: float) -> list[Target]:
    return _mean_and_worst(kind, [kind], goal, least)


TARGETS = (
    Target("gemm-fp32, mean", ["gemm-fp32"], mean, 1.10),
    Target("square-4096-fp32", ["square-4096-fp32"], mean, 0.92),
    *_for_class("gemm-half", 1.2, 0.92),
    Target("gemm-half without gpt2-head-odd-n, mean", _HALF, mean, 0.98),
    *_for_class("gemm-decode", 1.05, 0.97),
    *_for_class("conv-fp32", 1.7, 0.9),
    Target("pointwise-64, floor ÷ ours", ["pointwise-64"], _floor_share, 1 / 1.35),
    *_for_class("conv-half", 1.25, 0.85),
    *_for_class(TF32, 1.25, 0.8),
    *_for_class("conv-grouped", 2.0, 1.2),
    *_mean_and_worst("conv-grouped without resnext-g32-fp16", _GROUPED, 2.0, 1.2),
    *_for_class("conv-backward", 1.1, 0.8),
    *_mean_and_worst("conv-backward in fp32", _BACKWARD, 1.2, 1.0),
    Target("im2col", ["im2col"], mean, 2.3),
    *_for_class("transform", 4.0, 2.5),
    Target("the 42 problems, mean", [*_CLASSES, "im2col", "transform"], mean, 1.45),
    Target("8 s ÷ the median tuning time", [*_CLASSES, "im2col", "transform"], _tuning_share, 1.0),
)


def sweep_targets(rows: Sequence[Row]) -> list[Target]:
    """`rows` are the cliffs and the problems of one seed."""
    gradients = ["convnext-dw7-wgrad", "depthwise-s2-dgrad", "depthwise-wgrad-fp32", "resnext-g32-wgrad"]
    convolutions = [row for row in rows if row.kind in KINDS]
    excepted = [row.name for row in rows if _is_excepted(row)]
    return [
        *_mean_and_worst("depthwise and narrow-group cliffs", gradients, 2.5, 1.2),
        Target("vgg-3x3-wgrad", ["vgg-3x3-wgrad"], mean, 1.0),
        Target("dense fp32 filters from 7×7, worst", excepted, worst, 0.75),
        Target("the 60 convolutions, mean", list(KINDS), mean, 2.3),
        Target("the other convolutions, worst", [it.name for it in convolutions if not _is_excepted(it)], worst, 0.95),
        Target(
            "weight gradients, mean", [it.name for it in convolutions if it.direction == "backward_weight"], mean, 2
        ),
        *_mean_and_worst("the 20 GEMMs", [GEMM], 1.2, 0.95),
    ]


def _is_excepted(row: Row) -> bool:
    """The vendor can use Fourier transforms on these."""
    it = row.problem
    dense = isinstance(it, Conv) and row.kind in ("large", "cliff") and it.groups == 1
    return dense and it.dtype == "fp32" and min(it.filter) >= 7


def judged(
    measurements: Sequence[Measurement], targets: Sequence[Target] = TARGETS, rows: Sequence[Row] = ()
) -> Iterator[tuple[Target, float]]:
    """The targets for which every row was measured, with their figures. The rows are the suite's by default."""
    by_name, rows = {measurement.name: measurement for measurement in measurements}, rows or suite()
    for target in targets:
        names = [row.name for row in rows if row.name in target.rows or row.kind in target.rows]
        if all(name in by_name for name in names):
            yield target, target.figure([by_name[name] for name in names])


def verdict(label: str, figure: float, goal: float) -> bool:
    """Prints whether a target is met."""
    print(f"{'met' if figure >= goal else 'MISSED':<8}{label}: {figure:.3f}, target {goal:.3g}", flush=True)
    return figure >= goal
