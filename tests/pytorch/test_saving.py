"""What an optimized model saves gives the same outputs wherever it is loaded."""

import io

import pytest

from hiptune import HiptuneError
from tests.pytorch.models import Block, F, Fn, assert_same, images, nn, norm, torch

hiptune_torch = pytest.importorskip("hiptune.torch")
from hiptune.torch import routing  # noqa: E402


def _norm_first():
    return Fn(lambda m, x: m.norm(m.inner(x)), norm=norm(nn.BatchNorm2d(4)), inner=nn.Sequential(nn.Conv2d(8, 4, 1)))


def _with_two_names():
    block = Block()
    return Fn(lambda m, x: m.block(x), block=block, again=block.conv)


def _without_affine():
    layers = nn.Sequential(nn.ConvTranspose2d(8, 4, 2, groups=2, bias=False), nn.BatchNorm2d(4, 0.1, affine=False))
    layers(torch.randn(2, 8, 3, 3) + 5)
    return layers


@pytest.mark.parametrize("build", [Block, _norm_first, _with_two_names, _without_affine])
def test_a_folded_model_and_its_original_class_load_each_others_state(build, optimize):
    (model, blank, other), x = (build().eval() for _ in range(3)), images(2, 8, 4, 4)
    ours = optimize(model, x)
    assert not any(isinstance(it, nn.BatchNorm2d) for it in ours.modules())
    blank.load_state_dict(ours.state_dict())
    assert_same(blank, model, x)
    ours.load_state_dict(other.state_dict())
    assert_same(ours, other, x)


def test_a_state_of_the_first_release_loads(optimize):
    """It has the folded weight and bias, and nothing of the norm."""
    state, x = {"conv.weight": torch.randn(8, 8, 3, 3), "conv.bias": torch.randn(8)}, images(2, 8, 4, 4)
    ours = optimize(Block().eval(), x)
    ours.load_state_dict(state)
    assert_same(ours, lambda x: F.relu(F.conv2d(x, *state.values(), padding=1) + x), x)


@pytest.mark.parametrize("kept", ["conv.", "norm."])
def test_half_of_a_folded_pair_is_refused(kept, optimize):
    model = Block().eval()
    half = {key: value for key, value in model.state_dict().items() if key.startswith(kept)}
    with pytest.raises(HiptuneError, match="only together with its folded norm"):
        optimize(model, images(2, 8, 4, 4)).load_state_dict(half, strict=False)


def test_an_exported_program_warns_that_it_holds_no_kernels(optimize, launches, monkeypatch):
    layers = {name: nn.Linear(8, 8) for name in "abc"}
    model, x = Fn(lambda m, x: m.c(F.silu(m.a(x)) * m.b(x)) + x, **layers).eval(), torch.randn(3, 8)
    ours, file = optimize(model, x), io.BytesIO()
    with pytest.warns(hiptune_torch.FallbackWarning, match="in another process"), torch.no_grad():
        program = torch.export.export(ours, (x,))
    assert_same(program.module(), model, x)
    assert launches.total() == 2
    torch.export.save(program, file)
    monkeypatch.setattr(routing, "_choices", {})  # as in a new process
    routing.install({})
    with pytest.warns(hiptune_torch.FallbackWarning, match="not optimized in this process"):
        assert_same(torch.export.load(file).module(), model, x)
