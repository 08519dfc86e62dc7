"""The shapes in which records are written: our own, doccano's, CLUENER's and Label Studio's."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from nersys.errors import NersysError
from nersys.formats.annotations import LABEL_NAME
from nersys.formats.offsets import OFFSET_UNIT, to_utf16
from nersys.formats.source import Row


def unlabelled(row: Row) -> dict[str, Any]:
    return {"text": row.text, **row.columns}


def native(row: Row) -> dict[str, Any]:
    """Our own shape. A predicted row brings its entities, with their scores, among its columns."""
    if "entities" in row.columns:
        return {"text": row.text, **row.columns}
    entities = [{**span._asdict(), "text": row.text[span.start : span.end]} for span in row.spans]
    return {"text": row.text, **row.columns, "entities": entities}


def native_table(first: Sequence[Row], rows: Iterable[Row]) -> tuple[list[str], Iterator[list[Any]]]:
    """Our own shape as a table, with the columns that the `first` of the rows have."""
    names = dict.fromkeys(["text", *(name for row in first for name in row.columns), "entities"])

    def cells() -> Iterator[list[Any]]:
        for number, record in enumerate(map(native, rows), start=1):
            if new := record.keys() - names.keys():
                raise NersysError(
                    f"Record {number} has a field {min(new)!r} that earlier ones lack. Write .jsonl instead."
                )
            yield [record.get(name) for name in names]

    return list(names), cells()


def _other_columns(row: Row) -> dict[str, Any]:
    return {name: value for name, value in row.columns.items() if not LABEL_NAME.fullmatch(name)}


def doccano(row: Row) -> dict[str, Any]:
    """doccano counts UTF-16 units. Where that matters, a field says so, and doccano hands it back."""
    text = row.text
    label = [[to_utf16(text, start), to_utf16(text, end), label] for start, end, label in row.spans]
    unit = {OFFSET_UNIT: "utf-16"} if to_utf16(text, len(text)) > len(text) else {}
    return {"text": text, **_other_columns(row), **unit, "label": label}


def cluener(row: Row) -> dict[str, Any]:
    labels: dict[str, dict[str, list[list[int]]]] = {}
    for start, end, label in row.spans:
        labels.setdefault(label, {}).setdefault(row.text[start:end], []).append([start, end - 1])
    return {"text": row.text, **_other_columns(row), "label": labels}


def label_studio(row: Row, key: str = "annotations") -> dict[str, Any]:
    text = row.text
    values = [
        {"start": start, "end": end, "text": text[start:end], "labels": [label]} for start, end, label in row.spans
    ]
    results = [{"from_name": "label", "to_name": "text", "type": "labels", "value": value} for value in values]
    return {"data": {"text": text, **_other_columns(row)}, key: [{"result": results}]}
