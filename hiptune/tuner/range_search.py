"""Searches a range band by band, from the most tokens down. Each band opens with what the last one found."""

import threading
import time
from collections.abc import Callable
from typing import Any

from hiptune.devices.compile_pool import CompilePool
from hiptune.kernels import registry
from hiptune.kernels.registry import Spaces
from hiptune.kernels.space import Space
from hiptune.kernels.template import Template
from hiptune.model.device import DeviceInfo
from hiptune.model.plan import Config
from hiptune.model.problem import Tokens
from hiptune.model.result import Trial
from hiptune.model.task import Budget, Progress, Task
from hiptune.tuner import transfer
from hiptune.tuner.bands import bands, step_ends, time_limit
from hiptune.tuner.compiles import FINALISTS, Compiles
from hiptune.tuner.entry import Entry
from hiptune.tuner.limits import packed_form
from hiptune.tuner.range_final import Win, band_final
from hiptune.tuner.sandbox import Sandbox
from hiptune.tuner.search import Search, Share
from hiptune.tuner.verifier_source import verifier_source

_GUESSES = 6  # from the last band's trials
_DESIGNS = 2  # for each step, which differ in more than the depth of their pipeline
# Shares of the time, of which a band has one. The first finds nothing compiled, and has the longest reference.
_FIRST_SHARE, _LAST_FINAL_SHARE = 2.0, 0.3
_ONE_ROW_OF_TILES = 32  # tokens, up to which one config suits all of a band
_LEAST_SECONDS = 1e-3  # a band always goes on until a candidate is right


class RangeSearch:
    def __init__(
        self,
        task: Task,
        whole: Tokens,
        device: DeviceInfo,
        spaces: Spaces | None,
        pool: CompilePool,
        sandbox: Sandbox,
        on_trial: Callable[[Trial], None],
    ) -> None:
        self._task, self._device, self._spaces, self._pool, self._sandbox = task, device, spaces, pool, sandbox
        self._started, self._on_trial = time.monotonic(), on_trial
        self._bands, self._limit = bands(whole), time_limit(whole, task.options.budget)
        self._compiles = Compiles(pool)
        self.searches: list[Search] = []
        self._specialists: list[list[tuple[str, Config]]] = []  # of each band

    @property
    def entries(self) -> list[Entry]:
        return [entry for search in self.searches for entry in search.entries]

    @property
    def progress(self) -> Progress:
        entries, seconds, trials = self.entries, time.monotonic() - self._started, self._task.options.budget.trials
        done = (len(self.searches) - 1) / len(self._bands)
        return Progress(
            fraction=min(1.0, max(done, seconds / self._limit, len(entries) / trials if trials else 0)),
            trials=len(entries),
            failed=sum(entry.failure is not None for entry in entries),
            seconds=seconds,
            best_us=self.searches[0].progress.best_us,
        )

    def run(self, on_progress: Callable[[Progress], None], cancelled: threading.Event) -> list[Win]:
        """The wins in order. There are none if a band has no right candidate, or was not reached."""
        wins: list[Win] = []
        self._begin_band()
        for place, band in enumerate(self._bands):
            search, is_last = self.searches[place], place + 1 == len(self._bands)
            self._sandbox.load(band, self._compiles.start(verifier_source(band)).result())
            search.run(lambda _: on_progress(self.progress), cancelled)
            if not search.leaders or (cancelled.is_set() and not is_last):
                return []
            form = packed_form((wins[-1].entry if wins else search.leaders[0]).candidate.program.plan)
            leaders = [entry for entry in search.leaders if packed_form(entry.candidate.program.plan) == form]
            if not is_last:  # its first candidates compile during this one's final
                self._begin_band(form)
            special = self._specialists[place]
            invited = [it for it in leaders if (it.candidate.template.name, it.candidate.config) in special]
            if not (won := band_final(self._sandbox, self._compiles, band, leaders, invited, wins)):
                del self.searches[place + 1 :]
                return []
            wins = [*won, *wins]
        return wins

    def _begin_band(self, form: object = None) -> None:
        place, options = len(self.searches), self._task.options
        for band in self._bands[place : place + 2]:
            self._compiles.start(verifier_source(band))
        band, started, budget = self._bands[place], time.monotonic(), self._budget(place)
        spaces = self._spaces or registry.spaces(band, self._device, options.templates)
        task = self._task.model_copy(update={"problem": band, "incumbent": None})
        leading = self.searches[-1].leaders[0].candidate.template if place else None
        template = leading if leading and leading in spaces else next(iter(spaces))
        self._specialists.append(_specialists(band, self._device, template, spaces[template]))
        share = Share(self._compiles, budget, self._openings(place), form, least_seconds=budget.time_limit / 2)
        self.searches.append(
            Search(task, self._device, spaces, self._pool, self._sandbox, started, self._on_trial, share)
        )
        self.searches[-1].compile_ahead()

    def _budget(self, place: int) -> Budget:
        """A band's share of what is left."""
        left, trials = len(self._bands) - place, self._task.options.budget.trials
        share = 1.0 if place else _FIRST_SHARE
        seconds = (self._started + self._limit - time.monotonic()) * share / (share + left - 1 + _LAST_FINAL_SHARE)
        trials = trials and max(1, -((len(self.entries) - trials) // left))
        return Budget(seconds=max(seconds, _LEAST_SECONDS), trials=trials)

    def _openings(self, place: int) -> list[tuple[str, Config]]:
        band, incumbent = self._bands[place], self._task.incumbent
        m_min, m = band.ends
        stored = incumbent.result.spans if incumbent else ()
        openings = [(span.template, span.config) for span in stored if span.m_min <= m and span.m >= m_min]
        if place:
            times = [(it.time_us, it.candidate.template.name, it.candidate.config) for it in self.searches[-1].leaders]
            openings += transfer.guesses_from(band, self._device, self._bands[place - 1], times, _GUESSES)
            openings += [(name, config) for _, name, config in times[:FINALISTS]]
        return openings + self._specialists[place]


def _specialists(band: Tokens, device: DeviceInfo, template: Template[Any], space: Space) -> list[tuple[str, Config]]:
    """The likeliest few designs for each step alone, among the configs of the band's space.

    Tiles that just fill the device at one count are often slow over the whole band, so its search would pass them by.
    The rows of groups fill no tiles exactly.
    """
    found: list[tuple[str, Config]] = []
    for m in step_ends(*band.ends)[::-1] if band.op == "gemm" and band.m > _ONE_ROW_OF_TILES else ():
        own, designs = registry.space(template, band.at(m), device) or Space.empty(()), set()
        for index in range(len(own)):
            design = tuple(own.traits[index, len(own.parameters) :])
            if design not in designs and space.find(own.config(index)) is not None:
                designs.add(design)
                found.append((template.name, own.config(index)))
            if len(designs) == _DESIGNS:
                break
    return found
