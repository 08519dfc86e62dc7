"""`nersys check` and `nersys convert`."""

from __future__ import annotations

import os
from typing import Any, Unpack

from nersys.commands.check_output import show_check
from nersys.commands.declaring import command, each_path
from nersys.commands.options import (
    Input,
    OptionalOutput,
    Output,
    To,
    optional_path,
)
from nersys.commands.reading import LabelOptions, read_options
from nersys.errors import NersysError
from nersys.terminal import note


@command("files", show=show_check)
def check(
    *files: Input,
    html: OptionalOutput = None,
    **reading: Unpack[LabelOptions],
) -> dict[str, Any]:
    """Show how files are read and what is in them, and find leaks and conflicts.

    Args:
        files: The training file first.
        html: Write a page with plots.
    """
    from nersys.formats.reading import check_files
    from nersys.formats.writing import open_output

    if not files:
        raise NersysError("Give the files to check, the training file first.")
    found = check_files(list(each_path(files)), read_options(reading))
    if html:
        from nersys.report.pages import check_page

        with open_output(os.fspath(html)) as out:
            out.write(check_page(found).encode())
    return found


@command("labelled")
def convert(
    labelled: Input,
    out: Output = None,
    *,
    to: To = None,
    **reading: Unpack[LabelOptions],
) -> None:
    """Write labelled titles in another format. Titles without labels are written without them.

    Args:
        labelled: A file, folder or glob of labelled titles, or - for standard input.
    """
    from nersys.formats.reading import noting, read_any
    from nersys.formats.writing import write_rows, write_titles

    location = os.fspath(labelled)
    with noting("standard input" if location == "-" else location, note) as notes:
        rows, has_labels = read_any(location, read_options(reading), notes, [])
        (write_rows if has_labels else write_titles)(rows, optional_path(out), to)
    if not has_labels:
        note(f"{location}: no labels were found, so its titles were written without any")
