"""Titles that nobody has labelled must not pass for titles without entities."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence

from nersys.data.checks import too_many_empty
from nersys.errors import NersysError
from nersys.formats.source import Row

_SHORTEST_ODD_RUN = 8


def one_row_a_task(rows: Sequence[Row], notes: Counter[str]) -> list[Row]:
    """A tool exports a task once for each annotator, with no entities for those who have not labelled it."""
    tasks: dict[object, Row] = {}
    disputed = set()
    for number, row in enumerate(rows):
        key = (str(row.columns["id"]), row.text) if row.columns.get("id") not in (None, "") else number
        if (earlier := tasks.setdefault(key, row)).spans != row.spans and row.spans:
            tasks[key] = row
            disputed |= {key} if earlier.spans else set()
    notes["rows repeat a task for another annotator, and were joined with it"] += len(rows) - len(tasks)
    notes["tasks were labelled differently by several annotators; the last one's labels were read"] += len(disputed)
    return list(tasks.values())


def _implausible(empty: Sequence[bool]) -> bool:
    """Too many, or more in a row than chance explains, as where the annotator stopped."""
    count = sum(empty)
    run = max((len(list(group)) for is_empty, group in itertools.groupby(empty) if is_empty), default=0)
    return too_many_empty(count, len(empty)) or (
        run >= _SHORTEST_ODD_RUN and len(empty) * (count / len(empty)) ** run < 1e-4
    )


def without_unfinished(
    location: str, rows: list[Row], vouched: bool, choice: str | None, notes: Counter[str]
) -> list[Row]:
    """`vouched` is whether the files say that a title without entities has been labelled."""
    if choice == "keep" or (vouched and choice is None):
        return rows
    empty = [not row.spans and not row.partial and bool(row.text) for row in rows]
    if choice == "skip" and (not vouched or _implausible(empty)):
        notes["titles have no entities, and were left out as not labelled yet"] += sum(empty)
        return [row for row, is_empty in zip(rows, empty, strict=True) if not is_empty]
    if choice is None and _implausible(empty):
        raise NersysError(
            f"{location}: {sum(empty):,} of {len(rows):,} titles have no entities, and the file does not say whether "
            "anybody has labelled them. If they are not labelled yet, leave them out with --empty-titles skip. "
            "If they truly have no entities, pass --empty-titles keep."
        )
    return rows
