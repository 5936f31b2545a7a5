"""Arguments, right answers and spaces for five of Kernel Tuner's example kernels, whose files are not kept here."""

from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np

Config = dict[str, int]


@dataclass(frozen=True)
class Example:
    """`rules` are Python expressions of a config. A block covers `block_size` times `tiles` of `extents`."""

    file: str
    kernel: str
    arguments: list[Any]
    expected: dict[int, Any]
    atol: float
    extents: tuple[int, ...]
    space: dict[str, list[int]]
    rules: list[str] = field(default_factory=list)
    tiles: tuple[str, ...] = ()
    constants: dict[str, Any] = field(default_factory=dict)

    def divisors(self, axis: int) -> list[str]:
        return [f"block_size_{'xy'[axis]}", *self.tiles[axis : axis + 1]]

    def allows(self, config: Config) -> bool:
        return all(eval(rule, {}, config) for rule in self.rules)

    def block(self, config: Config) -> tuple[int, int]:
        return config["block_size_x"], config.get("block_size_y", 1)

    def grid(self, config: Config) -> list[int]:
        covered = (prod(config[name] for name in self.divisors(axis)) for axis in range(len(self.extents)))
        return [-(-extent // step) for extent, step in zip(self.extents, covered, strict=True)]


def _normal(*shape: int) -> Any:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def stencil() -> Example:
    old = _normal(2048, 4096)
    new = np.zeros_like(old)
    new[1:-1, 1:-1] = (old[1:-1, 1:-1] + old[1:-1, :-2] + old[1:-1, 2:] + old[2:, 1:-1] + old[:-2, 1:-1]) / 5
    space = {"block_size_x": [16, *range(32, 257, 32), 512], "block_size_y": [1, 2, 4, 8, 16, 32]}
    rules = ["block_size_x * block_size_y <= 1024"]
    return Example(
        "stencil.cu", "stencil_kernel", [np.zeros_like(old), old], {0: new}, 1e-5, (4096, 2048), space, rules
    )


def matmul() -> Example:
    a, b = _normal(2, 4096, 4096)
    space = {"block_size_x": [16, 32, 64], "block_size_y": [2, 4, 8, 16]}
    space |= {"tile_size_x": [1, 2, 4, 8], "tile_size_y": [2, 4, 8]}
    rules = ["block_size_x == block_size_y * tile_size_y", "block_size_x * block_size_x * (1 + tile_size_x) < 12288"]
    arguments, tiles = [np.zeros_like(a), a, b], ("tile_size_x", "tile_size_y")
    return Example("matmul.cu", "matmul_kernel", arguments, {0: a @ b}, 5e-3, (4096, 4096), space, rules, tiles)


def convolution() -> Example:
    image, weights = _normal(4096 + 16, 4096 + 16), _normal(17, 17)
    padded = (4320, 4320)  # a size with only small factors
    spectrum = np.fft.rfft2(image.astype(float), padded) * np.fft.rfft2(weights.astype(float), padded).conj()
    right = np.fft.irfft2(spectrum, padded)[:4096, :4096].astype(np.float32)
    space = {"block_size_x": [16, 32, 64], "block_size_y": [4, 8], "tile_size_x": [1, 2], "tile_size_y": [1, 2, 4]}
    arguments, tiles = [np.zeros_like(right), image, weights], ("tile_size_x", "tile_size_y")
    # A larger block may lack registers. Kernel Tuner takes that launch's failure for a wrong result, and stops.
    rules = ["tile_size_x * tile_size_y <= 4", "block_size_x * block_size_y <= 256"]
    constants = {"d_filter": weights}
    file, kernel = "convolution.cu", "convolution_kernel"
    return Example(file, kernel, arguments, {0: right}, 5e-4, (4096, 4096), space, rules, tiles, constants)


def point_in_polygon() -> Example:
    """The polygon is nearly a circle. No point lies near it or level with a vertex, where the methods differ."""
    angles = (np.arange(600) + 0.3) * 2 * np.pi / 600
    vertices = np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(np.float32)
    points = _normal(2**22, 2)
    radii = np.hypot(*points.T)
    kept = (abs(radii - 1) > 0.01) & ~np.isin(points[:, 1], vertices[:, 1])
    points, inside = points[kept], (radii[kept] < 1).astype(np.int32)
    arguments = [np.full_like(inside, -1), points, np.int32(len(points))]
    space = {"block_size_x": [128, 256], "tile_size": [2, 4, 8], "between_method": [0, 1, 2, 3], "use_method": [0, 1]}
    extents, constants = (len(points),), {"d_vertices": vertices}
    return Example("pnpoly.cu", "cn_pnpoly", arguments, {0: inside}, 0, extents, space, [], ("tile_size",), constants)


def zero_mean() -> Example:
    """It works in place."""
    image = _normal(3072, 4096)
    pairs = image.reshape(-1, 2, 4096)
    right = (pairs - pairs.mean(axis=0, dtype=float)).reshape(image.shape).astype(np.float32)
    space = {"block_size_x": [4, 8, 16, 32, 64, 128], "block_size_y": [1, 2, 4, 8, 16, 32, 64, 128]}
    rules = ["block_size_x * block_size_y >= 32", "block_size_x * block_size_y <= 1024"]
    arguments = [np.int32(3072), np.int32(4096), image]
    return Example("zeromeanfilter.cu", "computeMeanVertically", arguments, {2: right}, 1e-5, (4096,), space, rules)


EXAMPLES = [stencil, matmul, convolution, point_in_polygon, zero_mean]
