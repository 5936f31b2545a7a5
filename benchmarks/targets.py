"""The speed targets on an H100. A speed-up is the vendor's time over ours."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from benchmarks.rows import suite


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
    return (rows[0].floor_us or 0) / rows[0].ours_us


_GROUPED = ("mobilenet-dw-fp32", "volume-g4-fp32", "convnext-dw7-fp16")
_BACKWARD = ("resnet-3x3-s2-dgrad", "resnet-stem-wgrad")
TARGETS = (
    Target("gemm-fp32, mean", ["gemm-fp32"], mean, 1.10),
    Target("square-4096-fp32", ["square-4096-fp32"], mean, 0.92),
    Target("conv-fp32, mean", ["conv-fp32"], mean, 1.7),
    Target("conv-fp32, worst", ["conv-fp32"], worst, 0.9),
    Target("pointwise-64, floor ÷ ours", ["pointwise-64"], _floor_share, 1 / 1.35),
    Target("transform, mean", ["transform"], mean, 4.0),
    Target("transform, worst", ["transform"], worst, 2.5),
    Target("im2col", ["im2col"], mean, 2.3),
    Target("depthwise and grouped fp32, mean", _GROUPED, mean, 2.0),
    Target("depthwise and grouped fp32, worst", _GROUPED, worst, 1.2),
    Target("backward fp32, mean", _BACKWARD, mean, 1.2),
    Target("backward fp32, worst", _BACKWARD, worst, 1.0),
    Target(
        "resnet-3x3-fp32, configs/s", ["resnet-3x3-fp32"], lambda r: r[0].trials / r[0].tuning_seconds, 15
    ),
)


def judged(measurements: Sequence[Measurement]) -> Iterator[tuple[Target, float]]:
    """The targets for which every row was measured, with their figures."""
    by_name = {measurement.name: measurement for measurement in measurements}
    for target in TARGETS:
        names = [row.name for row in suite(target.rows)]
        if all(name in by_name for name in names):
            yield target, target.figure([by_name[name] for name in names])
