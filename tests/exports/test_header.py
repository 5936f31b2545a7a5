"""Exported headers, built into one program of two translation units."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from hiptune.devices.backends import discover
from hiptune.devices.cpu.compiler import HostCompiler
from hiptune.devices.targets import describe
from hiptune.exports.header import header
from hiptune.kernels import registry
from hiptune.model.ops import parse_problem
from hiptune.model.plan import BufferArg, Launch, ScalarArg
from tests import oracle
from tests.conftest import REQUIRE_COMPILERS
from tests.devices import doubles
from tests.exports.stored import genuine, ranged
from tests.running import FORWARD, compiled, device_for, poisoned, strided
from tests.service.bare import AMD, NVIDIA

HERE = Path(__file__).parent
STRICT = ["-std=c++17", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-pthread"]
WAYS = ["direct", "thread", "graph"]

# Each is a problem, a template, and a parameter that must be above its least value.
FMA = {
    "plain": ({"op": "gemm", "shape": "40x24x20", "bias": True, "beta": 1, "ldc": 32}, "tiled_gemm", None),
    "split": ({"op": "gemm", "shape": "16x16x1024"}, "tiled_gemm", "split_k"),
    "bytes": ({"op": "gemm", "shape": "40x24x20", "dtype": "int8", "constant_weights": True}, "tiled_gemm", None),
    "packed": ({"op": "conv", "shape": "1x4x5x5,6x4x3x3", "constant_weights": True}, "implicit_gemm", "repack"),
    "experts": ({"op": "moe", "shape": "9x8x4x2x3", "activation": "relu"}, "moe_fma", None),
}
BYTES = {"op": "gemm", "shape": "256x128x256", "trans_b": True}
HOPPER = {
    "tiled": ({"op": "gemm", "shape": "512x256x512", "dtype": "fp16"}, "hopper_wgmma", "cluster_m"),
    "windows": (
        {"op": "conv", "shape": "2x64x18x14,64x64x3x3", "pad": 1, "stride": [2, 1], "layout": "nhwc", "dtype": "fp16"},
        "hopper_wgmma",
        None,
    ),
    "gated": (
        BYTES | {"dtype": "fp8_e4m3", "a_scale": "row", "b_scale": "column", "gated": True},
        "hopper_wgmma",
        None,
    ),
    "integers": (BYTES | {"dtype": "int8"}, "hopper_wgmma", None),
}
# Each is a range, a template, and the ends of its spans.
FMA_RANGE = ({"op": "gemm", "shape": "40x10x20", "m_min": 2, "constant_weights": True}, "tiled_gemm", [(2, 8), (9, 40)])
HOPPER_EXPERTS = (
    {"op": "moe", "shape": "256x128x64x4x3", "m_min": 2, "dtype": "bf16"},
    "moe_wgmma",
    [(2, 64), (65, 256)],
)
HOPPER_RANGE = (BYTES | {"dtype": "fp16", "m_min": 2}, "hopper_wgmma", [(2, 64), (65, 256)])


def planned(case, device, build):
    """The first config that fits the case, with the binary that `build` makes of its source and plan."""
    fields, name, raised = case
    problem = parse_problem(fields)
    [(template, space)] = registry.spaces(problem, device, [name]).items()
    least = 0 if raised == "repack" else 1
    config = next(it for it in map(space.config, range(len(space))) if not raised or it[raised] > least)
    program = template.program(problem, device, config)
    artifact = genuine(fields, 0, device, template=name, config=config, **dict(program.plan))
    return artifact.model_copy(update={"binary": build(program)})


def planned_range(case, device, build):
    fields, name, ends = case
    return ranged(parse_problem(fields), device, name, {(m_min, m): {m: 1.0} for m_min, m in ends}, build)


def changed(artifact, **fields):
    return artifact.model_copy(update={"result": artifact.result.model_copy(update=fields)})


def build_host(folder, artifacts, api, command, libraries=(), device=0):
    for name, artifact in artifacts.items():
        (folder / f"{name}.hpp").write_text(header(artifact, name))
    lines = [f'#include "{name}.hpp"' for name in artifacts]
    lines += [f"#define API(name) {api}##name", f"#define DEVICE {device}"]
    bound = [f"BOUND_CASE(hiptune_{name})" for name, it in artifacts.items() if it.result.problem.constant_operands]
    lines += ["#define BOUND_CASES " + " ".join(bound)]
    lines += ["#define CASES " + " ".join(f"CASE(hiptune_{name})" for name in artifacts), ""]
    (folder / "cases.h").write_text("\n".join(lines))
    sources = [HERE / "host.cpp", HERE / "other_unit.cpp"]
    subprocess.run([*command, f"-I{folder}", *sources, *libraries, "-o", folder / "host"], check=True)


def run_host(folder, name, result, ways, **environment):
    """Gives the inputs by name, and what the program printed."""
    random, inputs = np.random.default_rng(0), {}
    for number, operand in enumerate(result.operands):
        memory = poisoned(operand)
        if operand.name != "out":
            inputs[operand.name] = strided(memory, operand)[...] = random.integers(-2, 3, operand.shape)
        (folder / str(number)).write_bytes(memory.tobytes())
    (folder / str(len(result.operands))).write_bytes(b"\xff" * (result.workspace_bytes + result.packed_bytes))
    command = [folder / "host", f"hiptune_{name}", *ways]
    environment["HALF_ALIGNMENT"] = str(min(operand.alignment for operand in result.operands) // 2)
    done = subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return inputs, done.stdout


def assert_right(folder, result, inputs, ways):
    out = result.operands[-1]
    expected = poisoned(out)
    strided(expected, out)[...] = oracle.compute(result.problem, inputs)
    for way in ways:
        np.testing.assert_array_equal(
            np.fromfile(folder / way, expected.dtype).astype(float), expected.astype(float), way
        )


def assert_range_is_right(folder, name, result, m, **environment):
    inputs, _ = run_host(folder, name, result, WAYS, M=str(m), **environment)
    out = result.operands[-1]
    expected = poisoned(out)
    strided(expected, out)[:, :m] = oracle.compute(result.problem, inputs)[:, :m]
    for way in WAYS:
        np.testing.assert_array_equal(np.fromfile(folder / way, expected.dtype), expected, way)


@pytest.fixture
def hip_compiler():
    command = [
        "c++",
        *STRICT,
        "-D__HIP_PLATFORM_AMD__",
        "-isystem",
        f"{os.environ.get('ROCM_PATH', '/opt/rocm')}/include",
    ]
    probe = [*command, "-E", "-x", "c++", "-include", "hip/hip_runtime_api.h", os.devnull]
    if not shutil.which("c++") or subprocess.run(probe, capture_output=True).returncode:
        (pytest.fail if REQUIRE_COMPILERS else pytest.skip)("needs HIP's headers: Debian has them in libamdhip64-dev")
    return command


@pytest.fixture(scope="module")
def cuda_includes():
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    steps = subprocess.run(["nvcc", "--dryrun", "-c", "any.cpp"], capture_output=True, text=True, check=True).stderr
    return steps.partition('INCLUDES="-I')[2].partition('"')[0] or "/usr/include"


@pytest.mark.hiprtc
def test_a_hip_header_links_with_the_real_runtime(tmp_path, hip_compiler):
    device = describe("gfx942:sramecc+:xnack-")
    artifact = planned(FMA["split"], device, lambda program: compiled(device, program.source))
    assert "// Target    gfx942:sramecc+:xnack-. " in header(artifact, "split")
    (tmp_path / "split.hpp").write_text(header(artifact, "split"))
    call = "hiptune_split::launch(nullptr, p, p, p, p)"
    (tmp_path / "main.cpp").write_text(f'#include "split.hpp"\nint main(int, char** p) {{ return {call}; }}')
    libraries = [f"-L{os.environ.get('ROCM_PATH', '/opt/rocm')}/lib", "-lamdhip64", "-Wl,--allow-shlib-undefined"]
    subprocess.run([*hip_compiler, "main.cpp", *libraries], cwd=tmp_path, check=True)
    assert artifact.binary in (tmp_path / "a.out").read_bytes()


def test_hip_headers_give_the_right_answers_on_the_double(tmp_path, hip_compiler):
    cpu = device_for(FORWARD).info

    def for_the_double(program):
        counts = {launch.kernel: len(launch.args) for launch in program.plan.launches}
        marks = [f'extern "C" __global__ const int {kernel}_args = {count};' for kernel, count in counts.items()]
        return compiled(cpu, "\n".join([program.source, *marks]))

    artifacts = {
        name: changed(planned(case, cpu, for_the_double), device=AMD.device.identity) for name, case in FMA.items()
    }
    assert [len(artifact.result.launches) for artifact in artifacts.values()] == [1, 2, 1, 2, 4]
    spans = changed(planned_range(FMA_RANGE, cpu, for_the_double), device=AMD.device.identity)
    fibers = tmp_path / "fibers.so"
    fibers.write_bytes(HostCompiler().runtime())
    libraries = ["-Wl,--no-as-needed", fibers, doubles.built("hip")]
    build_host(tmp_path, artifacts | {"spans": spans}, "hip", hip_compiler, libraries, device=1)
    assert spans.result.packed_bytes
    for m, binding in ((2, {}), (8, {"BOUND": "1"}), (9, {}), (27, {"BOUND": "1"}), (0, {})):
        assert_range_is_right(tmp_path, "spans", spans.result, m, **binding)
    for m in (-1, 1, 41):
        run_host(tmp_path, "spans", spans.result, ["refused"], M=str(m))
    for name, artifact in artifacts.items():
        ways = ["idle_device", *WAYS, "idle_device", "bad_pointers"]
        inputs, _ = run_host(tmp_path, name, artifact.result, ways)
        assert_right(tmp_path, artifact.result, inputs, WAYS)
        assert set((tmp_path / "bad_pointers").read_bytes()) == {0xFF}
        if artifact.result.problem.constant_operands:
            inputs, _ = run_host(tmp_path, name, artifact.result, WAYS, BOUND="1")
            assert_right(tmp_path, artifact.result, inputs, WAYS)


def as_the_double_prints(launch, result):
    names = [*(operand.name for operand in result.operands), "workspace"]

    def value(arg):
        if arg.kind == "scalar":
            return arg.value
        name, start = ("workspace", result.workspace_bytes) if arg.name == "packed" else (arg.name, 0)
        address = (names.index(name) + 1 << 32) + start + arg.offset
        if arg.kind == "buffer":
            return address
        kind = {"fp8_e4m3": 0, "int8": 0, "int32": 3, "fp16": 6, "bf16": 9}[arg.dtype]
        swizzle, promotion = {32: 1, 64: 2, 128: 3}[arg.swizzle_bytes], 3
        walk = arg.im2col
        steps = [[1, *walk.stride, 1], walk.lower, walk.upper] if walk else [[1] * len(arg.extents)]
        return [address, *map(list, [[kind, 0, swizzle, promotion, 0], arg.extents, arg.strides, arg.box, *steps])]

    return launch.model_dump(mode="json", exclude={"binds", "by_m"}) | {"args": [value(arg) for arg in launch.args]}


@pytest.fixture(scope="module")
def cuda_artifacts():
    artifacts = {name: planned(case, NVIDIA.device, lambda _: b"\x7fELF!") for name, case in (FMA | HOPPER).items()}
    launches = [launch for artifact in artifacts.values() for launch in artifact.result.launches]
    assert any(it.shared_bytes > 48 * 1024 and it.cluster != (1, 1, 1) and it.early_start for it in launches)
    maps = [arg for it in launches for arg in it.args if arg.kind == "tensor_map"]
    assert {bool(arg.im2col) for arg in maps} == {False, True}
    assert any(arg.dtype == "fp8_e4m3" and sum(side > 1 for side in arg.box) > 2 for arg in maps)
    # What no template of ours asks for, and text that must not become code.
    hostile = 'x\n#error */ "µ" \\'
    args = (ScalarArg(value=-(2**63)), ScalarArg(value=7), BufferArg(name=hostile, offset=2**31))
    large = Launch(kernel="odd-1", grid=(16, 2, 3), block=(4, 5, 6), cluster=(16, 1, 1), shared_bytes=2**17, args=args)
    plain = artifacts["plain"].result
    artifacts["odd"] = changed(
        artifacts["plain"],
        operands=(plain.operands[0].model_copy(update={"name": hostile}), plain.operands[-1]),
        launches=(
            large,
            large.model_copy(update={"shared_bytes": 8}),
            Launch(**dict(large) | {"kernel": "bare", "args": ()}),
        ),
        compiler=hostile,
        template=hostile,
        config={hostile: 1},
    )
    return artifacts


def test_cuda_headers_make_the_calls_that_their_plans_describe(tmp_path, cuda_includes, cuda_artifacts):
    double = Path(doubles.__file__).with_name("cudart.cpp")
    cases = {"spans": HOPPER_RANGE, "layer": HOPPER_EXPERTS}
    ranges = {name: planned_range(case, NVIDIA.device, lambda _: b"\x7fELF!") for name, case in cases.items()}
    command = ["c++", *STRICT, "-isystem", cuda_includes]
    build_host(tmp_path, cuda_artifacts | ranges, "cuda", command, [double])
    for name, m in (("spans", 64), ("spans", 133), ("layer", 133)):
        result = ranges[name].result
        span = result.nearest_span(m)
        assert any(arg.kind == "tensor_map" and arg.by_m for launch in span.launches for arg in launch.args)
        launches = [launch for it in (*result.spans, span) for launch in it.launches]
        kinds = {launch.kernel: "".join(arg.kind[0] for arg in launch.args) for launch in launches}
        _, printed = run_host(tmp_path, name, result, ["direct"], M=str(m), **kinds)
        launches = [as_the_double_prints(launch.at(m), result) for launch in span.launches]
        assert [json.loads(line) for line in printed.splitlines()] == ["load", "load", *launches]
    for name, artifact in cuda_artifacts.items():
        result = artifact.result
        kinds = {launch.kernel: "".join(arg.kind[0] for arg in launch.args) for launch in result.launches}
        _, printed = run_host(tmp_path, name, result, ["bad_pointers", *reversed(WAYS)], **kinds)
        launches = [as_the_double_prints(launch, result) for launch in result.launches]
        assert [json.loads(line) for line in printed.splitlines()] == ["load", *launches * len(WAYS)]


@pytest.mark.nvrtc
def test_nvcc_links_cuda_headers_without_the_driver(tmp_path, cuda_includes):
    device, cases = NVIDIA.device, {"split": FMA["split"], "windows": HOPPER["windows"]}
    artifacts = {name: planned(case, device, lambda it: compiled(device, it.source)) for name, case in cases.items()}
    for name, artifact in artifacts.items():
        (tmp_path / f"{name}.hpp").write_text(header(artifact, name))
    calls = " + ".join(f"hiptune_{name}::launch(nullptr, p, p, p, p)" for name in artifacts)
    includes = "".join(f'#include "{name}.hpp"\n' for name in artifacts)
    (tmp_path / "main.cu").write_text(f"{includes}int main(int, char** p) {{ return {calls}; }}")
    subprocess.run(["nvcc", "-std=c++17", "-Werror=all-warnings", "main.cu"], cwd=tmp_path, check=True)
    program = (tmp_path / "a.out").read_bytes()
    assert all(artifact.binary in program for artifact in artifacts.values())


@pytest.fixture(scope="module")
def on_the_gpu(tmp_path_factory, cuda_includes):
    device, folder = discover("cuda")[0], tmp_path_factory.mktemp("host")
    cases = FMA | (HOPPER if device.arch == "sm_90" else {})
    artifacts = {name: planned(case, device, lambda it: compiled(device, it.source)) for name, case in cases.items()}
    case = HOPPER_RANGE if device.arch == "sm_90" else FMA_RANGE
    artifacts["spans"] = planned_range(case, device, lambda it: compiled(device, it.source))
    build_host(folder, artifacts, "cuda", ["nvcc", "-std=c++17"])
    return folder, artifacts


@pytest.mark.gpu("cuda")
@pytest.mark.parametrize(
    ("name", "ways"),
    [*((name, WAYS) for name in FMA | HOPPER), pytest.param("tiled", ["graph"], id="loads-in-a-capture")],
)
def test_cuda_headers_give_the_right_answers(on_the_gpu, name, ways):
    folder, artifacts = on_the_gpu
    if name not in artifacts:
        pytest.skip("needs a Hopper GPU")
    result = artifacts[name].result
    inputs, _ = run_host(folder, name, result, ways)
    assert_right(folder, result, inputs, ways)


@pytest.mark.gpu("cuda")
def test_a_cuda_header_of_a_range_gives_the_right_answers(on_the_gpu):
    folder, artifacts = on_the_gpu
    result = artifacts["spans"].result
    for m in (2, 37, result.problem.m - 1):
        assert_range_is_right(folder, "spans", result, m)
