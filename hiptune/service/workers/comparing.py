"""Has a child time a result against the vendor's library, so that the worker itself never loads PyTorch."""

from importlib.util import find_spec

from hiptune.devices.base import DeviceError
from hiptune.devices.child import Child, ChildError
from hiptune.model.errors import HiptuneError
from hiptune.model.task import Report

_SECONDS = 900.0  # the vendor's search of its algorithms alone may take minutes


def require_pytorch() -> None:
    if find_spec("torch") is None:
        cause = "the worker has no PyTorch, through which the vendor's library is timed. Install a build for its GPU"
        raise HiptuneError(f"compare: {cause}, or leave compare out.", "unavailable", "compare")


def start_comparer(ordinal: int) -> Child:
    return Child("hiptune.torch.comparison:Comparer", ordinal)


def compared(report: Report, comparer: Child) -> Report:
    """A comparison that fails costs the report nothing: it keeps its answer, beside the error."""
    assert report.answer
    try:
        comparison = comparer.call("compare", report.answer, timeout=_SECONDS)
    except HiptuneError as error:
        return report.model_copy(update={"error": error.detail})
    except (ChildError, DeviceError, ImportError, OSError, RuntimeError) as error:
        return report.model_copy(update={"error": f"compare: the vendor's library could not be timed: {error}"})
    answer = report.answer.model_copy(update={"result": report.answer.result.with_comparison(comparison)})
    return report.model_copy(update={"answer": answer})
