"""Times optimized transformers models against `torch.compile`. Run `python -m benchmarks.models.hugging_face`."""

import copy
import fcntl
import inspect
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import torch
import transformers
import typer
from torch import Tensor, nn
from torch._dynamo.callback import CallbackArgs, CallbackTrigger
from torch.nn import functional
from transformers import masking_utils

import hiptune.torch
from benchmarks.kernels.targets import verdict
from benchmarks.models.sides import COMPILED, ERROR_RATIO, GPU, machine, print_kernels, set_up, timed, wall_us
from benchmarks.service.process import serving
from hiptune import Client
from hiptune.torch.quantized import QuantizedLinear
from hiptune.torch.rounding import Format


class Case(NamedTuple):
    kind: str  # transformers' `model_type`
    config: dict[str, Any]
    batches: tuple[int, ...]
    target: float  # the time under `torch.compile` over ours
    weights: Format | None = None

    @property
    def decodes(self) -> bool:
        return self.kind not in ("bert", "vit")


def _decoder(hidden: int, layers: int, kv_heads: int, head: int, vocabulary: int, **more: Any) -> dict[str, Any]:
    heads = {"num_attention_heads": 32, "num_key_value_heads": kv_heads, "head_dim": head}
    return {"hidden_size": hidden, "num_hidden_layers": layers, "vocab_size": vocabulary, **heads, **more}


_EXPERTS = {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768, "norm_topk_prob": True}
CASES = {
    "llama-1b": Case(
        "llama", _decoder(2048, 16, 8, 64, 128256, intermediate_size=8192, tie_word_embeddings=True), (1, 16), 1.2
    ),
    "llama-8b-int4": Case("llama", _decoder(4096, 32, 8, 128, 128256, intermediate_size=14336), (1,), 2, "int4"),
    "qwen3-moe": Case("qwen3_moe", _decoder(2048, 4, 4, 128, 151936, **_EXPERTS), (1, 16), 1.4),
    "bert": Case("bert", {}, (8,), 1.1),
    "vit": Case("vit", {}, (8,), 1.25),
}
_TINY = {
    "hidden_size": 128, "num_hidden_layers": 1, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32,
    "intermediate_size": 128, "vocab_size": 128, "image_size": 32,
    "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32,
}  # fmt: skip
DEVICE, CACHED, LENGTH = ("cuda", 512, 128) if GPU else ("cpu", 16, 8)
OURS = "hiptune, compiled"
_TOKENS = 4096
_MOST_SECONDS = 480  # for `optimize`
_DRAWS = 16  # of the inputs on which outputs are compared


class Options(NamedTuple):
    seconds: float | None
    tokens: int
    profile: bool
    tune_only: bool
    whole: bool  # whether `optimize` does all that it would for a user, so that its time can be judged


def main(
    only: Annotated[list[str] | None, typer.Argument(help=f"Any of {', '.join(CASES)}; all by default.")] = None,
    db: Annotated[Path, typer.Option(help="Problems that it already holds are not tuned again.")] = Path(
        "benchmark.db"
    ),
    seconds: Annotated[float | None, typer.Option(help="Each search's budget, if not the default.")] = None,
    tokens: Annotated[int, typer.Option(min=16, help="The most rows that a decoder is tuned for.")] = _TOKENS,
    profile: Annotated[bool, typer.Option(help="List each side's kernels.")] = False,
    tune_only: Annotated[bool, typer.Option(help="Only optimize, into the database.")] = False,
) -> None:
    """Exits with 1 if an output is wrong or a target is missed. With no GPU, a dry run on tiny models."""
    if unknown := set(only or ()) - set(CASES):
        raise typer.BadParameter(f"no such model: {', '.join(sorted(unknown))}")
    print(f"{machine()}, transformers {transformers.__version__}", flush=True)
    options = Options(
        seconds, tokens, profile, tune_only, GPU and not seconds and tokens >= _TOKENS and not db.exists()
    )
    spawn = multiprocessing.get_context("spawn")
    with serving(db) as service, tempfile.NamedTemporaryFile() as lock:
        runs = [spawn.Process(target=run, args=(it, service.url, lock.name, options), name=it) for it in only or CASES]
        for process in runs:
            process.start()
        for process in runs:
            process.join()
    if failed := [process.name for process in runs if process.exitcode]:
        print(f"\nFailed or missed: {', '.join(failed)}")
        raise typer.Exit(1)


def run(name: str, url: str, lock: str, options: Options) -> None:
    """One model's rows, in a process of its own."""
    set_up()
    set_up_compiler()
    case = CASES[name]
    with gpu_in_turns(lock):
        model = build(case)
        with Client(url) as client:
            ours, took = optimized(client, case, model, options)
        print(f"\n{name}, optimized in {took:.0f} s\n{hiptune.torch.report(ours)}")
        passed = [not options.whole or verdict(f"{name}, the time allowed over that taken", _MOST_SECONDS / took, 1)]
        passed += [
            measure(name, model, ours, batch, options.profile) for batch in case.batches if not options.tune_only
        ]
    sys.exit(0 if all(passed) else 1)


def set_up_compiler() -> None:
    torch._dynamo.config.recompile_limit = 16  # all sides and batches share the code of one `forward`
    # PyTorch 2.11 claims to be exporting whenever it compiles. transformers then gives BERT and ViT a mask that no
    # fused attention takes, and both sides would spend half their time on attention in fp32.
    masking_utils.is_torchdynamo_exporting = lambda: False


@contextmanager
def gpu_in_turns(lock: str) -> Iterator[None]:
    """Holds the GPU except while `torch.compile` traces and compiles, which takes most of a run and needs one core."""

    def release() -> None:
        if GPU:
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
        sys.stdout.flush()
        fcntl.flock(file, fcntl.LOCK_UN)

    def on_compile(action: Callable[[], None], args: CallbackArgs) -> None:
        if args.callback_trigger is CallbackTrigger.DYNAMO:  # Triton's autotuning times kernels, so it holds the GPU
            action()

    with Path(lock).open() as file:
        acquire = partial(fcntl.flock, file, fcntl.LOCK_EX)
        torch._dynamo.on_compile_start(partial(on_compile, release))
        torch._dynamo.on_compile_end(partial(on_compile, acquire))
        acquire()
        yield
        release()


def build(case: Case) -> nn.Module:
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(case.kind, **case.config | ({} if GPU else _TINY))
    auto = transformers.AutoModelForCausalLM if case.decodes else transformers.AutoModel
    with torch.device(DEVICE):
        return auto.from_config(config, dtype=torch.bfloat16).eval()


def drawn(case: Case, config: Any, batch: int, length: int = 1) -> Tensor:
    if case.kind == "vit":
        return torch.randn(batch, 3, config.image_size, config.image_size, device=DEVICE, dtype=torch.bfloat16)
    return torch.randint(config.vocab_size, (batch, length if case.decodes else LENGTH), device=DEVICE)


def optimized(client: Client, case: Case, model: nn.Module, options: Options) -> tuple[nn.Module, float]:
    budget = {"seconds": options.seconds} if options.seconds else None if GPU else {"trials": 1}
    tokens = (1, options.tokens if GPU else 16) if case.decodes else None
    example, started = drawn(case, model.config, case.batches[0], 8), time.monotonic()
    ours = hiptune.torch.optimize(
        model, example, tokens=tokens, weights=case.weights, client=client, budget=budget, keep_slower=not GPU
    )
    return ours, time.monotonic() - started


def step(case: Case, model: nn.Module, x: Tensor, compiled: bool = True) -> Callable[[], Tensor]:
    """One forward pass on what `x` then holds. A decoder's is for the last token that its static cache has room for."""
    config, dtype = model.config, model.dtype
    forward = torch.compile(model, fullgraph=True, dynamic=False) if compiled else model
    if not case.decodes:
        return lambda: forward(x.to(dtype) if x.is_floating_point() else x).last_hidden_state
    cache, generator = transformers.StaticCache(config, CACHED), torch.Generator(DEVICE).manual_seed(0)
    shape = (2, len(x), config.num_key_value_heads, CACHED - 1, config.head_dim)
    for layer in range(config.num_hidden_layers):
        cache.update(*torch.randn(shape, generator=generator, device=DEVICE).bfloat16().to(dtype), layer)
    lengths = [layer.cumulative_length for layer in cache.layers]
    filled = [length.clone() for length in lengths]
    # Older releases have another name for it, and would ignore this one.
    keyword = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"

    def decode() -> Tensor:
        torch._foreach_copy_(lengths, filled)
        return forward(x, **{keyword: cache}, use_cache=True).logits

    return decode


def baselines(case: Case, model: nn.Module, x: Tensor) -> dict[str, Callable[[], Tensor]]:
    """With experts, one for each of transformers' own implementations that a graph can capture."""
    if "num_experts" not in case.config:
        return {COMPILED: step(case, model, x)}
    sides = {}
    for experts in ("grouped_mm", "batched_mm"):
        twin = copy.deepcopy(model, {id(parameter): parameter for parameter in model.parameters()})
        twin.set_experts_implementation(experts)
        sides[f"{COMPILED}, {experts}"] = step(case, twin, x)
    return sides


class WideLinear(nn.Module):
    """Widens a layer's weights for each call, since a large model's would not fit beside those that are timed."""

    def __init__(self, layer: nn.Linear | QuantizedLinear) -> None:
        super().__init__()
        self.layers = (layer,)  # which keeps it from being a submodule

    def forward(self, x: Tensor) -> Tensor:
        (layer,) = self.layers
        weight = layer.weights.expanded(x.dtype) if isinstance(layer, QuantizedLinear) else layer.weight.to(x.dtype)
        return functional.linear(x, weight, None if layer.bias is None else layer.bias.to(x.dtype))


def widened(model: nn.Module, source: nn.Module) -> nn.Module:
    """`model` in fp32, with the linear layers' weights of `source`, which may have rounded them."""
    layers = [(name, it) for name, it in model.named_modules() if isinstance(it, nn.Linear)]
    wide = copy.deepcopy(model, {id(it): WideLinear(source.get_submodule(name)) for name, it in layers}).float()
    if hasattr(wide.config, "num_experts"):
        wide.set_experts_implementation("eager")
    return wide


def errors(case: Case, wide: nn.Module, sides: dict[str, Callable[[], Tensor]], x: Tensor) -> dict[str, float]:
    """Of the worst row. With experts it is the lower quartile, since any rounding sends some tokens to other ones."""
    exact, rows = step(case, wide, x, compiled=False), {side: [] for side in sides}
    for _ in range(_DRAWS if case.decodes else 1):
        x.copy_(drawn(case, wide.config, len(x)))
        expected = exact()
        for side, call in sides.items():
            rows[side].append(((call() - expected).norm(dim=-1) / expected.norm(dim=-1)).flatten())
    return {
        side: float(torch.cat(it).quantile(0.25 if "num_experts" in case.config else 1)) for side, it in rows.items()
    }


def measure(name: str, model: nn.Module, ours: nn.Module, batch: int, profile: bool) -> bool:
    case, x = CASES[name], drawn(CASES[name], model.config, batch)
    theirs, mine = baselines(case, model, x), {OURS: step(case, ours, x)}
    sides, outputs = theirs | mine, {}  # on a GPU, the outputs are those that the timed graphs write
    times, calls = timed({side: partial(lambda it: outputs.update({it: sides[it]()}), side) for side in sides})

    def replayed(side: str) -> Tensor:
        calls[side]()
        return outputs[side]

    apart = errors(case, widened(model, model), {side: partial(replayed, side) for side in theirs}, x)
    apart |= errors(case, widened(model, ours if case.weights else model), {OURS: partial(replayed, OURS)}, x)
    best = min(theirs, key=times.__getitem__)
    right = apart[OURS] <= ERROR_RATIO * max(apart[best], torch.finfo(torch.bfloat16).eps)
    print(f"\n{f'{name}, batch {batch}':<30}{'µs':>10}{'speed-up':>10}{'from fp32':>12}")
    for side, us in times.items():
        wrong = "  WRONG" if side == OURS and not right else ""
        print(f"{side:<30}{us:>10.1f}{times[best] / us:>9.2f}×{apart[side]:>12.1e}{wrong}")
    eager = wall_us([step(case, it, x, compiled=False) for it in (model, ours)])
    print(f"Eager and with the host's time, the model takes {eager[0]:.0f} µs, and the optimized one {eager[1]:.0f}.")
    counts = hiptune.torch.report(ours).calls.values()
    print(f"{sum(it.tuned for it in counts)} calls ran tuned, and {sum(it.fallen_back for it in counts)} fell back.")
    for side in (best, OURS) if profile else ():
        print_kernels(side, calls[side])
    return (not GPU or verdict(f"{name}, batch {batch}", times[best] / times[OURS], case.target)) and right


if __name__ == "__main__":
    typer.run(main)
