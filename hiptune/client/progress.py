"""A search's progress, as a bar on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import rich.progress
from rich.console import Console

from hiptune.model.task import Progress


@contextmanager
def progress_bar() -> Iterator[Callable[[Progress, str], None]]:
    """A callback that draws a search's progress and state, if standard error is a terminal."""
    console = Console(stderr=True)
    text = rich.progress.TextColumn("{task.description}")
    columns = (rich.progress.BarColumn(), rich.progress.TimeElapsedColumn(), text)
    with rich.progress.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("starting", total=1)

        def draw(progress: Progress, state: str) -> None:
            words = [state, f"{progress.trials} trials"]
            words += [f"{progress.failed} failed"] if progress.failed else []
            words += [f"best {progress.best_us:.1f} µs"] if progress.best_us else []
            bar.update(task, completed=progress.fraction, description=", ".join(words))

        yield draw
