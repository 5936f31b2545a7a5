"""Small models, and ways to compare them."""

import pytest

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

QUICK = {"budget": {"trials": 1}, "keep_slower": True}  # for `optimize` with a real service


class Fn(nn.Module):
    """`function(self, *inputs)`, with these layers and parameters."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, nn.Parameter(part) if torch.is_tensor(part) else part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


class Block(nn.Module):
    def __init__(self, channels=8):
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.norm = norm(nn.BatchNorm2d(channels))
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x):
        y = self.norm(self.conv(x))
        y += x
        return self.relu(y)


def network(channels=8):
    layers = (Block(channels), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 16))
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


def norm(layer):
    for tensor in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
        nn.init.uniform_(tensor, 0.5, 1.5)
    return layer


def images(*shape, **options):
    memory_format = torch.channels_last if len(shape) == 4 else torch.channels_last_3d
    return torch.randn(shape, **options).contiguous(memory_format=memory_format)


def no_tf32():
    return torch.backends.cudnn.flags(enabled=True, allow_tf32=False)


def assert_same(ours, theirs, *inputs, **tolerance):
    with torch.no_grad():
        outputs = [model(*(x.clone() for x in inputs)) for model in (ours, theirs)]
    torch.testing.assert_close(*outputs, **{"atol": 1e-4, "rtol": 1e-4} | tolerance)


def assert_same_gradients(ours, theirs, *inputs, **tolerance):
    found = []
    for model in (ours, theirs):
        leaves = [x.detach().requires_grad_() for x in inputs]
        loss = model(*leaves).float().sin().sum()
        found.append(torch.autograd.grad(loss, [*leaves, *model.parameters()]))
    torch.testing.assert_close(*found, **{"atol": 1e-3, "rtol": 1e-3} | tolerance)
