"""What a template declares, and what makes its results stale."""

import importlib
import re
import sys
from itertools import count
from pathlib import Path
from typing import Literal

import pytest

from hiptune import kernels
from hiptune.devices.targets import describe
from hiptune.kernels import registry
from hiptune.kernels.fingerprint import fingerprint
from hiptune.kernels.source import element
from hiptune.model.dtype import DType
from hiptune.model.errors import HiptuneError
from hiptune.model.gemm import Gemm
from hiptune.model.ops import parse_problem
from hiptune.model.record import later_field

KERNEL = 'int f() { return 1; }  // one\nconst char* text = "a // b";\n'
PLANNER = '"""Plans."""\nLIMIT = 4  # at most\n\n\ndef plan():\n    """Gives it."""\n    return LIMIT\n'


@pytest.fixture
def hash_of(tmp_path, monkeypatch):
    """Of a template whose module imports the planner from its package."""
    rounds = count()

    def hashed(kernel=KERNEL, planner=PLANNER, unrelated=""):
        package = tmp_path / str(next(rounds)) / "outside"
        package.mkdir(parents=True)
        files = {"__init__": "", "template": "from .planner import LIMIT", "planner": planner, "other": unrelated}
        for name, text in files.items():
            (package / f"{name}.py").write_text(text)
        with monkeypatch.context() as patch:
            patch.syspath_prepend(package.parent)
            importlib.import_module("outside.template"), importlib.import_module("outside.other")
            kernels.fingerprint._outline.cache_clear()
            found = fingerprint(kernel, "outside.template")
        for name in ("", *(f".{name}" for name in files)):
            sys.modules.pop(f"outside{name}", None)
        return found

    return hashed


def test_comments_and_layout_make_no_result_stale(hash_of):
    before = hash_of()
    assert hash_of(kernel='/* Two\nlines. */\nint f() {\n  return 1;\n}\nconst char* text = "a // b";') == before
    assert hash_of(planner="LIMIT = 4\ndef plan(): return (LIMIT)") == before
    assert hash_of(unrelated="LIMIT = 5") == before


def test_a_change_to_a_kernel_or_a_planner_does(hash_of):
    changed = [
        hash_of(),
        hash_of(kernel=KERNEL.replace("1", "2")),
        hash_of(kernel=KERNEL.replace("// b", "// c")),
        hash_of(planner=PLANNER.replace("4", "0")),
    ]
    assert len(set(changed)) == len(changed)


def test_each_template_has_a_hash_of_its_own():
    assert len({template.sha256 for template in registry.templates().values()}) == len(registry.templates())


def test_no_template_is_offered_a_field_that_it_does_not_declare():
    class Later(Gemm):
        rounding: Literal["nearest", "stochastic"] = later_field("nearest")

    plain = Later(m=64, n=64, k=64).settled()
    assert registry.applicable(plain, describe("sm_90"))
    with pytest.raises(HiptuneError, match="no template serves"):
        registry.applicable(plain.model_copy(update={"rounding": "stochastic"}), describe("sm_90"))


def test_kernels_hold_each_type_apart_from_the_others_but_for_tf32():
    assert len({element(dtype) for dtype in DType}) == len(DType) - 1


def test_every_kernel_waits_for_earlier_launches_as_its_template_declares():
    assert all(template.starts_early for template in registry.templates().values())
    for file in Path(kernels.__file__).parent.rglob("*.hip"):
        bodies = re.findall(r"^KERNEL\(.*?^}", file.read_text(), re.MULTILINE | re.DOTALL)
        assert all("await_earlier_launches();" in body for body in bodies), file


def test_generated_types_are_short_enough_to_read():
    fields = {"op": "conv", "shape": "2x64x8x9x10,64x32x3x3x3", "pad": 1, "stride": 2, "direction": "backward_data"}
    problem, device = parse_problem(fields | {"dtype": "fp16"}), describe("sm_90")
    for template, space in registry.spaces(problem, device).items():
        assert max(map(len, template.program(problem, device, space.config(0)).source.splitlines())) < 200
