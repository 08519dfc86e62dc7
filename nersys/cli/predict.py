"""`nersys predict`."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Iterable

from nersys.cli.files import read_options, report_notes
from nersys.errors import NersysError
from nersys.formats.reading import read_rows
from nersys.formats.source import Row, check_title
from nersys.inference.predictor import Predictor
from nersys.inference.streaming import tag_rows, write_tagged


def run(args: Namespace) -> None:
    if args.text and args.input:
        raise NersysError("Give either INPUT or --text, not both.")
    if not args.text and not args.input and sys.stdin.isatty():
        raise NersysError('Give a file of titles, or one title with --text "...".')
    predictor = Predictor.load(args.model, args.device, args.threads)
    with report_notes(args.input or "standard input") as notes:
        if args.text:
            rows: Iterable[Row] = [Row(check_title(text, "--text")) for text in args.text]
        else:
            rows = read_rows(args.input or "-", read_options(args), notes=notes)
        if not (args.out or args.to) and (args.text or sys.stdout.isatty()):
            from nersys.cli.terminal import show_entities

            show_entities((row.text, row.columns["entities"]) for row in tag_rows(predictor, rows, most=64))
        else:
            write_tagged(predictor, rows, args.out, args.to)
