"""Writing a kernel as files, for a host that has neither Python nor the service."""

import hashlib
import json
from contextlib import closing
from pathlib import Path
from typing import Any

from hiptune.cli.stores import Store
from hiptune.devices import backends, targets
from hiptune.devices.base import CompileError
from hiptune.devices.compile_pool import CompilePool
from hiptune.kernels import registry
from hiptune.model.device import DeviceInfo
from hiptune.model.errors import HiptuneError, invalid
from hiptune.model.problem import Problem
from hiptune.model.result import Result

_BINARIES = {"hip": "kernel.hsaco", "cuda": "kernel.cubin", "cpu": "kernel.so"}


def write_kernel(
    store: Store, problem: Problem, arch: str, template: str | None, device: str | None, folder: Path
) -> tuple[dict[str, Any], list[Path]]:
    """Write the stored best for `arch`, or else the default. Gives the plan and the files."""
    target = targets.describe(arch)
    stored = _stored(store, problem, target, device)
    if stored and template in (None, stored.template):
        artifact = store.artifact(stored)
        plan, source, binary = stored.model_dump(mode="json"), artifact.source, artifact.binary
    else:
        plan, source, binary = _default(problem, target, template)
    contents = {
        folder / "kernel.hip": source.encode(),
        folder / _BINARIES[target.backend]: binary,
        folder / "plan.json": f"{json.dumps(plan, indent=2)}\n".encode(),
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, content in contents.items():
            path.write_bytes(content)
    except OSError as error:
        raise invalid("out", f"cannot write to {folder}: {error.strerror}") from None
    return plan, list(contents)


def _stored(store: Store, problem: Problem, target: DeviceInfo, device: str | None) -> Result | None:
    keys = [known.key for known in store.devices() if known.arch == target.arch]
    if device and device not in keys:
        raise invalid(
            "device", f"must be the key of a known {target.arch} device: {', '.join(keys) or 'none'}"
        )
    found = [result for key in keys if device in (None, key) and (result := store.best(problem, key))]
    if len(found) > 1:
        tuned = ", ".join(result.device.key for result in found)
        raise invalid("device", f"is required, since this problem is tuned on each of {tuned}")
    return found[0] if found else None


def _default(problem: Problem, target: DeviceInfo, template: str | None) -> tuple[dict[str, Any], str, bytes]:
    candidate = registry.default_candidate(problem, target, (template,) if template else None)
    compiler, source = backends.compiler(target.backend), candidate.program.source
    with closing(CompilePool(target.backend, target.target, workers=1)) as pool:
        try:
            binary = pool.submit(source).result()
        except CompileError as error:
            raise HiptuneError(
                f"The kernel did not compile for {target.target}:\n{error}", "failed"
            ) from None
    origin = {
        "problem": problem.model_dump(mode="json"),
        "device": target.identity.model_dump(mode="json"),
        "match": "default",
        "verified": False,
        "compiler": compiler.version,
        "compile_options": compiler.options(target.target),
        "source_sha256": hashlib.sha256(source.encode()).hexdigest(),
        "template": candidate.template.name,
        "config": candidate.config,
        "timing": None,
    }
    return candidate.program.plan.model_dump(mode="json") | origin, source, binary
