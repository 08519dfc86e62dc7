"""`nersys label`, `clean` and `suggest`."""

from __future__ import annotations

import sys
from argparse import Namespace

from nersys.cli.files import note, read_options, report_notes
from nersys.errors import NersysError
from nersys.formats.reading import read_rows
from nersys.labels import commands
from nersys.runs import SUMMARY
from nersys.storage import Folder, inside


def _say(text: str) -> None:
    print(text, file=sys.stderr)


def label(args: Namespace) -> None:
    options = read_options(args)
    with report_notes(args.input) as notes:
        rows = read_rows(args.input, options, notes=notes)
        found = commands.label(rows, args.dict, args.pattern, args.out, args.to, options.encoding)
    if found["ambiguous"]:
        note(f"{found['ambiguous']:,} words are listed under several types, and got the first")
    _say(f"Matches: {', '.join(f'{count:,} {name}' for name, count in found['matches'].items())}")


def clean(args: Namespace) -> None:
    name = "review.json" if args.to == "label-studio" else "review.csv" if args.to == "csv" else "review.jsonl"
    out = args.out or inside(args.run, name)
    if not args.out and Folder.at(args.run).has(name):
        raise NersysError(f"{out} exists, and may hold corrections. Name a file to write with --out.")
    doubts = commands.clean(Folder.at(args.run), out, args.to, args.top)
    where = f"--from {args.run} --out NEW" if Folder.at(args.run).has(SUMMARY) else f"--out {args.run}"
    _say(f"{len(doubts):,} doubts in {len({d['row'] for d in doubts}):,} titles, the clearest first: {out}")
    _say(f"Give the corrected file to `nersys fit {where} --add FILE`.")


def suggest(args: Namespace) -> None:
    with report_notes(args.input) as notes:
        rows = read_rows(args.input, read_options(args), notes=notes)
        chosen = commands.suggest(args.model, rows, args.count, args.exclude, args.out, args.to)
    _say(f"{len(chosen):,} titles to label, the most useful first")
