"""`label`, `clean` and `suggest`, as the command line and the Python API run them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict

from nersys.data.spans import Record, are_partial
from nersys.data.splits import keys_of
from nersys.data.tables import from_table
from nersys.errors import NersysError
from nersys.formats import entities, jsonl
from nersys.formats.reading import read_rows
from nersys.formats.source import PARTIAL, Row
from nersys.formats.wordlists import read_listed, read_words
from nersys.formats.writing import WITH_COLUMNS, format_for, open_output, write_rows
from nersys.labels.choosing import choose
from nersys.labels.columns import Column
from nersys.labels.doubts import Doubt, rank_doubts
from nersys.labels.matching import Matcher
from nersys.runs import MARKER, OUT_OF_FOLD, Run, run_folder_at
from nersys.storage import Folder

TOOLS = ("doccano", "label-studio")


def _write_for_tool(rows: Iterable[Row], out: str | None, tool: str) -> None:
    """Label Studio gets predictions, so that a task that nobody has opened does not come back as labelled."""
    if tool not in TOOLS:
        raise NersysError(f"Titles for review are written for {' or '.join(TOOLS)}, not as {tool}.")
    rows = (row._replace(columns={k: v for k, v in row.columns.items() if k != PARTIAL}) for row in rows)
    if tool == "doccano":
        write_rows(rows, out, tool)
        return
    with open_output(out) as file:
        jsonl.write_array(rows, file, lambda row: entities.label_studio(row, "predictions"))


class Labelled(TypedDict):
    matches: dict[str, int]  # of each type
    ambiguous: int  # words that are listed under several types
    columns: dict[str, dict[str, int]]  # by type, the rows whose value was "found", "not found" or "empty"
    left_out: int  # rows in which nothing was found, if columns were given


def label(
    rows: Iterable[Row],
    lists: Sequence[tuple[str, str]],
    patterns: Sequence[tuple[str, str]],
    out: str | None,
    to: str | None,
    encoding: str,
    columns: Sequence[tuple[str, str]] = (),
) -> Labelled:
    """The lists of a type that has a column only give aliases."""
    format, by_type = to or format_for(out), dict(columns)
    if format not in (*WITH_COLUMNS, *TOOLS):
        raise NersysError(f"The {format} format cannot say that labels are partial. Write a .jsonl file.")
    if not lists and not patterns and not columns:
        raise NersysError("Give a word list with --dict TYPE=FILE, --pattern TYPE=REGEX, or --column TYPE=COLUMN.")
    if len(by_type) < len(columns):
        raise NersysError("--column: give each type one column.")
    own = [
        Column(name, column, [e for kind, file in lists if kind == name for e in read_listed(file, encoding, column)])
        for name, column in columns
    ]
    words = [(name, read_words(location, encoding)) for name, location in lists if name not in by_type]
    matcher = Matcher(words, patterns, own)
    (_write_for_tool if format in TOOLS else write_rows)(matcher.label_rows(rows, format in TOOLS), out, format)
    types = Counter(word for _, word in {(name, word) for name, listed in words for word in listed})
    return Labelled(
        matches=dict(matcher.counts),
        ambiguous=sum(count > 1 for count in types.values()),
        columns={column.label: dict(column.rows) for column in own},
        left_out=matcher.left_out,
    )


def find_doubts(run: Run) -> tuple[list[Record], list[Doubt]]:
    """A run's training titles, and the doubts about those that people have labelled."""
    if run.task == "link":
        raise NersysError(f"A linking run lists its doubted labels by itself, in {run.folder}/clean/removed.jsonl.")
    if not (folds := run.finished("folds")):
        raise NersysError(f"{run.folder} has no finished folds. Run `nersys train --out {run.folder}` first.")
    train, table = run.titles("train"), folds.read_table(OUT_OF_FOLD)
    labels = sorted({span.label for record in train for span in record.spans})
    partial = are_partial(train)
    if partial.all():
        raise NersysError(f"The titles of {run.folder} are only partly labelled. `nersys suggest` picks some to label.")
    return train, [
        doubt for doubt in rank_doubts(train, from_table(table, labels)[1], labels) if not partial[doubt.row]
    ]


def clean(folder: Folder, out: str | None, to: str, top: int | None) -> list[Mapping[str, Any]]:
    """Write the titles with their labels as they are, the most doubted first. Gives the doubts."""
    train, doubts = find_doubts(run := Run.open(folder))
    notes: dict[int, list[str]] = defaultdict(list)
    for doubt in doubts:
        notes[doubt.row].append(doubt.describe(train[doubt.row].text))
    rows = [Row(train[i].text, train[i].spans, {"doubts": "; ".join(found)}) for i, found in notes.items()][:top]
    if top is None:  # with all the rest, the file can take the place of the one that the run was given
        rest = [record for i, record in enumerate(train) if i not in notes]
        rest += run.titles("dev") if run.dev_was_held_out() else []
        rows += [Row(record.text, record.spans, {"doubts": ""}) for record in rest if not record.partial]
    write_rows(rows, out, to)
    return [{**doubt._asdict(), "text": train[doubt.row].text} for doubt in doubts]


def suggest(model: str, rows: Iterable[Row], count: int, exclude: Sequence[str], out: str | None, to: str) -> list[str]:
    """Gives the titles written. Those that people labelled for the model's run are left out, like `exclude`'s."""
    from nersys.inference.extractor import Extractor
    from nersys.inference.streaming import tag_rows

    predictor, folder = Extractor.load(model), run_folder_at(model)
    own = [r for split in ("train", "dev") for r in Run.open(folder).titles(split)] if folder.has(MARKER) else []
    known = keys_of(record for record in own if not record.partial)
    known |= keys_of(row for file in exclude for row in read_rows(file))
    chosen = choose(tag_rows(predictor, rows, with_spans=True), count, known)
    _write_for_tool(chosen, out, to)
    return [row.text for row in chosen]
