"""What is found, folded and fused, and that the model still computes what it did."""

import copy
import random
from collections import OrderedDict
from types import SimpleNamespace

import pytest

from hiptune import HiptuneError
from tests.pytorch.models import Block, F, Fn, assert_same, assert_same_gradients, images, network, nn, norm, torch

hiptune_torch = pytest.importorskip("hiptune.torch")
randn = torch.randn

PRODUCTS = {
    "conv1d": lambda: (nn.Conv1d(4, 6, 3, stride=2, groups=2), randn(2, 4, 10)),
    "conv2d": lambda: (nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 0), (1, 2)), images(2, 4, 8, 7)),
    "conv3d": lambda: (nn.Conv3d(2, 4, 2, padding="valid"), images(1, 2, 3, 4, 5)),
    "pointwise": lambda: (nn.Conv2d(4, 6, 1), images(2, 4, 3, 3)),
    "same": lambda: (nn.Conv2d(4, 4, (4, 3), padding="same", dilation=(1, 2), groups=4), images(2, 4, 6, 6)),
    "zero-pad": lambda: (nn.Sequential(nn.ZeroPad2d((0, 1, 2, 0)), nn.Conv2d(2, 3, 3, 2, (0, 1))), images(2, 2, 6, 5)),
    "reflect": lambda: (nn.Conv2d(2, 3, 3, padding=1, padding_mode="reflect"), randn(1, 2, 5, 5)),
    "transposed": lambda: (nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2), images(2, 4, 3, 4)),
    "sliced": lambda: (Fn(lambda m, x: F.conv2d(x[:, 4:], weight=m.w), w=randn(3, 4, 2, 2)), images(2, 8, 4, 4)),
    "linear": lambda: (nn.Linear(8, 5), randn(2, 3, 8)),
    "vector": lambda: (nn.Linear(8, 5), randn(8)),
    "permuted": lambda: (Fn(lambda m, x: m.fc(x.transpose(0, 1)), fc=nn.Linear(8, 5)), randn(2, 3, 8)),
    "mm": lambda: (Fn(lambda m, x: x.t().mm(m.w[:, :4]), w=randn(6, 8)), randn(6, 3)),
    "addmm": lambda: (Fn(lambda m, x: torch.addmm(m.c, x, m.w), w=randn(4, 5), c=randn(3, 5)), randn(3, 4)),
    "bmm": lambda: (Fn(lambda m, x: torch.bmm(x, x.transpose(1, 2))), randn(2, 3, 4)),
    "broadcast": lambda: (Fn(lambda m, x: m.w @ x, w=randn(5, 3)), randn(2, 3, 4)),
    "heads": lambda: (Fn(lambda m, x: x.transpose(1, 2) @ m.w, w=randn(2, 1, 4, 5)), randn(2, 3, 6, 4)),
}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", PRODUCTS)
def test_each_product_and_its_gradients_run_kernels(name, optimize, launches):
    model, x = PRODUCTS[name]()
    ours = optimize(model, x.requires_grad_())
    assert_same(ours, model, x)
    assert launches.total() == 1
    assert ours(x).stride() == model(x).stride()
    launches.clear()
    assert_same_gradients(ours, model, x)
    assert launches.total() == 3


def _added_in_statements(m, x):
    y = m.conv(x)
    y.add_(x)
    y.relu_()
    return y


def _into_the_addend(m, x):
    z = x * 2
    z += m.conv(x)
    return z.relu()


def _into_a_viewed_addend(m, x):
    z = x * 2
    view = z[0]
    z += m.conv(x)
    return view


def _into_the_input(m, x):
    alias = x
    x += m.conv(x)
    return alias


def _input_overwritten_meanwhile(m, x):
    return m.conv(x) + x.mul_(2)


FUSIONS = [
    (lambda m, x: F.relu(m.conv(x) + x), 1, "relu"),
    (lambda m, x: F.silu(torch.add(x.sin(), m.conv(x)), inplace=True), 1, "silu"),
    (lambda m, x: F.hardtanh(m.conv(x) * 1, 0, 6), 0, "none"),
    (lambda m, x: F.hardtanh(m.conv(x), 0.0, 6.0), 0, "relu6"),
    (lambda m, x: F.hardtanh(m.conv(x)), 0, "none"),
    (lambda m, x: F.relu6(m.conv(x)) + x, 0, "relu6"),
    (lambda m, x: F.gelu(m.conv(x)), 0, "gelu"),
    (lambda m, x: F.gelu(m.conv(x), approximate="tanh"), 0, "gelu_tanh"),
    (lambda m, x: torch.add(m.conv(x), x, alpha=2), 0, "none"),
    (lambda m, x: m.conv(x) + x[:1], 0, "none"),
    (lambda m, x: m.conv(x) + x.double(), 0, "none"),
    (lambda m, x: (y := m.conv(x)).relu() * y, 0, "none"),
    (lambda m, x: (y := m.conv(x)) + y, 0, "none"),
    (_added_in_statements, 1, "relu"),
    (_into_the_addend, 1, "relu"),
    (_into_a_viewed_addend, 0, "none"),
    (_into_the_input, 0, "none"),
    (_input_overwritten_meanwhile, 0, "none"),
]


@pytest.mark.parametrize(("function", "beta", "activation"), FUSIONS)
def test_only_what_nothing_else_sees_is_fused(function, beta, activation, optimize, launches):
    model, x = Fn(function, conv=nn.Conv2d(4, 4, 3, padding=1)).eval(), 8 * images(2, 4, 5, 5)
    ours = optimize(model, x)
    assert_same(ours, model, x)
    assert [(it.op, it.layout, it.bias, it.beta, it.activation) for it in launches] == [
        ("conv", "nhwc", True, beta, activation)
    ]
    assert not hiptune_torch.report(ours).untraced


def _padded_then_overwritten(m, x):
    padded = F.pad(x, (0, 1))
    x.mul_(2)
    return m.conv(padded)


@pytest.mark.parametrize(
    ("function", "pad", "pad_end"),
    [
        (lambda m, x: m.conv(m.pad(x)), (3, 1), (4, 2)),
        (lambda m, x: m.conv(F.pad(x, [2, 2], value=0.0)), (1, 3), None),
        (lambda m, x: F.conv2d(x, m.conv.weight[..., :2], padding="same"), (1, 0), (1, 1)),
        (lambda m, x: m.conv(F.pad(x, (0, 1), value=1.0)), (1, 1), None),
        (lambda m, x: m.conv(F.pad(x, (0, -1))), (1, 1), None),
        (lambda m, x: m.conv(F.pad(x[:, 1:], (0, 1, 0, 0, 1, 0))), (1, 1), None),
        (lambda m, x: m.conv(y := F.pad(x, (0, 1))) * y, (1, 1), None),
        (_padded_then_overwritten, (1, 1), None),
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_zeros_around_the_image_become_the_problems_padding(function, pad, pad_end, optimize, launches):
    model, x = Fn(function, conv=nn.Conv2d(4, 4, 3, padding=1), pad=nn.ZeroPad2d((0, 1, 2, 3))), images(2, 4, 5, 5)
    assert_same(optimize(model.eval(), x), model, x)
    assert [(it.pad, it.pad_end) for it in launches] == [(pad, pad_end)]


def test_a_transposed_convolution_fuses_its_bias_a_sum_and_the_activation(optimize, launches):
    model = Fn(lambda m, x, skip: F.silu(m.up(x) + skip), up=nn.ConvTranspose2d(4, 6, 2, 3)).eval()
    inputs = images(2, 4, 3, 3), images(2, 6, 8, 8)
    assert_same(optimize(model, *inputs), model, *inputs)
    assert [(it.direction, it.bias, it.beta, it.activation) for it in launches] == [("backward_data", True, 1, "silu")]


def test_one_product_is_the_addend_of_another(optimize, launches):
    model = Fn(lambda m, x: F.gelu(x @ m.w + m.b + m.fc(x)), w=randn(4, 8), b=randn(8), fc=nn.Linear(4, 8)).eval()
    assert_same(optimize(model, randn(3, 4)), model, randn(3, 4))
    assert [(it.bias, it.beta, it.activation) for it in launches] == [(True, 0, "none"), (True, 1, "gelu")]


@pytest.mark.parametrize(
    ("layer", "kind", "shape"),
    [
        (lambda: nn.Conv2d(4, 6, 3, bias=False), nn.BatchNorm2d, (2, 4, 5, 5)),
        (lambda: nn.ConvTranspose1d(4, 6, 3, groups=2), nn.BatchNorm1d, (2, 4, 5)),
        (lambda: nn.Linear(4, 6), nn.BatchNorm1d, (2, 4)),
    ],
)
def test_batch_norm_is_folded_in_a_copy(layer, kind, shape, optimize):
    model, x = nn.Sequential(layer(), norm(kind(6))).eval(), randn(shape)
    before = copy.deepcopy(model.state_dict())
    ours = optimize(model, x)
    assert [name for name, _ in ours.named_parameters()] == ["0.weight", "0.bias"]
    assert_same(ours, model, x)
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert type(model) is nn.Sequential


def test_folding_rounds_once(optimize):
    model = Block().half().eval()
    scale = model.norm.weight.double() / (model.norm.running_var.double() + model.norm.eps).sqrt()
    ours = optimize(model, images(1, 8, 3, 3).half())
    assert torch.equal(ours.conv.weight, (model.conv.weight.double() * scale.view(-1, 1, 1, 1)).half())
    assert ours.conv.weight.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: m.norm(m.fc(x)) * m.fc(x),
        lambda m, x: m.norm(m.fc(x)) * m.norm(x),
        lambda m, x: m.norm(m.fc(x)) * m.fc.weight.sum(),
        lambda m, x: m.norm(y := m.fc(x)) * y,
        lambda m, x: m.norm(m.fc(x.expand(4, 4, 4))),  # whose channels are not the layer's outputs
    ],
)
def test_batch_norm_stays_where_folding_would_show(function, optimize):
    model = Fn(function, fc=nn.Linear(4, 4), norm=norm(nn.BatchNorm1d(4))).eval()
    ours = optimize(model, randn(4, 4))
    assert type(ours.norm) is nn.BatchNorm1d
    assert_same(ours, model, randn(4, 4))


def test_state_loads_into_an_optimized_model_and_copies_are_their_own(optimize):
    x, other = images(2, 8, 4, 4), network().eval()
    ours = optimize(model := network().eval(), x)
    twin = copy.deepcopy(ours)
    twin.load_state_dict(optimize(other, x).state_dict())
    assert_same(twin, other, x)
    assert_same(ours, model, x)


def _without_gradient(m, x):
    with torch.no_grad():
        return m.block(x)


def _remembering(m, x):
    m.last = m.block(x)
    return m.last


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda m, x: m.block(x) if x.sum() < 1e9 else x, "branches on a tensor"),
        (lambda m, x: torch.stack(list(m.block(x))), "loops over a tensor"),
        (lambda m, x: m.block(x) if random.random() < 2 else x, "random"),
        (lambda m, x: m.block(x) + torch.ones(1), "constant"),
        (lambda m, x: m.block(x) * (2 if torch.is_grad_enabled() else 1), "depends on autograd"),
        (lambda m, x: OrderedDict(y=m.block(x)), "OrderedDict"),
        (_without_gradient, "switches autograd"),
        (_remembering, "attributes"),
    ],
)
def test_the_parts_of_a_module_that_cannot_be_traced_are_optimized(function, reason, optimize, launches):
    model, x = nn.Sequential(nn.Conv2d(8, 8, 1), nn.ReLU(), Fn(function, block=Block())).eval(), images(1, 8, 4, 4)
    ours = optimize(model, x)
    assert_same(ours, model, x)
    assert [(it.beta, it.activation) for it in launches] == [(0, "relu"), (1, "relu")]
    report = hiptune_torch.report(ours)
    assert reason in report.untraced["2"]
    assert [layer.name for layer in report.layers] == ["0", "2.block.conv"]


def test_a_graph_that_took_the_wrong_branch_is_not_used(optimize, launches):
    model = Fn(lambda m, x: m.fc(x) if isinstance(x, torch.Tensor) else -m.fc(x), fc=nn.Linear(4, 4)).eval()
    assert_same(optimize(model, randn(2, 4)), model, randn(2, 4))
    assert launches.total() == 1


def test_hooks_and_modes_keep_working(optimize, launches):
    model = Fn(lambda m, x: F.dropout(m.fc(x) @ m.w, 1.0, m.training), fc=nn.Linear(4, 4), w=randn(4, 4)).eval()
    model.fc.register_forward_hook(lambda module, inputs, output: -output)
    ours = optimize(model, x := randn(2, 4))
    assert_same(ours, model, x)
    assert launches.total() == 2
    with pytest.warns(hiptune_torch.FallbackWarning, match="in this mode"):
        assert not ours.train()(x).any()


def test_other_arguments_run_the_original_forward(optimize, launches):
    class Masked(nn.Linear):
        def forward(self, x, mask=None, twice=False):
            y = super().forward(x if mask is None else x * mask)
            return 2 * y if twice else y

    model, x = Masked(4, 4).eval(), randn(2, 4)
    ours = optimize(model, x, None, False)
    torch.testing.assert_close(ours(x, twice=False, mask=None), model(x))
    assert launches.total() == 1
    with pytest.warns(hiptune_torch.FallbackWarning):
        torch.testing.assert_close(ours(x, x, False), model(x, x))
    torch.testing.assert_close(ours(x, None, True), model(x, None, True))


class Optional(nn.Module):
    def __init__(self):
        super().__init__()
        self.block, self.conv, self.fc = Block(), nn.Conv2d(8, 8, 1), nn.Linear(4, 4)

    def forward(self, x, mask=None):
        y = self.fc(self.conv(self.block(x)).relu())
        return y if mask is None else y * mask


@pytest.mark.parametrize("masks", [(None, torch.ones(1) * 2), (torch.ones(1) * 2, None)])
def test_other_arguments_leave_the_inner_layers_their_kernels(masks, optimize, launches):
    model, x = Optional().eval(), images(2, 8, 4, 4)
    ours = optimize(model, x, masks[0])
    for mask in masks:
        torch.testing.assert_close(ours(x, mask), model(x, mask))
    assert {name: (it.tuned, it.fallen_back) for name, it in hiptune_torch.report(ours).calls.items()} == dict.fromkeys(
        ["block.conv", "conv", "fc"], (2, 0)
    )


def test_a_hook_that_comes_later_runs(optimize):
    model, x = Block().eval(), images(2, 8, 4, 4)
    ours = optimize(model, x)
    for each in (ours, model):
        each.relu.register_forward_hook(lambda module, inputs, output: -output)
    with pytest.warns(hiptune_torch.FallbackWarning, match="A hook was added"):
        assert_same(ours, model, x)


@pytest.mark.parametrize(
    ("call", "rank"), [(lambda up, x, size: up(x, size), 2), (lambda up, x, size: up(x, output_size=list(size)), 3)]
)
def test_a_transposed_convolution_takes_an_output_size(call, rank, optimize, launches):
    up = getattr(nn, f"ConvTranspose{rank}d")(2, 3, 3, 2)
    model, x = Fn(lambda m, x: call(m.up, x, (8,) * rank).relu(), up=up).eval(), randn(1, 2, *[3] * rank)
    ours = optimize(model, x)
    assert_same(ours, model, x)
    assert [it.input for it in launches] == [(8,) * rank]
    with pytest.warns(hiptune_torch.FallbackWarning):
        assert_same(ours.up, up, x)


def test_an_object_in_the_example_is_left_as_it_was(optimize, launches):
    def remembering(m, x, memory):
        memory.rows = torch.cat([memory.rows, m.block(x)])
        return memory.rows

    model, x = Fn(remembering, block=Block()).eval(), images(1, 8, 4, 4)
    memory = SimpleNamespace(rows=(before := model.block(x)))
    ours = optimize(model, x, memory)
    assert memory.rows is before
    torch.testing.assert_close(ours(x, memory), model(x, SimpleNamespace(rows=before)))
    assert [(it.beta, it.activation) for it in launches] == [(1, "relu")]


def test_bad_input_is_named(optimize):
    model, x = nn.Linear(4, 4), randn(2, 4)
    for call, message in [
        (lambda: optimize(torch.relu, x), "model: expected a torch.nn.Module"),
        (lambda: optimize(optimize(model, x), x), "model: is already"),
        (lambda: optimize(model, randn(2, 5)), "example_inputs: the model fails on them: mat1"),
        (lambda: hiptune_torch.optimize(model, x, budget={"minutes": 1}), "budget.minutes: unknown field"),
        (lambda: optimize(model, x, tokens=(1, 8)), "tokens: is for inference"),
        *((lambda it=it: optimize(model, x, tokens=it), "tokens: expected") for it in (8, (0, 8), (8, 1), (1, 8.0))),
        (lambda: hiptune_torch.report(model), "model: only a model that"),
    ]:
        with pytest.raises(HiptuneError, match=message):
            call()
