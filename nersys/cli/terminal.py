"""Tables and coloured spans. Users' text is never read as markup, and its control characters become spaces."""

from __future__ import annotations

import re
import sys
import zlib
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from nersys.data.spans import Entity

_COLOURS = ("red", "green", "yellow", "blue", "magenta", "cyan", "dark_orange", "medium_purple", "dark_cyan", "orchid")
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def plain(text: str, style: str = "") -> Text:
    return Text(_CONTROL.sub(" ", text), style)


def _console() -> Console:
    return Console(width=None if sys.stdout.isatty() else 160)


def show_lines(lines: Iterable[str]) -> None:
    for line in lines:
        _console().print(plain(line), soft_wrap=True)


def show_table(rows: Sequence[Sequence[str]]) -> None:
    """The first row is the header."""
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
        line, reached = Text(), 0
        for entity in entities:
            colour = _COLOURS[zlib.crc32(entity["label"].encode()) % len(_COLOURS)]
            line += (
                plain(text[reached : entity["start"]]) + plain("[", colour) + plain(entity["text"], f"bold {colour}")
            )
            line += plain(f" {entity['label']}]", colour)
            reached = entity["end"]
        console.print(line + plain(text[reached:]), soft_wrap=True)
