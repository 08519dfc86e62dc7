"""What commands print. Users' text is never read as markup, and its control characters become spaces."""

from __future__ import annotations

import re
import sys
import warnings
import zlib
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING

from nersys.errors import redact

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

    from nersys.data.spans import Entity

ON_COMMAND_LINE = ContextVar("on_command_line", default=False)  # false when a program calls a command's function
_COLOURS = ("red", "green", "yellow", "blue", "magenta", "cyan", "dark_orange", "medium_purple", "dark_cyan", "orchid")
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    return _CONTROL.sub(" ", text)


def say(*lines: str, stderr: bool = False) -> None:
    """Print on the command line only, since a program has the return value. `stderr` keeps clear of piped data."""
    for line in lines if ON_COMMAND_LINE.get() else ():
        print(printable(redact(line)), file=sys.stderr if stderr else sys.stdout, flush=True)


def note(text: str) -> None:
    """Tell the user something about their input: on standard error or, for a program, as a warning."""
    if ON_COMMAND_LINE.get():
        say(f"nersys: note: {text}", stderr=True)
    else:
        warnings.warn(printable(redact(text)), stacklevel=2)


def plain(text: str, style: str = "") -> Text:
    from rich.text import Text

    return Text(printable(text), style)


def _console() -> Console:
    from rich.console import Console

    return Console(width=None if sys.stdout.isatty() else 160)


def show_table(rows: Sequence[Sequence[str]]) -> None:
    """The first row is the header."""
    from rich import box
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD)
    for i, name in enumerate(rows[0]):
        table.add_column(plain(name), justify="right" if i else "left", overflow="fold")
    for row in rows[1:]:
        table.add_row(*map(plain, row))
    _console().print(table)


def show_entities(titles: Iterable[tuple[str, Sequence[Entity]]]) -> None:
    """Each title on a line, with its entities as [text label]."""
    console = _console()
    for text, entities in titles:
        line, reached = plain(""), 0
        for entity in entities:
            colour = _COLOURS[zlib.crc32(entity["label"].encode()) % len(_COLOURS)]
            line += (
                plain(text[reached : entity["start"]]) + plain("[", colour) + plain(entity["text"], f"bold {colour}")
            )
            line += plain(f" {entity['label']}]", colour)
            reached = entity["end"]
        console.print(line + plain(text[reached:]), soft_wrap=True)
