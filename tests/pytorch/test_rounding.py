"""`weights=`, which quantizes a plain model."""

import copy
import weakref

import pytest

from hiptune import Client, HiptuneError
from tests.pytorch.models import nn, torch
from tests.pytorch.test_experts import qwen
from tests.pytorch.test_transformers import EXAMPLE, built, counts, llama_counts, prompts

hiptune_torch = pytest.importorskip("hiptune.torch")

FORMS = ["int4", "int8", "fp8"]


def on_the_grid(weight, form):
    """Weights that rounding keeps as they are: each row has both of the type's ends, times a power of two."""
    ends = {"int4": (-5, 10), "int8": (-127, 127), "fp8": (-448, 448)}[form]
    numbers = (torch.randn(weight.shape) * ends[1] / 4).round().clamp(*ends)
    numbers = numbers.to(torch.float8_e4m3fn).float() if form == "fp8" else numbers
    numbers[..., ::16], numbers[..., 1::16] = ends
    return numbers / 2.0 ** (ends[1].bit_length() + torch.randint(3, (*weight.shape[:-1], 1)))


def roundable(model, form):
    for name, weight in model.named_parameters():
        if name.removesuffix(".weight").endswith("_proj"):
            weight.data = on_the_grid(weight, form)
    return model.half()


def assert_close(ours, model, prompt):
    with torch.no_grad():
        torch.testing.assert_close(ours(**prompt).logits, model(**prompt).logits, atol=0.03, rtol=0.01)


def forms(model):
    return {it.name: it.problem.model_dump().get("b_dtype") for it in hiptune_torch.report(model).layers}


@pytest.mark.parametrize("form", FORMS)
def test_each_weight_moves_by_at_most_half_a_step(form, optimize):
    model = nn.Linear(256, 24, bias=False).eval()
    model.weight.data = torch.randn(24, 256) * torch.logspace(-2, 1, 24)[:, None] * torch.linspace(0.2, 1, 256)
    model.weight.data[3] = 0
    weight, x = model.half().weight.detach().float(), torch.eye(256).half()
    found = optimize(model, x, weights=form)(x).T.float()
    groups, largest = weight.view(24, 2, 128), weight.abs().amax(1, keepdim=True)
    step = {
        "int4": (groups.amax(2) - groups.amin(2)).repeat_interleave(128, 1) / 15,
        "int8": largest / 127,
        "fp8": (weight.abs() / 8).maximum(largest / 448 / 512),
    }[form]
    assert ((found - weight).abs() <= step / 2 + largest / 1024).all()
    assert ((found - weight).abs() > step / 4).any()


@pytest.mark.parametrize("form", FORMS)
def test_all_of_a_llamas_layers_but_its_head_are_rounded(form, optimize):
    model = roundable(built(), form)
    ours = optimize(model, EXAMPLE, tokens=(1, 16), weights=form)
    assert_close(ours, model, prompts(7, 7))
    assert counts(ours) == llama_counts(1)
    assert list(forms(ours).values()) == [form.replace("fp8", "fp8_e4m3")] * 8 + [None]


@pytest.mark.parametrize("form", FORMS)
def test_experts_are_rounded_and_their_router_is_not(form, optimize):
    model = roundable(qwen(), form)
    ours = optimize(model, EXAMPLE, tokens=(1, 16), weights=form)
    assert_close(ours, model, prompts(9))
    assert [bool(it) for it in forms(ours).values()] == [True, True, True, False, False]
    assert not any(it.ndim == 3 for it in ours.parameters())


def test_gpt2s_transposed_layers_are_rounded(optimize):
    model = built("gpt2", num_hidden_layers=1)
    for name, weight in model.named_parameters():
        if ".c_" in name and weight.ndim == 2:
            weight.data = on_the_grid(weight.T, "int8").T.contiguous()
    ours = optimize(model.half(), EXAMPLE, tokens=(1, 16), weights="int8")
    assert_close(ours, model, prompts(9))
    assert list(forms(ours).values()) == ["int8"] * 4 + [None]


def test_a_rounded_model_refuses_to_save_and_to_load(optimize, tmp_path):
    model = built().half()
    before = copy.deepcopy(model.state_dict())
    ours = optimize(model, EXAMPLE, weights="int4")
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    with pytest.raises(HiptuneError, match="cannot be saved"):
        ours.save_pretrained(tmp_path / "saved")
    with pytest.raises(HiptuneError, match="cannot load a state"):
        ours.load_state_dict(before)


@pytest.mark.parametrize(
    ("change", "form", "message"),
    [
        (nn.Module.half, "int3", "one of int4, int8, fp8, got 'int3'"),
        (nn.Module.float, "int8", "no plain linear layer in float16 or bfloat16"),
        (lambda model: model.half().train(), "int8", r"call eval\(\)"),
    ],
)
def test_what_cannot_be_rounded_is_refused(change, form, message, optimize):
    with pytest.raises(HiptuneError, match=message):
        optimize(change(built()), EXAMPLE, weights=form)


@pytest.mark.parametrize("build", [built, qwen])
def test_in_place_the_plain_weights_are_freed(build, optimize):
    model = build().half()
    plain = [weakref.ref(it.untyped_storage()) for name, it in model.named_parameters() if "_proj" in name]
    optimize(model, EXAMPLE, weights="int8", inplace=True)
    assert [it() for it in plain] == [None] * len(plain)


def test_more_rows_than_the_range_fall_back_on_the_rounded_weights(optimize):
    model = roundable(qwen(), "int4")
    ours = optimize(model, EXAMPLE, tokens=(1, 8), weights="int4")
    with pytest.warns(hiptune_torch.FallbackWarning, match="outside the tuned range"):
        assert_close(ours, model, prompts(9))
    assert list(counts(ours).values()) == [(0, 1)] * 5


def test_with_only_packed_weights_left_any_rows_run_in_chunks(server, tmp_path):
    """Rows of 250 bytes are not aligned, so the kernel packs them."""
    model, x = nn.Sequential(nn.Linear(250, 32)).eval(), torch.randn(9, 250).half()
    model[0].weight.data = on_the_grid(model[0].weight, "int8")
    expected = model.half()(x).detach()
    with Client(server.url) as client:
        options = {"client": client, "budget": {"trials": 1}, "cache": tmp_path}
        hiptune_torch.optimize(model, x[:4], tokens=(2, 4), weights="int8", inplace=True, **options)
    assert all(it.is_meta for it in model.buffers())
    for rows in (1, 4, 9):
        torch.testing.assert_close(model(x[:rows]), expected[:rows], atol=2e-3, rtol=2e-3)
    assert counts(model) == {"0": (3, 0)}
    with pytest.raises(HiptuneError, match="cannot be saved"):
        model.state_dict()
    with pytest.raises(HiptuneError, match="only the packed form"):
        model(x.requires_grad_()).sum().backward()
