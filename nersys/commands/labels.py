"""`nersys label`, `clean` and `suggest`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Unpack

from cyclopts import Parameter

from nersys.commands.declaring import Pair, Reads, command, each_path
from nersys.commands.options import (
    Input,
    Inputs,
    Model,
    OptionalOutput,
    OptionalPositive,
    Output,
    Paths,
    Positive,
    Titles,
    optional_path,
    pairs,
)
from nersys.commands.reading import TitleOptions, noted_rows, read_options
from nersys.errors import NersysError
from nersys.terminal import note, say

Lists = Annotated[
    Mapping[str, Paths] | Sequence[Pair] | None, Reads(), Parameter("--dict", metavar="TYPE=F", converter=pairs)
]
Patterns = Annotated[
    Mapping[str, str | Sequence[str]] | Sequence[Pair] | None,
    Parameter("--pattern", metavar="TYPE=REGEX", converter=pairs),
]
Columns = Annotated[
    Mapping[str, str] | Sequence[Pair] | None, Parameter("--column", metavar="TYPE=COLUMN", converter=pairs)
]


def _by_type(given: Lists) -> list[Pair]:
    items = given.items() if isinstance(given, Mapping) else given or ()
    return [Pair(name, value) for name, values in items for value in each_path(values)]


@command("titles")
def label(
    titles: Titles,
    out: Output = None,
    *,
    lists: Lists = None,
    patterns: Patterns = None,
    columns: Columns = None,
    to: Annotated[str | None, Parameter(metavar="NAME")] = None,
    **reading: Unpack[TitleOptions],
) -> Mapping[str, Any]:
    """Label titles from their own columns, word lists and patterns.

    Args:
        lists: A word list, one entry a line. Repeatable.
        patterns: A regular expression; {quantity}, {weight}, {volume}, {length} and {count} are ready. Repeatable.
        columns: A column whose value is looked for in its row's title. --dict gives it aliases. Repeatable.
        to: jsonl, csv, tsv, xlsx, parquet, doccano or label-studio. By default, --out's suffix.

    Returns:
        The "matches" of each type, how many words are "ambiguous", and the rows found for "columns".
    """
    from nersys.labels import commands

    rows = noted_rows(titles, options := read_options(reading))
    found = commands.label(
        rows, _by_type(lists), _by_type(patterns), optional_path(out), to, options.encoding, _by_type(columns)
    )
    for name, counts in found["columns"].items():
        rows_with = f"{counts['found']:,} titles name their value, {counts['not found']:,} do not"
        say(f"{name}: {rows_with}, and {counts['empty']:,} cells are empty", stderr=True)
    if found["left_out"]:
        say(f"{found['left_out']:,} titles in which nothing was found were left out", stderr=True)
    if found["ambiguous"]:
        note(f"{found['ambiguous']:,} words are listed under several types, and got the first")
    say(f"Matches: {', '.join(f'{count:,} {name}' for name, count in found['matches'].items())}", stderr=True)
    return found


@command("run")
def clean(
    run: Input,
    out: OptionalOutput = None,
    *,
    to: Literal["doccano", "label-studio", "jsonl", "csv"] = "doccano",
    top: OptionalPositive = None,
) -> list[Mapping[str, Any]]:
    """Rank a run's likely label errors, for review.

    Args:
        run: A run whose folds are trained.
        out: The file to write, else RUN/review.jsonl.
        to: The format to write.
        top: Only the N most doubted titles, in place of all titles.

    Returns:
        Each doubt's "text", "given" and "suggested" span, and "score".
    """
    from nersys.labels import commands
    from nersys.runs import SUMMARY
    from nersys.storage import Folder, inside

    name = "review.json" if to == "label-studio" else "review.csv" if to == "csv" else "review.jsonl"
    folder, file = Folder.at(run), optional_path(out) or inside(os.fspath(run), name)
    if not out and folder.has(name):
        raise NersysError(f"{file} exists, and may hold corrections. Name a file to write with --out.")
    doubts = commands.clean(folder, file, to, top)
    where = f"--from {run} --out NEW" if folder.has(SUMMARY) else f"--out {run}"
    say(
        f"{len(doubts):,} doubts in {len({d['row'] for d in doubts}):,} titles, the clearest first: {file}",
        f"Give the corrected file to `nersys fit {where} --add FILE`.",
        stderr=True,
    )
    return doubts


@command("model", "titles")
def suggest(
    model: Model,
    titles: Titles,
    out: Output = None,
    *,
    count: Positive = 200,
    exclude: Inputs = (),
    to: Literal["doccano", "label-studio"] = "doccano",
    **reading: Unpack[TitleOptions],
) -> list[str]:
    """Pick the titles most worth labelling, pre-filled.

    Args:
        count: How many titles to pick.
        exclude: Titles to leave out, beside the run's own. Repeatable.
        to: The tool to write for.

    Returns:
        The chosen titles.
    """
    from nersys.labels import commands

    rows = noted_rows(titles, read_options(reading))
    chosen = commands.suggest(os.fspath(model), rows, count, list(each_path(exclude)), optional_path(out), to)
    say(f"{len(chosen):,} titles to label, the most useful first", stderr=True)
    return chosen
