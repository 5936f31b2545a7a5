"""What `--help` adds to a command's own words."""

from typing import Any

from typer.core import TyperGroup

from hiptune.cli.options import typed_words

EXAMPLES = {
    "serve": ["serve --port 8000", "serve --host 0.0.0.0 --tune-token $TOKEN --db tuned.db"],
    "worker": ["worker --url http://tuner:8000 --broker redis://tuner:6379 --token $TOKEN"],
    "backup": ["backup copy.db --db tuned.db"],
    "tune": [
        "tune gemm 4096x4096x4096 --dtype fp16 --trans-b",
        "tune conv 32x64x56x56,64x64x3x3 --pad 1 --layout nhwc --seconds 30 --force",
        "tune gemm 16x4096x4096 --trans-b --dtype fp8_e4m3 --a-scale row --b-scale column --compare",
        "tune --file train.log --url http://tuner:8000",
    ],
    "import": ["import train.log", "import model.onnx --onnx-dim batch=32 --json"],
    "best": ["best gemm 4096x4096x4096 --dtype fp16 --trans-b", "best gemm 200x256x256 --fallback nearest --json"],
    "results": ["results --op conv --dtype fp16", "results --all --limit 20 --url http://tuner:8000"],
    "jobs": ["jobs --state running --url http://tuner:8000"],
    "misses": ["misses --limit 10 --url http://tuner:8000"],
    "retune": ["retune --seconds 20"],
    "prune": ["prune --days 90 --dry-run"],
    "compile": ["compile gemm 1024x1024x1024 --dtype bf16 --arch gfx942 --out kernel"],
    "selftest": ["selftest --backend hip"],
    "export": ["export all.jsonl.gz", "export stem.hpp --result ID --name stem", "export trials.json --result ID"],
    "restore": ["restore all.jsonl.gz --url http://tuner:8000"],
}


class Program(TyperGroup):
    """Gives each command its examples, and shows a switch with no value, where typer would show Python's type."""

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        command = super().get_command(ctx, cmd_name)
        if command:
            _hide_types(command, ctx)
            if examples := EXAMPLES.get(cmd_name):
                command.epilog = "\n".join(["Examples:", *(f"hiptune {example}" for example in examples)])
        return command

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _hide_types(self, ctx)
        super().format_help(ctx, formatter)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        typed_words.set(tuple(args))
        return super().resolve_command(ctx, args)


def _hide_types(command: Any, context: Any) -> None:
    for parameter in command.get_params(context):
        if parameter.param_type_name == "argument":
            parameter.display_type_rich = lambda ctx: None  # an argument's metavar is its name, not its type
        elif parameter.is_flag:
            parameter.metavar = ""
        elif parameter.multiple:
            parameter.metavar = parameter.metavar or "VALUE"
