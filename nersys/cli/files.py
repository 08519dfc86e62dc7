"""`nersys check` and `nersys convert`."""

from __future__ import annotations

import json
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from nersys.data import checks
from nersys.data.spans import Record
from nersys.formats.reading import has_labels, read_rows
from nersys.formats.source import ReadOptions
from nersys.formats.writing import open_output, write_rows


def read_options(args: Namespace) -> ReadOptions:
    return ReadOptions(args.encoding or "utf-8", args.text_column, getattr(args, "format", None))


@contextmanager
def report_notes(location: str) -> Iterator[Counter[str]]:
    """Tell the user what reading `location` repaired or skipped."""
    notes: Counter[str] = Counter()
    yield notes
    for note, count in notes.items():
        print(f"nersys: note: {location}: {count:,} {note}", file=sys.stderr)


def convert(args: Namespace) -> None:
    with report_notes(args.input) as notes:
        write_rows(read_rows(args.input, read_options(args), labelled=True, notes=notes), args.out, args.to)


def _contents(location: str, options: ReadOptions) -> checks.Contents:
    notes: Counter[str] = Counter()
    labelled = has_labels(location, options)
    return checks.Contents(
        [Record(r.text, r.spans) for r in read_rows(location, options, labelled, notes)], notes, labelled
    )


def check(args: Namespace) -> None:
    found = checks.check({location: _contents(location, read_options(args)) for location in args.files})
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
