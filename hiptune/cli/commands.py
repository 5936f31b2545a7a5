"""The commands. Each imports its heavy parts itself, so that `--help` and `--url` start quickly."""

import json
from collections import Counter
from pathlib import Path
from textwrap import indent
from typing import Annotated, Any

import typer

from hiptune.cli import output
from hiptune.cli.app import app
from hiptune.cli.batches import retune_stale, tune_entries, tune_one
from hiptune.cli.importing import OnnxDims, import_entries
from hiptune.cli.options import Backend, Db, Device, Json, Seconds, Trials, Url, option
from hiptune.cli.problems import OptionalWords, Words, layout_alone, read_fields, with_problem_options
from hiptune.cli.stores import absent_database, open_existing, open_store, was_typed
from hiptune.model.errors import HiptuneError, invalid
from hiptune.model.job import TuneRequest, TuneSettings
from hiptune.model.miss import Fallback
from hiptune.model.ops import parse_problem
from hiptune.model.task import SamplerName


@app.command()
@with_problem_options
def tune(
    context: typer.Context,
    problem: OptionalWords = None,
    file: Annotated[str | None, option("file", "Tune every problem of this log or model.", metavar="FILE")] = None,
    onnx_dim: OnnxDims = None,
    trials: Trials = None,
    seconds: Seconds = None,
    template: Annotated[
        list[str] | None, option("template", "Search only this one. Repeatable.", metavar="NAME")
    ] = None,
    seed: Annotated[int | None, option("seed", "Seeds the search.", metavar="N")] = None,
    sampler: Annotated[SamplerName | None, option("sampler", "How to search.", case_sensitive=False)] = None,
    force: Annotated[bool, option("force", "Search even if a result is stored.")] = False,
    compare: Annotated[bool | None, option("compare", "Also time the vendor's library, through PyTorch.")] = None,
    device: Device = None,
    url: Url = None,
    db: Db = None,
    backend: Backend = "auto",
    as_json: Json = False,
    **fields: Any,
) -> None:
    """Find the fastest kernel for a problem, or for each of a file's, and store it."""
    with output.reported_errors(as_json):
        limits = {name: it for name, it in {"trials": trials, "seconds": seconds}.items() if it is not None}
        settings = {"templates": template, "seed": seed, "sampler": sampler, "device": device}
        settings |= {"force": force or None, "compare": compare}
        if not problem and file:
            given = TuneSettings.parse(
                {name: it for name, it in settings.items() if it is not None} | {"budget": limits}
            )
            entries = import_entries(file, layout_alone(fields), onnx_dim)
            with open_store(context, url, db, backend) as store:
                raise typer.Exit(0 if tune_entries(store, entries, given, as_json) else output.FAILURE)
        if not problem or was_typed(context, "file"):
            raise invalid("problem", "give either a PROBLEM, like gemm 512x512x512, or --file")
        body = read_fields(problem, fields | settings)
        if isinstance(written := body.get("budget", {}), dict | None):
            body["budget"] = (written or {}) | limits
        request = TuneRequest.parse(body)
        with open_store(context, url, db, backend) as store:
            result, stored = tune_one(store, request, as_json)
        output.print_result(result, as_json)
        if stored:
            typer.echo("A stored result answered, so nothing was searched. --force searches again.")


@app.command("import")
def import_file(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A log, list or ONNX model; - is standard input.")],
    layout: Annotated[str | None, option("layout", "nchw or nhwc, for every convolution.", metavar="NAME")] = None,
    onnx_dim: OnnxDims = None,
    as_json: Json = False,
) -> None:
    """Print the distinct problems of a log or a model with their counts, the heaviest first."""
    with output.reported_errors():  # not as JSON, so that whatever is printed imports again
        entries = import_entries(file, layout, onnx_dim)
    if as_json:
        for entry in entries:
            typer.echo(entry.model_dump_json())
    else:
        output.print_table(("count", "problem"), [(str(it.count), output.spelled(it.problem)) for it in entries])


@app.command()
@with_problem_options
def best(
    context: typer.Context,
    problem: Words,
    fallback: Annotated[
        Fallback | None, option("fallback", "On a miss, plan from the nearest tuned problem.", case_sensitive=False)
    ] = None,
    device: Device = None,
    url: Url = None,
    db: Db = None,
    backend: Backend = "auto",
    as_json: Json = False,
    **fields: Any,
) -> None:
    """Print the stored best for a problem."""
    with output.reported_errors(as_json):
        parsed = parse_problem(read_fields(problem, fields))
        with open_store(context, url, db) as store:
            if absent := absent_database(store, db):
                raise HiptuneError(f"There is no database at {absent}. `hiptune tune` makes one.", "not_tuned")
            result = store.best(parsed, device or (None if backend == "auto" else backend), fallback)
        if result is None:
            raise HiptuneError("This problem has not been tuned. `hiptune tune` does that.", "not_tuned")
        output.print_result(result, as_json)


@app.command()
def retune(
    context: typer.Context,
    trials: Trials = None,
    seconds: Seconds = None,
    device: Device = None,
    url: Url = None,
    db: Db = None,
    backend: Backend = "auto",
    as_json: Json = False,
) -> None:
    """Tune again every best result that is stale, or older than a template that serves it."""
    with output.reported_errors(as_json):
        settings = TuneSettings.parse({"budget": {"trials": trials, "seconds": seconds}, "device": device})
        with open_existing(context, url, db, backend) as store:
            all_fresh = retune_stale(store, settings, as_json)
    if not all_fresh:
        raise typer.Exit(output.FAILURE)


@app.command("compile")
@with_problem_options
def compile_kernel(
    context: typer.Context,
    problem: Words,
    arch: Annotated[str, option("arch", "The target, like gfx942 or sm_90.", metavar="NAME")],
    out: Annotated[Path, option("out", "The folder to write to.", metavar="FOLDER")],
    template: Annotated[str | None, option("template", "Use this template.", metavar="NAME")] = None,
    device: Annotated[
        str | None, option("device", "A device key, where several have the result.", metavar="KEY")
    ] = None,
    url: Url = None,
    db: Db = None,
    as_json: Json = False,
    **fields: Any,
) -> None:
    """Write the source, binary and plan of the stored best or the default. Needs no GPU."""
    from hiptune.cli.files import write_kernel

    with output.reported_errors(as_json):
        parsed = parse_problem(read_fields(problem, fields))
        with open_store(context, url, db) as store:
            plan, paths = write_kernel(
                store, parsed, arch, template and template.lower(), device and device.lower(), out
            )
            if db and (absent := absent_database(store, db)):
                typer.echo(f"There is no database at {absent}, so no stored result was used.", err=True)
        if as_json:
            typer.echo(json.dumps(plan))
        else:
            origin = "stored best" if plan["match"] == "exact" else "default config, neither tuned nor verified"
            typer.echo("\n".join([f"{plan['template']}: {origin}", *map(str, paths)]))


@app.command()
def selftest(
    backend: Backend = "auto",
    ordinal: Annotated[int, option("ordinal", "Which of several GPUs.", min=0, metavar="N")] = 0,
    as_json: Json = False,
) -> None:
    """Verify every template on this machine's device."""
    from hiptune.devices.backends import survey
    from hiptune.tuner.selftest import selftest

    with output.reported_errors(as_json):
        devices, passed_over, missed_gpu = survey(backend)
        if missed_gpu:
            advice = f"This machine has a GPU that cannot be used; --backend {devices[0].backend} tests without it."
            raise HiptuneError(" ".join([*passed_over, advice]), "unavailable")
        if ordinal >= len(devices):
            raise invalid("ordinal", f"must be below {len(devices)}, the number of devices")
        for reason in passed_over:
            typer.echo(reason, err=True)
        outcomes = Counter[str]()
        table = None if as_json else output.Table(("outcome", "template", "problem"), (13, 16))
        for problem, trial in selftest(devices[ordinal], ordinal):
            outcomes[trial.outcome] += 1
            if table:
                table.print_row((trial.outcome, trial.template, output.spelled(problem)))
                if trial.detail:
                    typer.echo(indent(trial.detail, "    "))
            else:
                typer.echo(json.dumps({"problem": problem.model_dump(mode="json")} | trial.model_dump(mode="json")))
        if not as_json:
            typer.echo(f"{outcomes['ok']} of {outcomes.total()} checks passed on {devices[ordinal].key}.")
        if outcomes["ok"] < outcomes.total():
            raise typer.Exit(output.FAILURE)
