"""`nersys check` and `nersys convert`."""

from __future__ import annotations

import json
import sys
from argparse import Namespace
from functools import partial

from nersys.formats.reading import check_files, noting, read_rows
from nersys.formats.source import ReadOptions
from nersys.formats.writing import open_output, write_rows


def read_options(args: Namespace) -> ReadOptions:
    return ReadOptions(args.encoding or "utf-8", args.text_column, getattr(args, "format", None))


def note(text: str) -> None:
    print(f"nersys: note: {text}", file=sys.stderr)


report_notes = partial(noting, say=note)


def convert(args: Namespace) -> None:
    with report_notes(args.input) as notes:
        write_rows(read_rows(args.input, read_options(args), labelled=True, notes=notes), args.out, args.to)


def check(args: Namespace) -> None:
    found = check_files(args.files, read_options(args))
    if args.html:
        from nersys.report.pages import check_page

        with open_output(args.html) as out:
            out.write(check_page(found).encode())
    if args.json:
        print(json.dumps(found, ensure_ascii=False))
        return
    from nersys.cli.terminal import show_lines, show_table
    from nersys.report.summary import check_rows

    show_table(check_rows(found))
    show_lines(found["warnings"] or ["No problems found."])
