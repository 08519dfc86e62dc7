"""`nersys predict`."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator

import nersys
from nersys.cli.files import read_options, report_notes
from nersys.data.spans import Span
from nersys.deploy.predictor import Predictor
from nersys.errors import NersysError
from nersys.formats.reading import read_rows
from nersys.formats.source import Row, check_title
from nersys.formats.writing import format_for, write_rows

_CHUNK_CHARACTERS = 250_000
_CHUNK_ROWS = 4096


def _chunks(rows: Iterable[Row], most: int) -> Iterator[list[Row]]:
    chunk, size = [], 0
    for row in rows:
        chunk.append(row)
        size += len(row.text)
        if len(chunk) == most or size >= _CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    yield chunk


def tag_rows(predictor: Predictor, rows: Iterable[Row], with_spans: bool = False, most: int = _CHUNK_ROWS) -> Iterator[Row]:
    """The rows in order, each with its predictions as the column "entities". Memory does not grow with their number."""
    for chunk in _chunks(rows, most):
        for row, entities in zip(chunk, predictor.predict(row.text for row in chunk), strict=True):
            spans = tuple(Span(e["start"], e["end"], e["label"]) for e in entities) if with_spans else ()
            yield Row(row.text, spans, {**row.columns, "entities": entities}, row.types)


def run(args: Namespace) -> None:
    if args.text and args.input:
        raise NersysError("Give either INPUT or --text, not both.")
    if not args.text and not args.input and sys.stdin.isatty():
        raise NersysError('Give a file of titles, or one title with --text "...".')
    predictor = nersys.load(args.model, args.device, args.threads)
    format = args.to or format_for(args.out)
    with report_notes(args.input or "standard input") as notes:
        if args.text:
            rows: Iterable[Row] = [Row(check_title(text, "--text")) for text in args.text]
        else:
            rows = read_rows(args.input or "-", read_options(args), notes=notes)
        if not (args.out or args.to) and (args.text or sys.stdout.isatty()):
            from nersys.cli.terminal import show_entities

            show_entities((row.text, row.columns["entities"]) for row in tag_rows(predictor, rows, most=64))
        else:
            write_rows(tag_rows(predictor, rows, format not in ("jsonl", "csv", "tsv", "parquet")), args.out, format)
