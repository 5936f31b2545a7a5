"""A candidate's record in a search."""

from collections.abc import Sequence
from dataclasses import dataclass

from hiptune.kernels.registry import Candidate
from hiptune.model.device import DeviceInfo
from hiptune.model.result import Trial
from hiptune.tuner.rig import Runnable
from hiptune.tuner.sandbox import Failure


@dataclass(eq=False)
class Entry:
    candidate: Candidate
    binaries: Sequence[bytes] = ()  # the one that holds each launch's kernel
    time_us: float = float("inf")
    failure: Failure | None = None
    span: tuple[int, int] | None = None  # of a range, for which it was built

    @property
    def runnable(self) -> Runnable:
        candidate = self.candidate
        return Runnable(self.binaries, candidate.program.plan, candidate.template.method(candidate.config))

    def trial(self, device: DeviceInfo) -> Trial:
        return Trial(
            template=self.candidate.template.name,
            config=self.candidate.config,
            outcome=self.failure.outcome if self.failure else "ok",
            time_us=None if self.failure else self.time_us,
            detail=self.failure.detail if self.failure else None,
            template_sha256=self.candidate.template.sha256,
            compiler=device.compiler,
            span=self.span,
        )
