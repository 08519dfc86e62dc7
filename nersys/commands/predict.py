"""`nersys predict`."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from typing import Annotated, Unpack

from cyclopts import Parameter

from nersys.commands.declaring import command
from nersys.commands.options import (
    Device,
    Model,
    OptionalTitles,
    Output,
    Threads,
    optional_path,
)
from nersys.commands.reading import TitleOptions, noted_rows, read_options
from nersys.errors import NersysError
from nersys.terminal import ON_COMMAND_LINE, note, say, show_entities


@command("model", "titles")
def predict(
    model: Model,
    titles: OptionalTitles = None,
    out: Output = None,
    *,
    text: str | Sequence[str] = (),
    to: Annotated[str | None, Parameter(metavar="NAME")] = None,
    device: Device = "auto",
    threads: Threads = None,
    **reading: Unpack[TitleOptions],
) -> None:
    """Find the entities in titles, or fill a table's columns.

    Args:
        text: A title, in place of TITLES. Repeatable.
        to: The format to write, by default --out's suffix. `table` keeps your columns, and adds one for each type.
    """
    from nersys.attributes.sheets import cell_text
    from nersys.formats.source import Row, check_title
    from nersys.inference.extractor import Extractor
    from nersys.inference.streaming import tag_rows, write_tagged

    texts = [text] if isinstance(text, str) else text
    if texts and titles:
        raise NersysError("Give either TITLES or --text, not both.")
    if not texts and not titles and sys.stdin.isatty():
        raise NersysError('Give a file of titles, or one title with --text "...".')
    rows: Iterable[Row] = [Row(check_title(title, "--text")) for title in texts]
    rows = rows or noted_rows(titles or "-", read_options(reading))
    predictor = Extractor.load(model, device, threads)
    if ON_COMMAND_LINE.get() and not (out or to) and (texts or sys.stdout.isatty()):
        for row in tag_rows(predictor, rows, most=64, say=note):
            show_entities([(row.text, row.columns["entities"])])
            values = row.columns["attributes"].items() if predictor.customization else ()
            say(*(f"  {name}: {cell_text(value)}" for name, value in values))
    else:
        write_tagged(predictor, rows, optional_path(out), to, note)
