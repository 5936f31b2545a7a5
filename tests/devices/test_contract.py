from contextlib import nullcontext

import pytest

from hiptune.devices.backends import compiler, discover, open_device
from hiptune.devices.child import Child
from tests.devices.contract import SOURCE, Contract, launch
from tests.devices.doubles import pretend_gpu

DEVICES = [
    pytest.param(("cpu", 0, False), id="cpu"),
    pytest.param(("cuda", 0, False), id="cuda", marks=pytest.mark.gpu("cuda")),
    pytest.param(("hip", 0, False), id="hip", marks=pytest.mark.gpu("hip")),
    pytest.param(("cuda", 0, True), id="cuda-double", marks=pytest.mark.nvrtc),
    pytest.param(("hip", 1, True), id="hip-double", marks=pytest.mark.hiprtc),
]


@pytest.fixture(scope="module", params=DEVICES)
def contract(request):
    backend, _, pretend = request.param
    with pretend_gpu(backend) if pretend else nullcontext():
        child = Child("tests.devices.contract:Contract", *request.param)
    with child:
        yield child


@pytest.mark.parametrize("check", [name for name in vars(Contract) if name.startswith("check_")])
def test_contract(contract, check):
    contract.call(check, timeout=300)


@pytest.mark.hiprtc
def test_amd_devices_are_described_with_what_their_driver_omits():
    with pretend_gpu("hip"):
        unknown, mi300 = discover()
    assert mi300.key == "hip-gfx942-amd-instinct-mi300x-304"
    assert (mi300.target, mi300.warp_size, mi300.cache_bytes) == ("gfx942:sramecc+:xnack-", 64, 256 * 2**20)
    assert (unknown.key, unknown.target, unknown.warp_size) == ("hip-gfx1103-amd-gpu-6", "gfx1103", 32)


@pytest.mark.nvrtc
def test_an_nvidia_device_is_described_by_its_driver():
    with pretend_gpu("cuda"):
        (h100,) = discover("cuda")
    assert h100.key == "cuda-sm_90-nvidia-h100-pcie-114"
    assert (h100.target, h100.shared_bytes_per_block, h100.clock_mhz) == ("sm_90a", 227 * 1024, 1755)
    assert h100.memory_gbytes_per_s == pytest.approx(2039, abs=1)


@pytest.mark.gpu
def test_a_launch_on_a_pytorch_tensor_can_be_captured_by_pytorch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU build of PyTorch")
    info = discover()[0]
    module = open_device(info.backend).load(compiler(info.backend).compile(SOURCE, info.target))
    add = module.launcher(launch("add", "out", 5, block=(8, 1, 1)))
    out, graph = torch.arange(8, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        add({"out": out.data_ptr()}, torch.cuda.current_stream().cuda_stream)
    graph.replay()
    graph.replay()
    assert out.tolist() == list(range(10, 18))
