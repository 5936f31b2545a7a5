"""Tunes rms_norm.hip on this machine's GPU, or else on its CPU. Run `python examples/rms_norm/tune.py`."""

from pathlib import Path

import numpy as np

import hiptune

EPS = 1e-6


def tune(rows=512, width=4096, **options):
    random = np.random.default_rng(0)
    x, weight = random.standard_normal((rows, width), np.float32), random.standard_normal(width, np.float32)
    mean_square = np.square(x, dtype=np.float64).mean(axis=1, keepdims=True)
    return hiptune.tune_source(
        Path(__file__).with_name("rms_norm.hip"),
        kernel="rms_norm<THREADS, VECTOR>",
        arguments=[np.zeros_like(x), x, weight, np.int32(width), np.float32(EPS)],
        space={"THREADS": [64, 128, 256, 512, 1024], "VECTOR": [1, 2, 4]},
        where=lambda c: width % c["VECTOR"] == 0,
        block=lambda c: c["THREADS"],
        grid=rows,
        expected={0: x / np.sqrt(mean_square + EPS) * weight},
        rtol=1e-5,
        atol=1e-6,
        **options,
    )


if __name__ == "__main__":
    result = tune()
    print(f"{result.config}: {result.timing.median_us:.1f} µs on {result.device.name}")
