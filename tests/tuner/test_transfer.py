"""A neighbour's trials steer the choice for a shape that was never tuned."""

from types import SimpleNamespace

from hiptune.devices.targets import describe
from hiptune.kernels import registry
from hiptune.model.ops import parse_problem
from hiptune.tuner.limits import violation
from hiptune.tuner.transfer import guesses

H100 = describe("sm_90")


def linear(tokens):
    return parse_problem({"op": "gemm", "shape": f"{tokens}x5120x3072", "dtype": "bf16", "trans_b": True})


def neighbour(problem, name, slowdown):
    """Its times are the estimates, times `slowdown(config)`."""
    (space,) = registry.spaces(problem, H100, [name]).values()
    trials = [
        SimpleNamespace(template=name, config=config, span=None, time_us=space.estimate_us[index] * slowdown(config))
        for index, config in enumerate(map(space.config, range(80)))
    ]
    return SimpleNamespace(result=SimpleNamespace(problem=problem, spans=(), timing=None), trials=trials)


def test_what_was_slow_for_the_neighbour_is_avoided():
    for parameter, value in (("cluster_m", 1), ("cluster_m", 2), ("tile_m", 128), ("tile_m", 256)):
        tuned = neighbour(linear(2000), "hopper_wgmma", lambda c, p=parameter, v=value: 1 if c[p] == v else 1.4)
        ((name, config),) = guesses(linear(2777), H100, tuned, 1)
        assert config[parameter] == value
        assert violation(registry.templates()[name].program(linear(2777), H100, config).plan, H100) is None


def test_a_neighbour_whose_template_does_not_serve_the_shape_gives_nothing():
    tuned = neighbour(linear(8), "skinny_gemm", lambda config: 1)
    assert guesses(linear(40), H100, tuned, 1)[0][0] == "skinny_gemm"
    assert not guesses(linear(65), H100, tuned, 1)
