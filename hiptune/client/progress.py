"""A search's progress, as a bar on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import rich.progress
from rich.console import Console

from hiptune.model.task import Progress


@contextmanager
def progress_bar(hidden: bool = False) -> Iterator[Callable[[str, Progress], None] | None]:
    """A callback that draws a state and its progress, or None where nobody would see it."""
    console = Console(stderr=True)
    if hidden or not console.is_terminal:
        yield None
        return
    text = rich.progress.TextColumn("{task.description}")
    columns = (rich.progress.BarColumn(), rich.progress.TimeElapsedColumn(), text)
    with rich.progress.Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task("starting", total=1)

        def draw(state: str, progress: Progress) -> None:
            words = [state, f"{progress.trials} trials"]
            words += [f"{progress.failed} failed"] if progress.failed else []
            words += [f"best {progress.best_us:.1f} µs"] if progress.best_us else []
            bar.update(task, completed=progress.fraction, description=", ".join(words))

        yield draw
