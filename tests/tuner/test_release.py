"""What a job takes from a GPU's driver, it gives back."""

from collections import Counter
from contextlib import closing

import pytest

from hiptune.devices import gpu
from hiptune.devices.backends import compiler
from hiptune.devices.child import Child
from hiptune.kernels import registry
from hiptune.model.ops import parse_problem
from hiptune.tuner.judge import WrongResult
from hiptune.tuner.rig import Rig, Runnable
from hiptune.tuner.verifier_source import verifier_source
from tests.devices.doubles import pretend_gpu

PAIRS = {
    "allocate": "free",
    "load_module": "unload_module",
    "end_capture": "destroy_graph",
    "instantiate_graph": "destroy_instance",
}


class CountedJob:
    """Runs in a child, on the driver's double, where kernels do nothing and so are never found wrong."""

    def run(self, backend, ordinal):
        calls, call = Counter(), gpu.Api.__call__
        gpu.Api.__call__ = lambda api, function, *args: calls.update([function]) or call(api, function, *args)
        gpu.GpuDevice.time_us = lambda device, instance: 1000.0
        rig = Rig(backend, ordinal)
        device, problem = rig._device, parse_problem({"op": "transform", "k": 4, "batch": 8})
        program = registry.default_candidate(problem, device.info).program
        tool, target = compiler(backend), device.info.target
        small = Runnable([tool.compile(program.source, target)], program.plan, "direct")
        large = Runnable(small.binaries, program.plan.model_copy(update={"workspace_bytes": 4096}), "winograd2")

        rig.prepare(problem, tool.compile(verifier_source(problem), target))
        rig.trial(small, None)
        rig.race([small, large], 1000.0)
        rig.verify(large, integers=False)
        rig._judge._complaint = lambda *_: "planted"
        with pytest.raises(WrongResult):
            rig.trial(large, None)
        rig.release()
        return {taken: [calls[getattr(device.api, it)] for it in (taken, given)] for taken, given in PAIRS.items()}


@pytest.mark.parametrize(
    ("backend", "ordinal"),
    [pytest.param("cuda", 0, marks=pytest.mark.nvrtc), pytest.param("hip", 1, marks=pytest.mark.hiprtc)],
)
def test_a_job_frees_every_allocation_module_and_graph(backend, ordinal):
    with pretend_gpu(backend), closing(Child("tests.tuner.test_release:CountedJob")) as child:
        counts = child.call("run", backend, ordinal)
    for name, (taken, given) in counts.items():
        assert taken == given > 0, name
