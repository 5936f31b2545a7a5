"""Linear layers that become one product, and the steps that go into its epilogue, with no tracing."""

import copy
import warnings
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from hiptune import HiptuneError
from tests.pytorch.models import F, Fn, assert_same, assert_same_gradients, nn, torch

hiptune_torch = pytest.importorskip("hiptune.torch")
randn = torch.randn


def untraceable(function):
    """With layers of 8 outputs, and one of 4."""
    layers = {name: nn.Linear(8, 8) for name in "abc"} | {"d": nn.Linear(8, 4), "bare": nn.Linear(8, 8, False)}
    return Fn(lambda m, x, *more: function(m, x, *more) if len(x) else x, drop=nn.Dropout(), **layers).eval()


def described(launches):
    """Such as "8 sum relu", for each kernel that ran."""
    words = ([str(it.n), "sum" * bool(it.beta), it.activation, "gated" * it.gated] for it in launches.elements())
    return [" ".join(word for word in each if word not in ("", "none")) for each in words]


def _in_statements(m, x):
    y = alias = m.a(x)
    y += x
    F.relu(y, inplace=True)
    return alias * 2


def _into_the_residual(m, x):
    z = x * 2
    view = z[0]
    z += m.a(x)
    return view


def _remembered(m, x):
    m.last = m.a(x)
    return m.last + x


def _overwritten_between(m, x):
    y = m.a(x)
    return y * m.b(x.mul_(2))


def _in_another_mode(m, x):
    with torch.autocast("cpu", enabled=True):
        y = m.a(x)
    return y.relu()


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda m, x: torch.cat([m.a(x), m.d(x), m.b(x)], -1), ["20"]),
        (lambda m, x: m.a(x) * m.b(x) * m.bare(x), ["16", "8"]),
        (lambda m, x: m.a(x).view(-1, 4) * m.b(x).view(-1, 4), ["16"]),  # which views of a joint result cannot do
        (lambda m, x: x + m.c(F.silu(m.a(x)) * m.b(x)), ["8 silu gated", "8 sum"]),
        (lambda m, x: m.b(x) * F.gelu(m.a(x), approximate="tanh"), ["8 gelu_tanh gated"]),
        (lambda m, x: F.silu(m.a(x)) * m.b(x.sin()), ["8 silu", "8"]),
        (lambda m, x: F.silu(m.a(x)) * (y := m.b(x)) - y, ["8 silu", "8"]),
        (lambda m, x: torch.relu(torch.add(m.drop(m.a(x)), x)), ["8 sum relu"]),
        (lambda m, x: F.hardtanh(m.a(x), 0, 6) + x, ["8 relu6"]),
        (lambda m, x: m.a(x) + m.b(x.sin()), ["8", "8 sum"]),
        (lambda m, x: m.a(x) + x[:1], ["8"]),
        (lambda m, x: (y := m.a(x)) + y, ["8"]),
        (lambda m, x: ((y := m.a(x)) + x, y), ["8"]),
        (lambda m, x: m.a(m.a(x).relu()) * m.b(x), ["8", "8", "8"]),  # whose two calls differ
        (lambda m, x: m.a(x) + x.mul_(2), ["8"]),
        (lambda m, x: y + x if isinstance(y := m.a(x), torch.Tensor) else -x, ["8"]),
        (_in_statements, ["8 sum relu"]),
        (_into_the_residual, ["8"]),
        (_remembered, ["8"]),
        (_overwritten_between, ["8", "8"]),
    ],
)
def test_only_what_nothing_else_sees_is_joined_or_fused(function, expected, optimize, launches):
    model, x = untraceable(function), 4 * randn(2, 3, 8)
    ours = optimize(model, x)
    assert_same(ours, model, x)
    assert described(launches) == expected


def test_a_step_under_other_autocast_settings_is_not_fused(optimize, launches):
    model, x = untraceable(_in_another_mode), randn(3, 8)
    assert_same(optimize(model, x), model, x, atol=0.03, rtol=0.03)
    assert described(launches) == ["8"]


def block():
    """A transformer's in outline, whose sum is in another module than the product before it."""
    inner = untraceable(lambda m, x: (m.bare(m.a(x) * m.b(x)), None))
    gated = untraceable(lambda m, x: m.c(F.silu(m.a(x)) * m.b(x)))
    return Fn(lambda m, x: m.gated(y := x + m.inner(x)[0]) + y, inner=inner, gated=gated).eval()


BLOCK = ["16", "8 sum", "8 silu gated", "8 sum"]


def test_a_compiled_block_is_one_graph_with_the_same_kernels(optimize, launches):
    model, x = block(), randn(2, 3, 8)
    assert_same(torch.compile(optimize(model, x), fullgraph=True, backend="aot_eager"), model, x)
    assert described(launches) == BLOCK


@pytest.mark.parametrize("compiled", [False, True])
def test_a_sum_is_fused_across_a_module_that_has_groups_of_its_own(compiled, optimize):
    ours, x = optimize(block(), randn(3, 8)), randn(3, 8)
    run = torch.compile(ours, fullgraph=True, backend="eager") if compiled else ours
    with torch.no_grad():
        run(x)
        with torch.profiler.profile() as profiler:
            run(x)
    names = [event.name for event in profiler.events()]
    assert (names.count("hiptune::product"), names.count("aten::add")) == (2, 0)


def test_gradients_and_autocast_reach_joined_layers(optimize, launches):
    model, x = block(), randn(3, 8)
    for each in (model.inner, model.gated):
        del each.d
    del model.inner.c, model.gated.bare
    ours = optimize(model, x)
    ours(x)
    assert described(launches) == BLOCK
    warnings.simplefilter("ignore", hiptune_torch.FallbackWarning)
    assert_same_gradients(ours, model, x)
    with torch.autocast("cpu", torch.bfloat16):
        assert_same(ours, model, x, atol=0.03, rtol=0.03)
        ours = optimize(model, x)
        assert_same(ours, model, x, atol=0.03, rtol=0.03)
    assert [it.dtype for it in launches.elements()] == ["bf16"] * 4


def test_hooks_and_callers_of_inner_modules_get_tensors(optimize, launches):
    model, x, seen = block(), randn(3, 8), []
    ours = optimize(model, x)
    assert_same(ours.inner, model.inner, x)
    assert_same(ours.inner.b, model.inner.b, x)
    for each in (ours, model):
        each.inner.register_forward_hook(lambda module, inputs, output: seen.append(output[0]))
    launches.clear()
    assert_same(ours, model, x)
    assert described(launches) == BLOCK
    torch.testing.assert_close(*seen)
    with pytest.warns(hiptune_torch.FallbackWarning, match="gated.a\\+b.*activation could not be fused"):
        assert_same(ours.gated.b, model.gated.b, x)


@pytest.mark.parametrize(
    "other",
    [
        lambda y, x: (y + x, y),
        lambda y, x: 1 - y[0] / y.abs().max(),
        lambda y, x: torch.stack([y, x]),
        lambda y, x: y + x.double(),
        lambda y, x: F.dropout(y, 1.0) + x,
    ],
)
def test_a_path_that_the_example_did_not_take_is_right(other, optimize):
    model, x = untraceable(lambda m, x, usual: m.a(x) + x if usual else other(m.a(x), x)), randn(3, 8)
    ours = optimize(model, x, torch.tensor(True))
    assert_same(ours, model, x, torch.tensor(False))


def test_an_input_that_is_overwritten_too_early_is_refused(optimize):
    model = untraceable(lambda m, x, usual: m.a(x) + (x if usual else x.mul_(2)))
    ours = optimize(model, randn(3, 8), torch.tensor(True))
    with pytest.raises(HiptuneError, match="overwrote a linear layer's input"):
        ours(randn(3, 8), torch.tensor(False))


def test_threads_keep_their_own_results(optimize, launches):
    model, barrier = untraceable(lambda m, x, meet: m.a(x) * (meet() or m.b(x))), Barrier(2)
    ours, inputs = optimize(model, randn(3, 8), lambda: None), list(randn(2, 3, 8))
    with ThreadPoolExecutor(2) as pool:
        outputs = list(pool.map(lambda x: ours(x, lambda: barrier.wait(60) * 0), inputs))
    torch.testing.assert_close(outputs, [model(x, lambda: None) for x in inputs])
    assert described(launches) == ["16", "16"]


def test_joined_weights_stay_the_layers_own(optimize, launches):
    model, other, x = block(), block(), randn(3, 8)
    ours = optimize(model, x)
    twin = copy.deepcopy(ours).double().float()
    twin.load_state_dict(other.state_dict())
    assert_same(twin, other, x)
    assert_same(ours, model, x)
    assert launches.total() == 8
    ours.inner.b.weight.data = model.inner.b.weight.data = randn(8, 8)
    with pytest.warns(hiptune_torch.FallbackWarning, match="weights were replaced"):
        assert_same(ours, model, x)


def test_layers_that_share_a_weight_are_not_joined(optimize, launches):
    model, x = untraceable(lambda m, x: m.a(x) * m.b(x)), randn(3, 8)
    model.b.weight = model.a.weight
    assert_same(optimize(model, x), model, x)
    assert described(launches) == ["8", "8"]
