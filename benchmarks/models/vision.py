"""Times optimized torchvision models against `torch.compile`. Run `python -m benchmarks.models.vision`."""

import copy
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple

import torch
import torchvision
import typer
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse

import hiptune.torch
from benchmarks.kernels.targets import verdict
from benchmarks.service.process import running_service
from hiptune import Client
from hiptune.torch.timing import captured, compared_us, in_turns, replay_us


class Case(NamedTuple):
    model: str
    batch: int
    target: float  # the time under `torch.compile` over ours, on an H100


CASES = {
    "resnet50-b1": Case("resnet50", 1, 1.25),
    "resnet50-b32": Case("resnet50", 32, 1.2),
    "mobilenet_v2-b32": Case("mobilenet_v2", 32, 1.5),
}
GPU = torch.cuda.is_available()
COMPILED, OURS = "torch.compile", ("hiptune", "hiptune, compiled")
_REPLAYS = 25
_ERROR_RATIO = 2  # ours may be this much further from the fp32 outputs than `torch.compile`'s


def main(
    only: Annotated[list[str] | None, typer.Argument(help=f"Any of {', '.join(CASES)}; all by default.")] = None,
    db: Annotated[Path, typer.Option(help="Problems that it already holds are not tuned again.")] = Path(
        "benchmark.db"
    ),
    seconds: Annotated[float | None, typer.Option(help="Each search's budget, if not the default.")] = None,
    max_autotune: Annotated[bool, typer.Option(help="Also time that mode, which compiles for minutes.")] = False,
    profile: Annotated[bool, typer.Option(help="List the kernels of the optimized models.")] = False,
    baselines_only: Annotated[bool, typer.Option(help="Only compile the baselines, into Inductor's cache.")] = False,
) -> None:
    """Exits with 1 if an output is wrong or, on an H100, a target is missed. With no GPU, a dry run on tiny inputs."""
    names = [name for name, case in CASES.items() if not only or name in only or case.model in only]
    if unknown := set(only or ()) - {*CASES, *(case.model for case in CASES.values())}:
        raise typer.BadParameter(f"no such model: {', '.join(sorted(unknown))}")
    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)
    if (ptxas := Path(torch.__file__).parent / "bin" / "ptxas").exists():
        # Inductor's workers use this one. With another in this process, it would compile all again, one at a time.
        os.environ.setdefault("TRITON_PTXAS_PATH", str(ptxas))
    if baselines_only:
        for name in names:
            model, _, x = build(CASES[name])
            for side in baselines(model, max_autotune).values():
                side(x)
        return
    print(f"{torch.cuda.get_device_name() if GPU else 'A dry run on the CPU'}, PyTorch {torch.__version__}")
    with running_service(db) as client:
        passed = [measure(client, name, seconds, max_autotune, profile) for name in names]
    raise typer.Exit(0 if all(passed) else 1)


def build(case: Case) -> tuple[nn.Module, nn.Module, Tensor]:
    """The model to time, the same weights in fp32, and an input."""
    torch.manual_seed(0)
    device, dtype, shape = (
        ("cuda", torch.half, (case.batch, 3, 224, 224)) if GPU else ("cpu", torch.float, (1, 3, 32, 32))
    )
    model = torchvision.models.get_model(case.model).to(device)
    for name, norm in model.named_modules():
        if isinstance(norm, nn.BatchNorm2d):
            # As in a trained network, a residual branch is small. Otherwise depth amplifies every rounding.
            ends_branch = name.endswith(("bn3", "conv.3"))
            norm.weight.uniform_(0.5, 1.5).mul_(0.2 if ends_branch else 1)
            norm.bias.normal_(0.5, 0.2)
            norm.momentum = 1.0
    with torch.backends.cudnn.flags(enabled=True, benchmark=False):
        model(torch.randn(8, *shape[1:], device=device))  # real statistics keep activations within fp16's range
    model = model.eval().to(dtype=dtype, memory_format=torch.channels_last)
    x = torch.randn(shape, device=device).to(dtype=dtype, memory_format=torch.channels_last)
    return model, copy.deepcopy(model).float(), x


def baselines(model: nn.Module, max_autotune: bool) -> dict[str, Callable[[Tensor], Tensor]]:
    torch.compiler.reset()
    dtype = next(model.parameters()).dtype
    folded = fuse(copy.deepcopy(model).float()).to(dtype=dtype, memory_format=torch.channels_last)
    sides = {"eager": folded, COMPILED: torch.compile(folded, fullgraph=True, dynamic=False)}
    if max_autotune:
        sides["max-autotune"] = torch.compile(folded, fullgraph=True, dynamic=False, mode="max-autotune-no-cudagraphs")
    return sides


def measure(client: Client, name: str, seconds: float | None, max_autotune: bool, profile: bool) -> bool:
    model, wide, x = build(CASES[name])
    started, budget = time.monotonic(), {"seconds": seconds} if seconds else None
    ours = hiptune.torch.optimize(model, x, client=client, budget=budget, keep_slower=not GPU)
    print(f"\n{name}, optimized in {time.monotonic() - started:.0f} s\n{hiptune.torch.report(ours)}\n", flush=True)
    sides = baselines(model, max_autotune)
    sides |= zip(OURS, (ours, torch.compile(ours, fullgraph=True, dynamic=False)), strict=True)
    with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
        exact = wide(x.float())

    outputs: dict[str, Tensor] = {}  # on a GPU, those that the timed graphs write
    calls = {side: partial(lambda side: outputs.update({side: sides[side](x)}), side) for side in sides}
    if GPU:
        graphs = {side: captured(call) for side, call in calls.items()}
        samples = in_turns([partial(replay_us, graph) for graph in graphs.values()], _REPLAYS)
        calls = {side: graph.replay for side, graph in graphs.items()}
    else:
        samples = compared_us(list(calls.values()), x.device, 1)
    times = dict(zip(sides, samples, strict=True))

    errors = {side: _error(output, exact) for side, output in outputs.items()}
    limit = _ERROR_RATIO * max(errors[COMPILED], 4 * torch.finfo(x.dtype).eps, 1e-5)
    print(f"{'side':<20}{'µs':>10}{'speed-up':>10}{'from fp32':>12}{'from compiled':>15}")
    for side, us in times.items():
        apart, wrong = _error(outputs[side], outputs[COMPILED]), "" if errors[side] <= limit else "  WRONG"
        print(f"{side:<20}{us:>10.1f}{times[COMPILED] / us:>9.2f}×{errors[side]:>12.1e}{apart:>15.1e}{wrong}")
    passed = [errors[side] <= limit for side in OURS]
    if GPU and "H100" in torch.cuda.get_device_name():
        passed += [verdict(f"{name}, {side}", times[COMPILED] / times[side], CASES[name].target) for side in OURS]
    for side in OURS if profile else ():
        _profile(side, calls[side])
    return all(passed)


def _error(output: Tensor, expected: Tensor) -> float:
    return float((output.float() - expected.float()).norm() / expected.float().norm())


def _profile(side: str, call: Callable[[], object]) -> None:
    """One run's kernels in order, since many of ours share a name. One that starts early includes its wait."""
    activity = torch.profiler.ProfilerActivity
    with torch.profiler.profile(activities=[activity.CUDA if GPU else activity.CPU]) as profiler:
        call()
        if GPU:
            torch.cuda.synchronize()
    kind = torch.autograd.DeviceType.CUDA if GPU else torch.autograd.DeviceType.CPU
    events = [event for event in profiler.events() if event.device_type == kind and not event.cpu_parent]
    events.sort(key=lambda event: event.time_range.start)
    print(f"\n{side}: {len(events)} kernels\n{'start µs':>10}{'µs':>9}  kernel")
    for event in events:
        span = event.time_range
        print(f"{span.start - events[0].time_range.start:>10.1f}{span.elapsed_us():>9.1f}  {event.name[:90]}")


if __name__ == "__main__":
    typer.run(main)
