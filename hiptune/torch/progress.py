"""Shows on standard error how far `optimize` is: as a bar in a terminal or notebook, and elsewhere as lines."""

from collections.abc import Collection, Iterator
from typing import Self, TypeVar

import rich.progress
from rich.console import Console

Item = TypeVar("Item")


class Progress:
    def __init__(self) -> None:
        self._console = Console(stderr=True)
        self._live = self._console.is_terminal or self._console.is_jupyter
        text = rich.progress.TextColumn("{task.description}", markup=False)
        columns = (rich.progress.BarColumn(), rich.progress.TimeElapsedColumn(), text)
        self._bar = rich.progress.Progress(*columns, console=self._console, transient=True, disable=not self._live)
        self._task = self._bar.add_task("Running the example", total=1)

    def show(self, text: str, fraction: float) -> None:
        self._bar.update(self._task, description=text, completed=min(fraction, 0.999))  # at 1, its clock would stop

    def announce(self, text: str) -> None:
        """For a step that takes long enough to deserve a line in a log."""
        if not self._live:
            self._console.out(f"hiptune: {text}", highlight=False)

    def over(self, text: str, items: Collection[Item]) -> Iterator[Item]:
        for done, item in enumerate(items):
            self.show(f"{text} {done + 1} of {len(items)}", done / len(items))
            yield item

    def __enter__(self) -> Self:
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._bar.stop()
