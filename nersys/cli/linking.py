"""`nersys link predict`, `link evaluate` and `link kb`."""

from __future__ import annotations

import itertools
import json
import sys
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from nersys.cli.files import note, read_options, report_notes
from nersys.errors import NersysError
from nersys.formats.jsonl import write_records
from nersys.formats.reading import read_rows
from nersys.formats.source import check_title
from nersys.formats.writing import format_for, open_output
from nersys.inference.evaluation import score_linker
from nersys.inference.linking.kb import KnowledgeBase
from nersys.inference.linking.linker import Linker, open_kb, write_kb
from nersys.inference.linking.mentions import read_documents
from nersys.inference.predictor import Predictor

_CHUNK_TEXTS = 4096


def _open(args: Namespace, locations: list[str]) -> KnowledgeBase:
    return open_kb(locations, note, args.synonyms or (), args.hypernyms or (), args.encoding or "utf-8")


def knowledge(args: Namespace) -> KnowledgeBase | None:
    """The KB that the flags name, with tables alone extending the model's own."""
    return _open(args, args.kb or [args.model]) if args.kb or args.synonyms or args.hypernyms else None


def _linked(linker: Linker, args: Namespace) -> Iterator[dict[str, Any]]:
    location = args.input or "-"
    if args.text:
        yield from linker.predict(check_title(text, "--text") for text in args.text)
    elif linker.ner:
        with report_notes(location) as notes:
            rows = read_rows(location, read_options(args), notes=notes)
            while chunk := [{"text": row.text, **row.columns} for row in itertools.islice(rows, _CHUNK_TEXTS)]:
                yield from linker.predict(chunk)
    else:
        texts = read_documents(location, args.encoding or "utf-8")
        while parsed := list(itertools.islice(texts, _CHUNK_TEXTS)):
            yield from linker.link(parsed)


def predict(args: Namespace) -> None:
    if args.text and (args.input or not args.ner):
        raise NersysError("--text takes the place of INPUT, and needs --ner to find its mentions.")
    if not args.text and not args.input and sys.stdin.isatty():
        raise NersysError('Give a file of texts with mentions, or --ner MODEL --text "...".')
    if format_for(args.out) in ("csv", "tsv", "parquet"):
        raise NersysError(f"{args.out}: links are written as JSON lines. Name a .jsonl file.")
    ner = Predictor.load(args.ner, args.device, args.threads) if args.ner else None
    linker = Linker.load(args.model, args.device, args.threads, knowledge(args), ner)
    with open_output(args.out) as out:
        write_records(_linked(linker, args), out)


def evaluate(args: Namespace) -> None:
    scores = score_linker(args.gold, args.pred or args.model, not args.pred, args.encoding or "utf-8")
    if args.json:
        print(json.dumps(scores))
        return
    from nersys.cli.terminal import show_table
    from nersys.report.summary import link_rows

    show_table(link_rows(scores))


def build_kb(args: Namespace) -> None:
    print(f"{write_kb(args.out, lambda: _open(args, args.kb)):,} entities in {args.out}")
