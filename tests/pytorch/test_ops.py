"""The custom ops under autograd, autocast and the compiler, and where they give way to PyTorch."""

import copy
import shutil
import warnings

import pytest

from tests.pytorch.models import Block, F, Fn, assert_same, assert_same_gradients, images, network, nn, no_tf32, torch

hiptune_torch = pytest.importorskip("hiptune.torch")
from hiptune.torch import choosing, lowering, operation, routing  # noqa: E402


@pytest.fixture
def quiet():
    warnings.simplefilter("ignore", hiptune_torch.FallbackWarning)


def test_training_steps_match(optimize, launches):
    model, x = network(), images(4, 8, 4, 4)
    state = torch.get_rng_state()
    ours = optimize(model, x)
    assert torch.equal(state, torch.get_rng_state())
    for each in (model, ours):
        optimizer = torch.optim.SGD(each.parameters(), lr=0.1, foreach=False)
        for _ in range(2):
            optimizer.zero_grad()
            each(x).square().mean().backward()
            optimizer.step()
    torch.testing.assert_close(ours.state_dict(), model.state_dict())
    assert [it.direction for it in launches if it.op == "conv"] == ["forward", "backward_weight"]
    assert launches.total() == 2 * 5
    assert_same(ours.eval(), model.eval(), x)


@pytest.mark.usefixtures("quiet")
@pytest.mark.parametrize("activation", [F.relu, F.relu6, F.silu, F.gelu])
def test_a_model_fused_for_inference_still_has_first_and_second_derivatives(activation, optimize):
    model = Fn(lambda m, x, z: activation(m.conv(x) + z), conv=nn.Conv2d(2, 2, 2, stride=2)).double().eval()
    x, z = (4 * images(*shape, dtype=torch.double) for shape in [(1, 2, 5, 4), (1, 2, 2, 2)])
    ours = optimize(model, x, z)
    assert_same_gradients(ours, model, x, z)
    assert_same_gradients(ours, model, x, z.expand(3, 2, 2, 2))  # which broadcasts the product
    assert_same_gradients(ours, model, x[0], z[0])  # with no batch axis
    assert torch.autograd.gradgradcheck(ours, (x.requires_grad_(), z.requires_grad_()), fast_mode=True)


@pytest.mark.parametrize(
    "change",
    [
        lambda model, x: (model, torch.cat([x, x])),
        lambda model, x: (model, x.contiguous()),
        lambda model, x: (model, torch.randn(x.numel() + 1).as_strided(x.shape, x.stride(), 1)),
        lambda model, x: (model.double(), x.double()),
    ],
    ids=["shape", "strides", "alignment", "dtype"],
)
def test_an_unseen_call_falls_back_with_one_warning(change, optimize, launches):
    model, x = nn.Sequential(Block(), Block()).eval(), images(2, 8, 4, 4)
    ours, y = change(optimize(model, x), x)
    with pytest.warns(hiptune_torch.FallbackWarning) as caught:
        outputs = [ours(y), ours(y)]
    assert len(caught) == 1
    assert launches.total() <= 2  # the second block may get a tensor that it knows
    torch.testing.assert_close(outputs[1], model.to(y.dtype)(y), atol=1e-4, rtol=1e-4)


def test_another_device_and_an_empty_batch_need_no_kernel(optimize):
    ours = optimize(network().eval(), images(2, 8, 4, 4))
    with pytest.warns(hiptune_torch.FallbackWarning):
        assert ours(images(0, 8, 4, 4)).shape == (0, 16)
    with pytest.raises(RuntimeError, match="channels"):
        ours(images(2, 7, 4, 4))
    assert ours.to("meta")(images(2, 8, 4, 4, device="meta")).shape == (2, 16)


def test_the_faster_side_runs(optimize, launches, monkeypatch):
    times = iter([[1.0, 3.0], [2.0, 1.0]])
    monkeypatch.setattr(choosing, "compared_us", lambda *_: next(times))
    model, x = network().eval(), images(2, 8, 4, 4)
    for _ in range(2):  # the second time, from stored timings
        ours = optimize(model, x, keep_slower=False)
        assert_same(ours, model, x)
        report = hiptune_torch.report(ours)
        assert {(layer.choice, layer.gain) for layer in report.layers} == {("hiptune", 3), ("pytorch", 0.5)}
        assert list(launches) == [layer.problem for layer in report.layers if layer.choice == "hiptune"]
    assert all(words in str(report) for words in ("0.conv", "3.00×", "PyTorch, not oracle", "2.0 µs, from 4.0"))


def test_tf32_follows_the_switches_at_each_call(optimize, launches, monkeypatch):
    for module in ("routing", "choosing"):  # as on a GPU
        monkeypatch.setattr(f"hiptune.torch.{module}.uses_tf32", lambda it, *_: lowering.allows_tf32(it))
    ours = optimize(network().eval(), x := images(2, 8, 4, 4))
    ours(x)
    assert [(it.op, it.dtype) for it in launches] == [("conv", "tf32"), ("gemm", "fp32")]
    launches.clear()
    with no_tf32(), pytest.warns(hiptune_torch.FallbackWarning):
        ours(x)
    assert [it.op for it in launches] == ["gemm"]
    launches.clear()
    with torch.backends.flags(fp32_precision="tf32"):
        ours(x)
    assert [it.op for it in launches] == ["conv"]


@pytest.mark.parametrize("in_place", [False, True])
def test_autocast_gives_pytorchs_dtypes(in_place, optimize, launches):
    def residuals(m, x):
        y = m.first(x)
        return m.second(y).add(y), m.third(x).add_(x) if in_place else m.third(x) + x

    model, x = (
        Fn(residuals, first=nn.Linear(8, 8), second=nn.Linear(8, 8), third=nn.Linear(8, 8, False)),
        torch.randn(4, 8),
    )
    with torch.autocast("cpu", torch.bfloat16):
        assert_same(optimize(model, x), model, x, atol=0.03, rtol=0.03)
        assert {(it.dtype, it.beta) for it in launches} == {("bf16", 0), ("bf16", 1)}
        summed = [Fn(lambda m, x: sum(m.inner(x)), inner=each) for each in (optimize(model, x), model)]
        assert_same_gradients(*summed, x, atol=0.1, rtol=0.05)
    fused_in_fp32 = optimize(model, x)
    with torch.autocast("cpu", torch.bfloat16):
        assert_same(fused_in_fp32, model, x, atol=0.03, rtol=0.03)


@pytest.mark.usefixtures("quiet")
def test_the_ops_are_registered_as_pytorch_requires(optimize):
    optimize(Block().eval(), x := images(2, 8, 4, 4))
    window = {"filter": (3, 3), "stride": (1, 1), "pad": (1, 1), "dilation": (1, 1), "channels_last": True}
    text = operation.Operation("forward", "relu", True, **window).text
    tensors = [x, images(8, 8, 3, 3), torch.randn(8), x.clone()]
    torch.library.opcheck(torch.ops.hiptune.product, (*tensors, text), test_utils=["test_schema", "test_faketensor"])
    torch.library.opcheck(torch.ops.hiptune.differentiable_product, (*(it.requires_grad_() for it in tensors), text))


def test_a_compiled_model_trains_on_the_kernels_and_takes_another_batch_size(optimize, launches):
    model, x = network(), images(4, 8, 4, 4)
    compiled = torch.compile(optimize(model, x.requires_grad_()), fullgraph=True, backend="aot_eager")
    assert_same_gradients(compiled, copy.deepcopy(model), x)
    assert launches.total() == 6
    with pytest.warns(hiptune_torch.FallbackWarning):
        assert_same_gradients(compiled, model, images(3, 8, 4, 4))


@pytest.mark.skipif(not shutil.which("g++"), reason="needs the C++ compiler that Inductor uses")
@pytest.mark.filterwarnings("ignore:`torch.jit.script_method` is deprecated")
def test_inductor_hands_over_the_strides_that_were_tuned(optimize, launches):
    # The first layer stays PyTorch's, since its image has no batch axis, and Inductor may lay it out as it likes.
    model = Fn(lambda m, x: m.block(m.first(x[0])[None].sin()), first=nn.Conv2d(8, 8, 3), block=Block()).eval()
    x = torch.randn(1, 8, 6, 6)
    assert_same(torch.compile(optimize(model, x), fullgraph=True), model, x)
    assert [(it.layout, it.beta) for it in launches] == [("nchw", 1)]


def test_routes_do_not_pile_up(optimize, monkeypatch):
    monkeypatch.setattr(routing, "_MOST_ROUTES", 2)
    ours = optimize(nn.Linear(4, 4).eval(), torch.randn(1, 4))
    with pytest.warns(hiptune_torch.FallbackWarning):
        assert [len(ours(torch.randn(rows, 4))) for rows in range(1, 6)] == [1, 2, 3, 4, 5]
    assert len(routing._routes) <= 2
