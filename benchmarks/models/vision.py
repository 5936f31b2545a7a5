"""Times optimized torchvision models against `torch.compile`. Run `python -m benchmarks.models.vision`."""

import copy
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
from benchmarks.models.sides import COMPILED, ERROR_RATIO, GPU, error, machine, print_kernels, set_up, timed
from benchmarks.service.process import running_service
from hiptune import Client


class Case(NamedTuple):
    model: str
    batch: int
    target: float  # the time under `torch.compile` over ours


CASES = {
    "resnet50-b1": Case("resnet50", 1, 1.25),
    "resnet50-b32": Case("resnet50", 32, 1.2),
    "mobilenet_v2-b32": Case("mobilenet_v2", 32, 1.5),
}
OURS = ("hiptune", "hiptune, compiled")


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
    """Exits with 1 if an output is wrong or a target is missed. With no GPU, a dry run on tiny inputs."""
    names = [name for name, case in CASES.items() if not only or name in only or case.model in only]
    if unknown := set(only or ()) - {*CASES, *(case.model for case in CASES.values())}:
        raise typer.BadParameter(f"no such model: {', '.join(sorted(unknown))}")
    set_up()
    if baselines_only:
        for name in names:
            model, _, x = build(CASES[name])
            for side in baselines(model, max_autotune).values():
                side(x)
        return
    print(machine())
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
    times, calls = timed(calls)

    errors = {side: error(output, exact) for side, output in outputs.items()}
    limit = ERROR_RATIO * max(errors[COMPILED], 4 * torch.finfo(x.dtype).eps, 1e-5)
    print(f"{'side':<20}{'µs':>10}{'speed-up':>10}{'from fp32':>12}{'from compiled':>15}")
    for side, us in times.items():
        apart, wrong = error(outputs[side], outputs[COMPILED]), "" if errors[side] <= limit else "  WRONG"
        print(f"{side:<20}{us:>10.1f}{times[COMPILED] / us:>9.2f}×{errors[side]:>12.1e}{apart:>15.1e}{wrong}")
    passed = [errors[side] <= limit for side in OURS]
    if GPU:
        passed += [verdict(f"{name}, {side}", times[COMPILED] / times[side], CASES[name].target) for side in OURS]
    for side in OURS if profile else ():
        print_kernels(side, calls[side])
    return all(passed)


if __name__ == "__main__":
    typer.run(main)
