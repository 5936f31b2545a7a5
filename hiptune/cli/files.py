"""Writing a kernel as files, for a host that has neither Python nor the service."""

import hashlib
import json
from pathlib import Path
from typing import Any

from hiptune.cli.stores import Store
from hiptune.devices import targets
from hiptune.devices.base import CompileError
from hiptune.devices.child import Child, ChildError
from hiptune.devices.compile_pool import TIMEOUT_SECONDS
from hiptune.kernels import registry
from hiptune.model.device import DeviceInfo
from hiptune.model.errors import HiptuneError, invalid
from hiptune.model.modules import binaries_in
from hiptune.model.problem import Problem, as_range
from hiptune.model.result import Result

_SUFFIXES = {"hip": "hsaco", "cuda": "cubin", "cpu": "so"}


def write_kernel(
    store: Store, problem: Problem, arch: str, template: str | None, device: str | None, folder: Path
) -> tuple[dict[str, Any], list[Path]]:
    """Write the stored best for `arch`, or else the default. Gives the plan and the files."""
    known = store.devices()
    # A device that has tuned may be of an architecture that we have no nominal description of.
    name = arch.lower() if any(each.arch == arch.lower() for each in known) else targets.describe(arch).arch
    stored = _stored(store, problem, [each.key for each in known if each.arch == name], name, device)
    if stored and (template is None or stored.template_hashes.keys() == {template}):
        artifact, backend = store.artifact(stored), stored.device.backend
        plan, source, binary = stored.model_dump(mode="json"), artifact.source, artifact.binary
    elif as_range(problem):
        raise HiptuneError("m_min: a range has no default plan. Tune it first.", "not_tuned", "m_min")
    else:
        target = targets.describe(arch)
        (plan, source, binary), backend = _default(problem, target, template), target.backend
    binaries = {f"kernel.{_SUFFIXES[backend]}": binary}
    if stored and stored.spans:
        binaries = {f"kernel{at}.{_SUFFIXES[backend]}": it for at, it in enumerate(binaries_in(stored, binary))}
    contents = {
        folder / "kernel.hip": source.encode(),
        **{folder / name: content for name, content in binaries.items()},
        folder / "plan.json": f"{json.dumps(plan, indent=2)}\n".encode(),
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, content in contents.items():
            path.write_bytes(content)
    except OSError as error:
        raise invalid("out", f"cannot write to {folder}: {error.strerror}") from None
    return plan, list(contents)


def _stored(store: Store, problem: Problem, keys: list[str], arch: str, device: str | None) -> Result | None:
    if device and device not in keys:
        raise invalid("device", f"must be the key of a known {arch} device: {', '.join(keys) or 'none'}")
    found = [result for key in keys if device in (None, key) and (result := store.best(problem, key))]
    if len(found) > 1:
        tuned = ", ".join(result.device.key for result in found)
        raise invalid("device", f"is required, since this problem is tuned on each of {tuned}")
    return found[0] if found else None


def _default(problem: Problem, target: DeviceInfo, template: str | None) -> tuple[dict[str, Any], str, bytes]:
    candidate = registry.default_candidate(problem, target, (template,) if template else None)
    source = candidate.program.source
    # Not in this process: NumPy has loaded the system's C++ library, which may be older than ROCm needs.
    with Child("hiptune.devices.backends:compiler", target.backend) as compiler:
        try:
            binary = compiler.call("compile", source, target.target, timeout=TIMEOUT_SECONDS)
            version = compiler.call("__getattribute__", "version")
            options = compiler.call("options", target.target)
        except (CompileError, ChildError) as error:
            raise HiptuneError(f"The kernel did not compile for {target.target}:\n{error}", "failed") from None
    origin = {
        "problem": problem.model_dump(mode="json"),
        "device": target.identity.model_dump(mode="json"),
        "match": "default",
        "verified": False,
        "compiler": version,
        "compile_options": options,
        "source_sha256": hashlib.sha256(source.encode()).hexdigest(),
        "template": candidate.template.name,
        "config": candidate.config,
        "timing": None,
    }
    return candidate.program.plan.model_dump(mode="json") | origin, source, binary
