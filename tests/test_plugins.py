"""The example plugin as pip installs it, and packages that are broken or gone."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from configparser import ConfigParser
from contextlib import closing, contextmanager
from pathlib import Path
from random import Random

import numpy as np
import pytest

from hiptune import Client, HiptuneError, plugin
from hiptune.cli import commands
from hiptune.db import fleet, jobs
from hiptune.db.database import Database
from hiptune.devices.targets import describe
from hiptune.kernels import registry
from hiptune.model import ops, plugins
from hiptune.model.job import TuneRequest, TuneSettings, WorkerInfo
from hiptune.model.ops import parse_problem
from hiptune.model.plugin_op import RESERVED_FIELDS
from hiptune.model.result import Result
from hiptune.tuner import selftest
from hiptune.tuner.check import check_all
from hiptune.tuner.verifier_source import verifier_source
from tests import code_object
from tests.running import FORWARD, compiled, device_for
from tests.service.running import GEMM, PATIENCE, Served, no_settings_from_outside  # noqa: F401

ROOT = Path(__file__).parents[1]
VOLUME = {"op": "cost_volume", "shape": "2x5x3x20", "disparities": 7}
SHALLOW = {"op": "gemm", "shape": "21x12x3", "bias": True, "beta": 1, "activation": "relu"}


def forget_plugins():
    for cached in (plugins.installed, ops._added_types, registry.templates):
        cached.cache_clear()


@contextmanager
def visible(*folders):
    """As if the packages in these folders were installed, for this process and those that it starts."""
    with pytest.MonkeyPatch.context() as patch:
        for folder in folders:
            patch.syspath_prepend(folder)
            patch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        forget_plugins()
        try:
            yield
        finally:
            forget_plugins()
            for name in [name for name in sys.modules if name.partition(".")[0] in ("small", "hiptune_stereo")]:
                del sys.modules[name]


def hiptune(*arguments):
    command = [sys.executable, "-m", "hiptune", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    source = shutil.copytree(ROOT / "examples/plugin", folder / "source")  # a build litters its folder
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", "install", *offline, "--target", folder / "site", source], check=True)
    return folder / "site"


@pytest.fixture
def example(site):
    with visible(site):
        yield


@pytest.fixture(scope="module")
def tuned(site, tmp_path_factory):
    """A server with the plugin, and its results for the new op and for the added GEMM template."""
    with visible(site):
        served = Served(tmp_path_factory.mktemp("plugin-server") / "hiptune.db")
    with served:
        volume = served.tune(VOLUME | {"budget": {"trials": 3}})
        yield served, volume, served.tune(SHALLOW | {"templates": ["shallow_gemm"]})


def test_the_service_tunes_and_serves_a_new_op(tuned):
    served, volume, _ = tuned
    assert (volume["template"], volume["verified"], volume["search"]["failed"]) == ("sliding_volume", True, 0)
    assert served.http.get("/best", params=VOLUME).json() == volume
    assert served.http.get("/results?op=cost_volume").json()["items"] == [volume]
    refusal = served.http.post("/tune", json=VOLUME | {"disparities": 21})
    assert (refusal.status_code, refusal.json()["field"]) == (422, "disparities")


def test_the_service_describes_what_a_plugin_adds(tuned):
    http = tuned[0].http
    assert {"sliding_volume", "shallow_gemm", "tiled_gemm"} <= {it["name"] for it in http.get("/templates").json()}
    assert {it["name"] for it in http.get("/templates", params=SHALLOW).json()} == {"shallow_gemm", "tiled_gemm"}
    (only,) = http.get("/templates", params=VOLUME).json()
    assert only["space"]["choices"]["vector"] == [1, 2, 4]
    schemas = http.get("/openapi.json").json()["components"]["schemas"]
    assert {"disparities", "shape", "budget"} <= schemas["TuneCostVolume"]["properties"].keys()


def test_the_kernels_match_numpy(tuned, example):
    random = np.random.default_rng(0)
    left, right = random.standard_normal((2, 2, 5, 3, 20), np.float32)
    expected = np.zeros((2, 7, 3, 20))
    for d in range(7):
        expected[:, d, :, d:] = (left[..., d:] * right[..., : 20 - d]).sum(axis=1)
    a, b, bias, addend = (random.standard_normal(shape, np.float32) for shape in ((21, 3), (3, 12), 12, (21, 12)))
    with Client(tuned[0].url) as client:
        np.testing.assert_allclose(client.kernel(VOLUME)(left.copy(), right.copy()), expected, atol=1e-5)
        kernel = client.kernel(SHALLOW)
    assert kernel.result.template == "shallow_gemm"
    np.testing.assert_allclose(kernel(a, b, bias, addend), np.maximum(a @ b + bias + addend, 0), atol=1e-5)


def test_the_command_line_tunes_a_new_op(example, tmp_path):
    options = ["--disparities", 7, "--trials", 1, "--backend", "cpu", "--db", tmp_path / "hiptune.db"]
    done = hiptune("tune", "cost_volume", VOLUME["shape"], *options)
    assert "cost_volume n=2 c=5 height=3 width=20 disparities=7" in done.stdout, done.stderr
    assert "sliding_volume" in done.stdout


def test_the_examples_are_right_in_other_dtypes_shapes_and_configs(example):
    device, random, cases = device_for(FORWARD).info, Random(0), []
    for name, fields in [
        ("sliding_volume", {"op": "cost_volume", "shape": "3x9x2x13", "disparities": 13, "dtype": "fp64"}),
        ("sliding_volume", {"op": "cost_volume", "shape": "1x6x11x48", "disparities": 19, "dtype": "fp16"}),
        ("sliding_volume", {"op": "cost_volume", "shape": "1x1x1x8", "disparities": 1, "dtype": "bf16"}),
        ("shallow_gemm", {"op": "gemm", "shape": "37x24x8", "lda": 9, "ldc": 28, "alpha": 2, "dtype": "bf16"}),
    ]:
        problem = parse_problem(fields)
        ((template, space),) = registry.spaces(problem, device, [name]).items()
        for config in map(space.config, (0, random.randrange(len(space)))):
            cases.append((problem, registry.Candidate(template, config, template.program(problem, device, config))))
    assert [entry.failure for entry in check_all(cases, device)] == [None] * len(cases)


def test_the_first_releases_example_runs_unchanged(tmp_path):
    """Its files are those of that release, and must never be edited."""
    released = shutil.copytree(ROOT / "tests/plugins/released", tmp_path / "plugin")
    project = tomllib.loads((released / "pyproject.toml").read_text())["project"]
    (info := released / "hiptune_stereo-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: hiptune-stereo\nVersion: 1.0\n")
    entries = ConfigParser()
    entries.read_dict(project["entry-points"])
    with (info / "entry_points.txt").open("w") as file:
        entries.write(file)
    with visible(released):
        device, cases = device_for(FORWARD).info, []
        for name, fields in [("sliding_volume", VOLUME | {"dtype": "fp16"}), ("shallow_gemm", SHALLOW)]:
            problem = parse_problem(fields)
            cases.append((problem, registry.default_candidate(problem, device, [name])))
            assert cases[-1][1].template.file.is_relative_to(released)
        assert [entry.failure for entry in check_all(cases, device)] == [None, None]
        for later in ({"gated": True}, {"dtype": "fp8_e4m3"}, {"dtype": "fp16", "out_dtype": "fp32"}):
            assert "shallow_gemm" not in {it.name for it in registry.spaces(parse_problem(SHALLOW | later), device)}


def test_a_plugins_reference_rejects_a_wrong_kernel(example):
    device, problem = device_for(FORWARD).info, parse_problem(VOLUME)
    right = registry.default_candidate(problem, device)
    source = right.program.source.replace("for (int c = 0; c < C;", "for (int c = 1; c < C;")
    wrong = registry.Candidate(right.template, right.config, right.program.model_copy(update={"source": source}))
    (entry,) = check_all([(problem, wrong)], device)
    assert entry.failure.outcome == "wrong_result"


@pytest.mark.parametrize(
    "arch", [pytest.param("gfx942", marks=pytest.mark.hiprtc), pytest.param("sm_90", marks=pytest.mark.nvrtc)]
)
def test_the_examples_compile_for_gpus(example, tmp_path, arch):
    fields = {"op": "cost_volume", "shape": "4x32x96x312", "disparities": 48, "dtype": "fp16"}
    done = hiptune("compile", json.dumps(fields), "--arch", arch, "--out", tmp_path, "--db", tmp_path / "none.db")
    assert done.returncode == 0, done.stderr
    device = describe(arch)
    gemm = registry.default_candidate(parse_problem(SHALLOW), device, ["shallow_gemm"]).program
    assert gemm.plan.launches[0].early_start == (arch == "sm_90")
    binaries = {
        "sliding_volume": (tmp_path / ("kernel.hsaco" if device.backend == "hip" else "kernel.cubin")).read_bytes(),
        "shallow_gemm": compiled(device, gemm.source),
    }
    for name, binary in binaries.items():
        if device.backend == "hip":
            assert code_object.kernels(binary)[name].scratch_bytes == 0
        else:
            assert f".text.{name}\0".encode() in binary
    assert b"compare" in compiled(device, verifier_source(parse_problem(fields)))


def test_a_client_without_the_plugin_is_told_so(tuned, monkeypatch):
    monkeypatch.setattr("hiptune.client.loading._modules", {})  # as in a process that has loaded no kernel
    served, volume, _ = tuned
    stored = Result.model_validate(volume)
    assert stored.model_dump(mode="json") == volume
    with Client(served.url) as client:
        for call in (client.tune, client.best, client.kernel):
            for problem in (VOLUME, stored.problem):
                with pytest.raises(HiptuneError, match="package") as refusal:
                    call(problem)
                assert refusal.value.field == "op"
        assert client.best(SHALLOW).template == "shallow_gemm"
        with pytest.raises(HiptuneError, match="'shallow_gemm' is not installed here"):
            client.kernel(SHALLOW)


def test_a_queued_job_whose_plugin_is_gone_fails_and_holds_up_no_other(site, tmp_path):
    worker = WorkerInfo(id="amd", device=describe("gfx942"))
    with closing(Database(tmp_path / "hiptune.db")) as database, database.write() as db:
        fleet.announce(db, worker)
        with visible(site):
            volume, gemm = (jobs.submit(db, TuneRequest.parse(it), worker.device.key, 0) for it in (VOLUME, GEMM))
        assert [claim.lease.job_id for _ in range(2) if (claim := jobs.claim(db, worker))] == [gemm.id]
        failed = jobs.get(db, volume.id)
    assert (failed.state, failed.problem.model_dump()) == ("failed", volume.problem.model_dump())
    assert "package" in failed.error


def test_results_and_jobs_outlive_their_plugin(tuned):
    served, volume, shallow = tuned
    with Served(served.db) as without:
        stale = [result | {"stale": True} for result in (shallow, volume)]
        assert without.http.get("/results").json()["items"] == stale
        assert [job["result"] for job in without.http.get("/jobs").json()["items"]] == stale
        assert without.http.get("/best", params=SHALLOW).json() == stale[0]
        assert "sliding_volume(" in without.http.get(f"/results/{volume['id']}/source").text
        assert without.http.get("/best", params=VOLUME).json()["field"] == "op"
    assert served.http.get("/best", params=VOLUME).json() == volume


def test_a_stored_problem_that_a_newer_plugin_refuses_is_kept(tuned, example):
    document = tuned[1] | {"problem": tuned[1]["problem"] | {"dropped_field": 3}}
    assert Result.model_validate(document).model_dump(mode="json") == document


PREAMBLE = """
from pathlib import Path
from typing import Literal
from hiptune_stereo.cost_volume import CostVolume
from hiptune_stereo.shallow_gemm import ShallowGemm
from hiptune.plugin import Op
class AnOp(CostVolume):
    op: Literal["mine"] = "mine"
class ATemplate(ShallowGemm):
    name, starts_early = "mine", False
"""


def small_package(folder, group, name, code, kernel=""):
    """What pip leaves of a package whose one entry point is `It`."""
    (folder / "small.py").write_text(PREAMBLE + code)
    (folder / "mine.hip").write_text(kernel)
    (info := folder / "small_kernels-0.3.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: small-kernels\nVersion: 0.3\n")
    (info / "entry_points.txt").write_text(f"[hiptune.{group}]\n{name} = small:It\n")
    return folder


@pytest.mark.parametrize(
    ("group", "name", "code", "cause"),
    [
        ("ops", "mine", "import not_installed", "No module named 'not_installed'"),
        ("ops", "mine", "It = 3", "subclass of hiptune.plugin.Op"),
        ("ops", "mine", "class It(Op): pass", "does not define fields_from_shape, flops, inputs, output, terms"),
        ("ops", "Mine", "It = AnOp", "lower-case"),
        ("ops", "other", "It = AnOp", 'Literal["other"]'),
        ("ops", "gemm", "It = AnOp", "hiptune's own"),
        ("ops", "cost_volume", "It = CostVolume", "hiptune-stereo 1.0"),
        ("ops", "mine", "class It(AnOp): seed: int = 0", "field 'seed'"),
        ("ops", "mine", "class It(AnOp): bias: int = 0", "'gemm' of hiptune: the field 'bias'"),
        ("ops", "mine", "class CostVolume(AnOp): pass\nIt = CostVolume", "'cost_volume' of hiptune-stereo 1.0"),
        ("ops", "mine", "class It(AnOp): reference_file = Path(__file__).with_name('lost.hip')", "lost.hip"),
        ("templates", "mine", "def (", "SyntaxError"),
        ("templates", "mine", "It = ATemplate()", "subclass of hiptune.plugin.Template"),
        ("templates", "other", "It = ATemplate", "calls itself 'mine'"),
        ("templates", "winograd", "It = ATemplate", "hiptune's own"),
        ("templates", "shallow_gemm", "It = ShallowGemm", "hiptune-stereo 1.0"),
        ("templates", "mine", "class It(ATemplate): ops = 'gemm'", "must declare ops"),
        ("templates", "mine", "class It(ATemplate): ops = ('fft',)", "the op 'fft'"),
        ("templates", "mine", "class It(ATemplate): parameters = {'rows': (1, 2)}", "description"),
        ("templates", "lost", "class It(ATemplate): name = 'lost'", "lost.hip"),
    ],
)
def test_a_package_that_cannot_load_is_named(site, tmp_path, group, name, code, cause):
    with visible(site, small_package(tmp_path, group, name, code)):
        assert parse_problem(GEMM).m == 24  # a client of the built-in ops is not troubled
        with pytest.raises(HiptuneError) as error:
            list(ops.PROBLEM_TYPES if group == "ops" else registry.templates())
    assert error.value.code == "plugin"
    assert "small-kernels 0.3" in error.value.detail
    assert cause in error.value.detail


@pytest.mark.parametrize(
    ("group", "member", "cause"),
    [
        ("ops", "def settled(self): return 1 / 0", r"read a problem at .*small.py:12: ZeroDivisionError"),
        ("ops", "inputs = property(lambda it: [it.operand(name, [1]) for name in 'aba'])", "distinct names"),
        ("ops", "inputs = property(lambda it: [it.operand('bias', [1])])", "distinct names"),
        ("ops", "inputs = property(lambda it: [it.operand('x', [1], dtype='int4')])", "packed_axis"),
        ("ops", "inputs = property(lambda it: [it.operand('x', [1], dtype='int3')])", "error for Operand"),
        ("ops", "output = property(lambda it: it.operand('out', [2], [0]))", "share an address"),
        ("templates", "def space(*_): return 1 / 0", r"give its space at .*small.py:12: ZeroDivisionError"),
        ("templates", "def build(*_): return None", "build the config"),
    ],
)
def test_a_package_that_fails_on_a_problem_is_named(site, tmp_path, group, member, cause):
    base, fields = ("AnOp", VOLUME | {"op": "mine"}) if group == "ops" else ("ATemplate", SHALLOW)
    folder = small_package(tmp_path, group, "mine", f"class It({base}):\n    {member}")
    with visible(site, folder), pytest.raises(HiptuneError, match=f"small-kernels 0.3 .*{cause}"):
        registry.default_candidate(parse_problem(fields), describe("gfx942"), ["mine"])


@pytest.mark.parametrize("group", ["ops", "templates"])
def test_the_service_does_not_start_with_a_broken_package(site, tmp_path, group):
    with visible(site, small_package(tmp_path, group, "mine", "import not_installed")):
        done = hiptune("serve", "--port", 0, "--backend", "cpu", "--db", tmp_path / "hiptune.db")
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert "of the package small-kernels 0.3 failed to load" in line


ROW_MAXIMUM = """
import numpy as np
from hiptune.plugin import Build, Table, Template, launch
class It(AnOp):
    reference_file = Path(__file__).with_name("maximum.hip")
    inputs = property(lambda it: (it.operand("x", (it.height, it.width)),))
    output = property(lambda it: it.operand("out", (it.height,)))
    terms = property(lambda it: 1)
    reference_constants = property(lambda it: {"WIDTH": it.width})
class Rows(Template):
    name, summary, ops, parameters = "mine", "Row maxima", ("mine",), {"threads": "one for each column"}
    def space(self, problem, device):
        return Table().vary(threads=[problem.width]).ranked(self.parameters, np.ones(1))
    def build(self, problem, device, config):
        block = (config["threads"], 1, 1)
        return Build({"W": problem.width}, [launch(device, "mine", problem.height, block, ["x", "out"], 8 * block[0])])
"""
MAXIMUM_REFERENCE = """
template <class Out, class A, class B> FUNCTION Sum reference(A x, B, Long element) {
    double most = x(element, 0);
    for (Long i = 1; i < OP_WIDTH; ++i) most = x(element, i) > most ? x(element, i) : most;
    Sum sum;
    sum.add(most);
    return sum;
}
"""
MAXIMUM_KERNEL = """#include "memory.hip"
static_assert(round_up(W, WARP_SIZE) == WARP_SIZE);
DEVICE Acc greater(Acc a, Acc b) { return a > b ? a : b; }
KERNEL(W, 1) mine(const T* x, T* out) {
    Acc* const row = shared_memory<Acc>();
    row[threadIdx.x] = widen(x[block_index() * W + threadIdx.x]);
    sync_warp();
    Vector<Acc, 1> most = {{row[0]}};
    for (int i = 1; i < W; ++i) most.at[0] = greater(most.at[0], row[i]);
    if (threadIdx.x == 0) store(out + block_index(), narrow<T>(most));
}
"""


def test_an_op_with_one_input_that_is_no_sum_of_products(site, tmp_path):
    """Its kernel also uses the documented names that the example does not."""
    folder = small_package(tmp_path, "ops", "mine", ROW_MAXIMUM, MAXIMUM_KERNEL)
    (folder / "maximum.hip").write_text(MAXIMUM_REFERENCE)
    with next(folder.glob("*/entry_points.txt")).open("a") as entries:
        entries.write("[hiptune.templates]\nmine = small:Rows\n")
    with visible(site, folder):
        device, problem = device_for(FORWARD).info, parse_problem(VOLUME | {"op": "mine", "dtype": "fp16"})
        (entry,) = check_all([(problem, registry.default_candidate(problem, device))], device)
    assert entry.failure is None


SOFTMAX = """
import numpy as np
from hiptune.plugin import Build, Table, Template, Tolerance, launch
class It(AnOp):
    reference_file = Path(__file__).with_name("softmax.hip")
    selftest_problems = [{"shape": "2x1x3x20", "disparities": 1}]
    inputs = property(lambda it: (it.operand("x", (it.n, it.height, it.width)),))
    output = property(lambda it: it.operand("out", (it.n, it.height, it.width)))
    terms = property(lambda it: it.width)
    reference_constants = property(lambda it: {"WIDTH": it.width})
    error_bound = property(lambda it: Tolerance(rtol=1e-5))
class Rows(Template):
    name, summary, ops, parameters = "mine", "Softmax", ("mine",), {"error": "in millionths"}
    def space(self, problem, device):
        return Table().vary(error=[0, 30]).ranked(self.parameters, np.ones(2))
    def build(self, problem, device, config):
        args = ["x", "out", np.int32(problem.width), np.float32(1 + config["error"] / 1e6)]
        return Build({}, [launch(device, "mine", (problem.height, problem.n), (problem.width,), args)])
"""
SOFTMAX_REFERENCE = """
template <class Out, class A, class B> FUNCTION Sum reference(A x, B, Long element) {
    const Long n = Out::template coordinate<0>(element), row = Out::template coordinate<1>(element);
    double total = 0;
    for (Long i = 0; i < OP_WIDTH; ++i) total += exp(x(n, row, i));
    Sum sum;
    sum.add(exp(x(n, row, Out::template coordinate<2>(element))) / total);
    return sum;
}
"""
SOFTMAX_KERNEL = """#include "memory.hip"
KERNEL(32, 1) mine(const T* x, T* out, int width, float factor) {
    const int first = (blockIdx.y * gridDim.x + blockIdx.x) * width;
    Acc total = 0;
    for (int i = 0; i < width; ++i) total += exp(x[first + i]);
    out[first + threadIdx.x] = factor * exp(x[first + threadIdx.x]) / total;
}
"""


def test_an_inexact_op_with_scalars_and_a_grid_of_two_dimensions_is_in_the_selftest(site, tmp_path, monkeypatch):
    folder = small_package(tmp_path, "ops", "mine", SOFTMAX, SOFTMAX_KERNEL)
    (folder / "softmax.hip").write_text(SOFTMAX_REFERENCE)
    with next(folder.glob("*/entry_points.txt")).open("a") as entries:
        entries.write("[hiptune.templates]\nmine = small:Rows\n")
    monkeypatch.setattr(selftest, "_PROBLEMS", [])
    with visible(site, folder):
        device = device_for(FORWARD).info
        (_, volume), (problem, softmax) = selftest.selftest(device)
        template = registry.templates()["mine"]
        off = registry.Candidate(template, {"error": 30}, template.program(problem, device, {"error": 30}))
        (entry,) = check_all([(problem, off)], device)
    assert [(it.template, it.outcome) for it in (volume, softmax)] == [("sliding_volume", "ok"), ("mine", "ok")]
    assert "but should be from" in entry.failure.detail


def test_a_child_loads_no_plugin_unasked(example):
    code = "import sys, hiptune.tuner.rig, hiptune.devices.backends; print('hiptune_stereo' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_no_setting_or_option_can_clash_with_a_plugins_field():
    taken = set(TuneSettings.model_fields)
    for command in (commands.tune, commands.best, commands.compile_kernel):
        taken |= command.__annotations__.keys() - {"fields", "return"}
    assert taken - RESERVED_FIELDS == {"compare"}  # which gives way, as the next test shows


def test_a_plugin_keeps_the_fields_whose_names_hiptune_took_later(site, tmp_path):
    code = "class It(AnOp):\n    compare: int = 0\n    gated: int = 0\n    b_scale: bool = False"
    with visible(site, small_package(tmp_path, "ops", "mine", code)):
        request = TuneRequest.parse(VOLUME | {"op": "mine", "compare": 3, "gated": 2})
        assert (request.problem.compare, request.problem.gated, request.settings.compare) == (3, 2, False)
        assert TuneRequest.parse(request.body) == request
        assert TuneRequest.parse(GEMM | {"compare": True}).settings.compare
        options = ["--disparities", 7, "--compare", "some", "--gated", 2, "--b-scale", "--json"]
        refusal = hiptune("tune", "mine", VOLUME["shape"], *options, "--db", tmp_path / "hiptune.db")
    assert json.loads(refusal.stdout)["field"] == "compare"
    assert "whole number" in refusal.stdout


def test_the_docs_name_all_that_plugins_may_import_and_every_template():
    page = (ROOT / "docs/plugins.md").read_text()
    assert [name for name in plugin.__all__ if f"`{name}" not in page] == []
    for name, template in registry.templates().items():
        stems = ("moe", template.products.name) if template.ops == ("moe",) else (name,)
        pages = "".join((ROOT / f"docs/templates/{stem}.md").read_text() for stem in ("README", *stems))
        parameters = (parameter.removeprefix("up_").removeprefix("down_") for parameter in template.parameters)
        assert [parameter for parameter in parameters if f"`{parameter}`" not in pages] == [], name
