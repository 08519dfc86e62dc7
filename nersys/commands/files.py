"""`nersys check` and `nersys convert`."""

from __future__ import annotations

import os
from typing import Any, Unpack

from nersys.commands.declaring import command, each_path
from nersys.commands.options import (
    Input,
    OptionalOutput,
    Output,
    To,
    optional_path,
)
from nersys.commands.reading import LabelOptions, noted_rows, read_options
from nersys.errors import NersysError
from nersys.terminal import say, show_table


def _show(found: dict[str, Any]) -> None:
    from nersys.report.summary import check_rows

    show_table(check_rows(found))
    say(*found["warnings"] or ["No problems found."])


@command("files", show=_show)
def check(
    *files: Input,
    html: OptionalOutput = None,
    **reading: Unpack[LabelOptions],
) -> dict[str, Any]:
    """Count what is in files, and find leaks and conflicts.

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
    """Write labelled titles in another format.

    Args:
        labelled: A file, folder or glob of labelled titles, or - for standard input.
    """
    from nersys.formats.writing import write_rows

    write_rows(noted_rows(labelled, read_options(reading), labelled=True), optional_path(out), to)
