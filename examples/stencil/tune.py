"""Tunes blur.hip on this machine's GPU, or else on its CPU. Run `python examples/stencil/tune.py`."""

from pathlib import Path

import numpy as np

import hiptune


def tune(width=1000, height=700, **options):
    image = np.random.default_rng(0).random((height, width), np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, 1, "edge"), (3, 3))
    return hiptune.tune_source(
        Path(__file__).with_name("blur.hip"),
        kernel="blur",
        arguments=[np.zeros_like(image), image, np.int32(width), np.int32(height)],
        space={"BX": [16, 32, 64], "BY": [1, 2, 4, 8], "ROWS": [1, 2, 4]},
        where=lambda c: c["BX"] * c["BY"] <= 256,
        block=lambda c: (c["BX"], c["BY"]),
        grid=lambda c: (-(-width // c["BX"]), -(-height // (c["BY"] * c["ROWS"]))),
        expected={0: windows.mean(axis=(2, 3), dtype=np.float64)},
        rtol=1e-5,
        atol=1e-6,
        **options,
    )


if __name__ == "__main__":
    result = tune(budget={"trials": 32})
    print(f"{result.config}: {result.timing.median_us:.1f} µs on {result.device.name}")
