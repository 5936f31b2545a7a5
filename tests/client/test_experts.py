"""A layer of experts from its request to its calls."""

import numpy as np

from hiptune import Client
from tests import oracle
from tests.client.test_kernel import numbers

# With small integers and this gate, the results are exact.
LAYER = {"op": "moe", "shape": "8x12x4x5x2", "m_min": 3, "activation": "relu", "constant_weights": True}


def test_one_result_serves_every_count_and_guides_a_neighbour(server):
    with Client(server.url) as client:
        problem = client.tune(LAYER, budget={"trials": 1}).problem
        weights = {"up": numbers(5, 8, 12), "down": numbers(5, 12, 4)}
        layer = client.kernel(LAYER).bind(**weights)
        assert client.best(LAYER | {"m_min": None}, fallback="nearest").match == "nearest"
    for m in range(3, 9):
        indices = np.random.default_rng(m).integers(-1, 6, (m, 2), np.int32)
        tokens = {"x": numbers(m, 12), "indices": indices, "routing": numbers(m, 2)}
        np.testing.assert_array_equal(layer(**tokens), oracle.compute(problem.at(m), tokens | weights))
    assert layer(**{name: it[:0] for name, it in tokens.items()}).shape == (0, 12)
