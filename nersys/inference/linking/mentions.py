"""Texts with mentions, as JSON: DuEL's shape, a mention between its contexts, or what `nersys predict` writes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from nersys.data.spans import Span
from nersys.errors import NersysError
from nersys.formats.fields import text_in
from nersys.formats.jsonl import json_records, looks_like_json
from nersys.formats.offsets import entity_spans
from nersys.formats.shapes import join_context
from nersys.formats.source import ReadOptions, find_sources
from nersys.inference.linking.documents import Document

_SHAPE = '{"text": ..., "mention_data": [{"mention": ..., "offset": ...}]}'


class Parsed(NamedTuple):
    document: Document
    record: dict[str, Any]  # in DuEL's shape, with all the other fields that it came with


def identifier(value: Any) -> str:
    """An id as text, whether a file gives it as text or as a whole number."""
    if isinstance(value, bool) or not isinstance(value, str | int) or not str(value).strip():
        raise NersysError(f"{str(value)[:40]!r} is not an id")
    return str(value).strip()


def _given(item: Mapping[str, Any]) -> tuple[str, ...] | None:
    given = item.get("candidate_ids")
    if given is not None and not isinstance(given, list | tuple):
        raise NersysError('"candidate_ids" must be a list')
    return None if given is None else tuple(dict.fromkeys(map(identifier, given)))


def _in_duel_shape(fields: Mapping[str, Any]) -> dict[str, Any]:
    record = dict(fields)
    if mention := join_context(record):
        renamed = {"answer": "kb_id", "candidate_title": "candidate_ids"}
        record["mention_data"] = [mention | {new: record.pop(old) for old, new in renamed.items() if old in record}]
    if "mention_data" not in record and "entities" in record:
        spans = [span for item in record.pop("entities") for span in entity_spans(record["text"], item)]
        text = record["text"]
        record["mention_data"] = [{"mention": text[a:b], "offset": a, "label": label} for a, b, label in spans]
    return record


def parse_document(fields: Mapping[str, Any], place: str, labelled: bool = False) -> Parsed:
    try:
        record = _in_duel_shape(fields)
    except (NersysError, AttributeError, KeyError, OverflowError, TypeError, ValueError):
        raise NersysError(f'{place}: cannot read "entities". Expected {_SHAPE}.') from None
    text, items = text_in(record, "text", place), record.get("mention_data")
    if not isinstance(items, list):
        raise NersysError(f"{place}: the record has no list of mentions. Expected {_SHAPE}, or use an NER model.")
    spans = []
    try:
        for item in items:
            start, end, _ = next(entity_spans(text, {"mention": item["mention"], "offset": item["offset"]}))
            if labelled and "kb_id" not in item:
                raise NersysError(f'the mention {item["mention"]!r} has no "kb_id", and answers are needed here')
            spans.append(Span(start, end, identifier(item["kb_id"]) if labelled else ""))
        return Parsed(Document(text, tuple(spans), tuple(map(_given, items))), {**record, "text": text})
    except NersysError as error:
        raise NersysError(f"{place}: {error}.") from None
    except (KeyError, OverflowError, TypeError, ValueError):
        raise NersysError(f"{place}: cannot read the mention {str(item)[:80]}. Expected {_SHAPE}.") from None


def read_documents(location: str, encoding: str = "utf-8", labelled: bool = False) -> Iterator[Parsed]:
    for source in find_sources(location, ReadOptions(encoding), labelled):
        if any(source.sample) and not looks_like_json(source):
            raise NersysError(f"{source.name}: expected JSON lines such as {_SHAPE}. Plain titles need an NER model.")
        for place, record in json_records(source):
            yield parse_document(record, place, labelled)


def duel_record(document: Document) -> dict[str, Any]:
    items = [
        {"mention": document.text[start:end], "offset": str(start), "kb_id": label}
        | ({} if given is None else {"candidate_ids": given})
        for (start, end, label), given in zip(document.spans, document.given, strict=True)
    ]
    return {"text": document.text, "mention_data": items}
