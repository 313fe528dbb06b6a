"""A progress bar for a search, where there is a terminal to show it on."""

import contextlib
from collections.abc import Callable, Iterator

from tilewright.report import duration
from tilewright.tuner.tuning import Tuning


@contextlib.contextmanager
def bar(tuning: Tuning, budget: int) -> Iterator[Callable[[], None]]:
    """Give a function to call after each trial."""
    from rich import progress  # Imported late: a stored tuning needs no bar.
    from rich.console import Console

    console = Console(stderr=True)
    shown = progress.Progress(
        progress.TextColumn("tuning {task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[best]}", markup=False),
        console=console,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not (console.is_terminal or console.is_jupyter),
    )
    task = shown.add_task(tuning.name, best="")

    def advance() -> None:
        timings = tuning.timings.values()
        shown.update(
            task,
            total=max(min(budget, len(tuning.admitted)), len(tuning.trials)),
            completed=len(tuning.trials),
            best=f"best {duration(min(timings))}" if timings else "compiling",
        )

    advance()
    with contextlib.nullcontext() if shown.disable else shown:
        yield advance
