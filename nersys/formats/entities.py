"""Entities as JSON states them: our own shape, doccano, CLUENER, Label Studio and DuEL."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from nersys.data.spans import Span
from nersys.errors import NersysError
from nersys.formats.source import Row, Source

LABEL_KEYS = ("entities", "label", "labels", "spans", "annotations", "mention_data")


def _offset(value: Any) -> int:
    if isinstance(value, bool) or int(value) != float(value):
        raise ValueError(value)
    return int(value)


@lru_cache(maxsize=1)
def _wide(text: str) -> list[int]:
    """The offsets of the characters that take two UTF-16 units."""
    return [match.start() for match in re.finditer("[\U00010000-\U0010ffff]", text)]


def _from_utf16(text: str, offset: int) -> int:
    wide = _wide(text)
    return offset - bisect_left(range(len(wide)), offset, key=lambda i: wide[i] + i)


def _to_utf16(text: str, offset: int) -> int:
    return offset + bisect_left(_wide(text), offset)


def _span(text: str, start: Any, end: Any, label: Any, quote: str | None = None, utf16: bool = False) -> Span:
    """Where the file quotes the entity, the quote decides between half-open, inclusive and UTF-16 offsets."""
    start, end = _offset(start), _offset(end)
    if isinstance(label, bool) or not isinstance(label, str | int) or not str(label).strip():
        raise NersysError(f"the entity at {start}..{end} has the label {label!r}, which is not a name")

    def readings() -> Iterator[tuple[int, int]]:
        if not utf16:
            yield start, end
        if utf16 or quote is not None:
            yield _from_utf16(text, start), _from_utf16(text, end)
        if quote is not None:
            yield start, end
            yield start, end + 1

    for first, last in readings():
        if start >= 0 and first < last <= len(text) and (quote is None or text[first:last] == quote):
            return Span(first, last, str(label).strip())
    if quote is None:
        raise NersysError(f"the offsets {start}..{end} are not a span of a title of {len(text)} characters")
    raise NersysError(f"the entity {quote!r} is not at {start}..{end}, where the title has {text[start:end]!r}")


def entity_spans(text: str, item: Any) -> Iterator[Span]:
    if isinstance(item, list):  # doccano
        start, end, label = item
        yield _span(text, start, end, label)
    elif "labels" in item:  # Label Studio counts as JavaScript does
        for label in item["labels"]:
            yield _span(text, item["start"], item["end"], label, item.get("text"), utf16=True)
    elif "mention" in item:  # DuEL
        start = _offset(item["offset"])
        yield _span(text, start, start + len(item["mention"]), "mention", item["mention"])
    elif "start_offset" in item:  # doccano's export with relations
        yield _span(text, item["start_offset"], item["end_offset"], item["label"])
    else:
        yield _span(text, item["start"], item["end"], item["label"], item.get("text"))


def _label_studio(annotations: list[Any], source: Source) -> list[Any] | None:
    done = [annotation for annotation in annotations if not annotation.get("was_cancelled")]
    if not done:
        source.notes["tasks have no annotation, and were left out"] += 1
        return None
    if len(done) > 1:
        source.notes["tasks have several annotations; the ground truth, or else the last, was read"] += 1
    chosen = max(reversed(done), key=lambda annotation: bool(annotation.get("ground_truth")))
    return [result["value"] for result in chosen["result"] if "labels" in result.get("value", {})]


def read_spans(text: str, fields: Mapping[str, Any], source: Source, place: str) -> tuple[Span, ...] | None:
    """The spans of a JSON record in order, or None for a task that nobody has labelled."""
    key = next((key for key in LABEL_KEYS if key in fields), None)
    if key is None and "annotation_id" in fields:  # Label Studio's short export leaves out an empty list
        return ()
    if key is None:
        raise NersysError(f'{place}: the record has no labels. Expected "entities", "label" or "annotations".')
    items = fields[key]
    try:
        if key == "annotations" and all("result" in annotation for annotation in items):
            items = _label_studio(items, source)
            if items is None:
                return None
        if isinstance(items, dict):  # CLUENER
            spans = [
                _span(text, start, end, label, quote)
                for label, quotes in items.items()
                for quote, places in quotes.items()
                for start, end in places
            ]
        else:
            spans = [span for item in items or () for span in entity_spans(text, item)]
    except NersysError as error:
        raise NersysError(f"{place}: {error}.") from None
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        raise NersysError(
            f'{place}: cannot read "{key}": {str(fields[key])[:80]}. Each entity needs a start, an end and a label.'
        ) from None
    if len(set(spans)) < len(spans):
        source.notes["entities are listed twice, and were read once"] += len(spans) - len(set(spans))
    return tuple(sorted(set(spans)))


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
    return {name: value for name, value in row.columns.items() if name not in LABEL_KEYS}


def doccano(row: Row) -> dict[str, Any]:
    return {"text": row.text, **_other_columns(row), "label": [list(span) for span in row.spans]}


def cluener(row: Row) -> dict[str, Any]:
    labels: dict[str, dict[str, list[list[int]]]] = {}
    for start, end, label in row.spans:
        labels.setdefault(label, {}).setdefault(row.text[start:end], []).append([start, end - 1])
    return {"text": row.text, **_other_columns(row), "label": labels}


def label_studio(row: Row, key: str = "annotations") -> dict[str, Any]:
    text = row.text
    values = [
        {"start": _to_utf16(text, start), "end": _to_utf16(text, end), "text": text[start:end], "labels": [label]}
        for start, end, label in row.spans
    ]
    results = [{"from_name": "label", "to_name": "text", "type": "labels", "value": value} for value in values]
    return {"data": {"text": text, **_other_columns(row)}, key: [{"result": results}]}


def without_labels(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a labelled record but the one that `read_spans` took."""
    key = next((key for key in LABEL_KEYS if key in fields), None)
    return {name: value for name, value in fields.items() if name != key}
