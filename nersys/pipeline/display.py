"""What a run shows while it works: notes, a progress bar for each stage, and curves for TensorBoard."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from nersys.errors import redact
from nersys.storage import Folder
from nersys.terminal import printable

_LOG_SECONDS = 30  # between progress lines where there is no terminal, and between copies of the curves


class Display:
    def __init__(self, quiet: bool = False) -> None:
        self.console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False)

    def say(self, text: str) -> None:
        self.console.print(printable(redact(text)), soft_wrap=True)

    @contextmanager
    def bar(self, title: str) -> Iterator[Callable[..., None]]:
        """A progress bar, and the function that moves it to a share and sets the text beside it."""
        columns = TextColumn("{task.description:<18}"), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
        progress = Progress(*columns, TextColumn("{task.fields[status]}"), console=self.console, refresh_per_second=2)
        task = progress.add_task(title, total=1, status="")
        logged = time.monotonic()
        first: list[tuple[float, float]] = []  # time left counts from the first step, so start-up does not skew it

        def update(done: float, text: str, earlier: float = 0) -> None:
            nonlocal logged
            now, new, left = time.monotonic(), round(done - earlier, 9), ""
            if new > 0:
                first[:] = first or [(now, new)]
                since, base = first[0]
                if base < new and done < 1:
                    left = f"{timedelta(seconds=round((now - since) * (1 - done) / (new - base)))} left  "
            progress.update(task, completed=min(done, 0.999), status=left + text)
            if not self.console.is_terminal and now - logged > _LOG_SECONDS:
                self.say(f"{title}: {done:.0%}  {left}{text}")
                logged = now

        with progress:
            yield update
            progress.update(task, completed=1, status="")


class Curves:
    """TensorBoard event files, written locally and copied to the run folder."""

    def __init__(self, out: Folder) -> None:
        self.out = out
        self._local = tempfile.TemporaryDirectory(prefix="nersys-")
        self._writers: dict[str, Any] = {}
        self._copied = 0.0

    def add(self, job: str, scores: dict[str, float]) -> None:
        from tensorboardX import FileWriter, summary

        if job not in self._writers:
            self._writers[job] = FileWriter(str(Path(self._local.name) / job))
        for name in scores.keys() - {"step"}:
            self._writers[job].add_summary(summary.scalar(name, scores[name]), int(scores["step"]))
        self._writers[job].flush()
        if time.monotonic() - self._copied > _LOG_SECONDS:
            self.out.upload(self._local.name)
            self._copied = time.monotonic()

    def close(self) -> None:
        for writer in self._writers.values():
            writer.close()
        with self._local as local:
            self.out.upload(local)


@contextmanager
def tracking(display: Display, title: str, jobs: int, curves: Folder) -> Iterator[Callable[[Any], None]]:
    """Show the events of a stage's `jobs` as one bar, and record their scores."""
    done: dict[str, float] = {}
    earlier: dict[str, float] = {}
    latest = ""
    with display.bar(title) as update, closing(Curves(curves)) as board:

        def handle(event: Any) -> None:
            nonlocal latest
            done[event.job] = event.done
            earlier.setdefault(event.job, event.earlier)
            if event.scores:
                board.add(event.job, event.scores)
                name = next(name for name in event.scores if name not in ("step", "loss"))
                latest = f"{event.job} {name} {event.scores[name]:.4f}"
            update(sum(done.values()) / jobs, latest, sum(earlier.values()) / jobs)

        yield handle
