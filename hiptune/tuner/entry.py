"""A candidate's record in a search."""

from dataclasses import dataclass

from hiptune.kernels.registry import Candidate
from hiptune.model.device import DeviceInfo
from hiptune.model.result import Trial
from hiptune.tuner.rig import Runnable
from hiptune.tuner.sandbox import Failure


@dataclass(eq=False)
class Entry:
    candidate: Candidate
    binary: bytes = b""
    time_us: float = float("inf")
    failure: Failure | None = None
    pieces: tuple[bytes, ...] = ()  # the program's, which stand in until its whole `binary` is needed

    @property
    def runnable(self) -> Runnable:
        candidate, plan = self.candidate, self.candidate.program.plan
        binaries = self.pieces or [self.binary] * len(plan.launches)
        return Runnable(binaries, plan, candidate.template.method(candidate.config))

    def trial(self, device: DeviceInfo) -> Trial:
        return Trial(
            template=self.candidate.template.name,
            config=self.candidate.config,
            outcome=self.failure.outcome if self.failure else "ok",
            time_us=None if self.failure else self.time_us,
            detail=self.failure.detail if self.failure else None,
            template_sha256=self.candidate.template.sha256,
            compiler=device.compiler,
        )
