"""The host's time for a call of ours, against PyTorch's own. Run `python -m benchmarks.models.host_time`."""

import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import torch
import typer

from benchmarks.kernels.targets import verdict
from benchmarks.service.process import running_service
from hiptune import Client
from hiptune.devices.backends import discover
from hiptune.model.ops import parse_problem
from hiptune.torch import FallbackWarning, ops, routing, vendor
from hiptune.torch.lowering import lower
from hiptune.torch.operation import Call, Operation
from hiptune.torch.timing import in_turns

KERNEL_LIMIT, OP_LIMIT = 1.5, 2.5  # times PyTorch's
_CALLS, _TURNS = 100, 40  # too few calls to fill the driver's queue, so the host never waits for the GPU

# Small enough that a plan is one launch, as PyTorch's is.
_GEMM = {"op": "gemm", "shape": "256x256x64"}, Operation("matmul"), torch.mm
_CONV = (
    {"op": "conv", "shape": "8x64x28x28,64x64x1x1", "layout": "nhwc"},
    Operation("forward", filter=(1, 1), stride=(1, 1), pad=(0, 0), dilation=(1, 1), channels_last=True),
    torch.nn.functional.conv2d,
)


def main(
    db: Annotated[Path | None, typer.Option(help="Where to keep the results; by default, nowhere.")] = None,
) -> None:
    """Exits with 1 if a call takes too long on a GPU. With none, a dry run, in which the kernels' work counts too."""
    warnings.simplefilter("error", FallbackWarning)
    device = discover()[0]
    templates = ["warp_mma", "hopper_wgmma"] if device.arch == "sm_90" else [None]
    with tempfile.TemporaryDirectory() as folder, running_service(db or Path(folder, "hiptune.db")) as client:
        met = [measure(client, *case, template) for template in templates for case in (_GEMM, _CONV)]
    raise typer.Exit(0 if all(met) else 1)


def measure(client: Client, fields: dict, operation: Operation, theirs: Callable, template: str | None) -> bool:
    gpu = torch.cuda.is_available()
    # A client loads only the best of all templates, so each one gets a problem of its own.
    problem = parse_problem(fields | {"dtype": "bf16" if template == "warp_mma" else "fp16"})
    client.tune(problem, budget={"trials": 1}, templates=template and [template])
    kernel = client.kernel(problem)
    a, b = (vendor.random_tensor(it, "cuda" if gpu else "cpu") for it in problem.inputs)
    if problem.op == "gemm":
        a, b = a[0], b[0]
    routing.install({(lower(Call(operation, a, b), False), a.device): kernel})
    calls = [partial(theirs, a, b), partial(kernel, a, b), partial(ops.product, a, b, None, None, operation.text)]
    pytorch, ours, op = in_turns([partial(host_us, call, gpu) for call in calls], _TURNS if gpu else 1)
    launches = kernel.result.launches
    maps = sum(arg.kind == "tensor_map" for launch in launches for arg in launch.args)
    label = f"{problem.op}, {kernel.result.template}"
    print(f"{label} ({len(launches)} launches, {maps} tensor maps): PyTorch {pytorch:.1f} µs")
    print(f"  Client.kernel {ours:.1f} µs, {ours / pytorch:.2f}×; custom op {op:.1f} µs, {op / pytorch:.2f}×")
    limits = (("Client.kernel", ours, KERNEL_LIMIT), ("custom op", op, OP_LIMIT)) if gpu else ()
    met = [verdict(f"{label}, PyTorch ÷ {name}", pytorch / us, 1 / limit) for name, us, limit in limits]
    return all(met)


def host_us(call: Callable[[], object], gpu: bool) -> float:
    if gpu:
        torch.cuda.synchronize()
    count, start = _CALLS if gpu else 1, time.perf_counter_ns()
    for _ in range(count):
        call()
    return (time.perf_counter_ns() - start) / (1000 * count)


if __name__ == "__main__":
    typer.run(main)
