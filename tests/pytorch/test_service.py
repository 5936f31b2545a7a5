"""With a real service and compiled kernels, on the CPU backend."""

import socket

import pytest

from hiptune import Client
from tests.pytorch.models import QUICK, assert_same, images, network, nn, torch

hiptune_torch = pytest.importorskip("hiptune.torch")


@pytest.fixture
def nobody():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with Client(f"http://127.0.0.1:{unused.getsockname()[1]}") as client:
            yield client


def test_a_model_is_tuned_once_and_then_starts_with_no_service(server, nobody, tmp_path, monkeypatch):
    model, x, requests = network().eval(), images(2, 8, 5, 5), []
    with Client(server.url) as client:
        client._connection._http.event_hooks["request"].append(lambda request: requests.append(request.method))
        ours = hiptune_torch.optimize(model, x, client=client, cache=tmp_path, **QUICK)
    assert requests[:3] == ["POST", "POST", "GET"]  # both are queued before either is awaited
    assert_same(ours, model, x)
    report = hiptune_torch.report(ours)
    assert [(layer.name, layer.choice) for layer in report.layers] == [("0.conv", "hiptune"), ("3", "hiptune")]

    deployed = hiptune_torch.optimize(model, x, client=nobody, cache=tmp_path, **QUICK)
    assert hiptune_torch.report(deployed) == report
    assert_same(deployed, ours, x, atol=0, rtol=0)

    for entry in tmp_path.iterdir():
        entry.write_bytes(entry.read_bytes().replace(b"a", b"b"))
    with pytest.warns(hiptune_torch.FallbackWarning, match="2 of this model's 2 problems. Cannot reach") as caught:
        assert_same(hiptune_torch.optimize(model, x, client=nobody, cache=tmp_path, **QUICK), model, x)
    assert len(caught) == 1


def test_a_problem_that_the_service_refuses_is_left_to_pytorch(server):
    with Client(server.url) as client, pytest.warns(hiptune_torch.FallbackWarning):
        ours = hiptune_torch.optimize(
            nn.Linear(2048, 2048).eval(), torch.randn(1024, 2048), client=client, budget={"seconds": 0.1}
        )
    (layer,) = hiptune_torch.report(ours).layers
    assert (layer.choice, layer.gain) == ("pytorch", None)
    assert layer.reason in str(hiptune_torch.report(ours))
