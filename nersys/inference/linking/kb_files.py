"""Knowledge-base files: DuEL's of 2019 and 2020, plain JSON lines and CSV, and tables of related names."""

from __future__ import annotations

import csv
import itertools
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from nersys.data.tokenizer import SURROGATE
from nersys.errors import NersysError
from nersys.formats.delimited import table_records
from nersys.formats.jsonl import json_records, looks_like_json
from nersys.formats.source import Source
from nersys.inference.linking.documents import is_nil
from nersys.inference.linking.mentions import identifier

_DESCRIPTION_CHARACTERS = 1000  # more than any model reads
_FIELDS = {
    "id": ("subject_id", "id", "kb_id", "entity_id", "编号"),
    "name": ("subject", "name", "title", "名称"),
    "aliases": ("alias", "aliases", "别名"),
    "types": ("type", "types", "类型"),
    "description": ("description", "abstract", "描述"),
}
_SEPARATOR = re.compile("[|;；]")


class Entry(NamedTuple):
    id: str
    name: str
    types: tuple[str, ...] = ()
    description: str = ""  # one attribute value a line
    aliases: tuple[str, ...] = ()


def _text(value: Any) -> str:
    if isinstance(value, dict | list):
        raise NersysError(f"expected text, found {str(value)[:40]}")
    return "" if value is None else SURROGATE.sub("\ufffd", str(value)).strip()


def _names(value: Any) -> tuple[str, ...]:
    names = map(_text, value) if isinstance(value, list) else map(str.strip, _SEPARATOR.split(_text(value)))
    return tuple(dict.fromkeys(filter(None, names)))


def _entry(record: Mapping[str, Any]) -> Entry:
    lowered = {key.lower(): value for key, value in record.items()}
    found = {field: lowered[key] for field, keys in _FIELDS.items() for key in reversed(keys) if key in lowered}
    if not (name := _text(found.get("name"))):
        raise NersysError('the entity has no "name", "subject" or "title"')
    if is_nil(entity := identifier(found.get("id", name))):
        raise NersysError(f"the id {entity!r} would read as NIL. Give the entity another")
    attributes = lowered.get("data") or []
    if not isinstance(attributes, list) or not all(isinstance(item, dict) for item in attributes):
        raise NersysError('"data" must be a list of {"predicate": ..., "object": ...}')
    # DuEL's gloss tells namesakes apart in a few words, so it goes before the values that may be cut off.
    attributes = sorted(attributes, key=lambda item: item.get("predicate") != "义项描述")
    values = map(_text, [found.get("description"), *(item.get("object") for item in attributes)])
    description = "\n".join(filter(None, values))[:_DESCRIPTION_CHARACTERS]
    return Entry(entity, name, _names(found.get("types")), description, _names(found.get("aliases")))


def read_entries(source: Source) -> Iterator[Entry]:
    records = json_records(source) if looks_like_json(source) else itertools.islice(table_records(source), 1, None)
    for place, record in records:
        try:
            yield _entry(record)
        except NersysError as error:
            raise NersysError(f"{place}: {error}.") from None


def read_name_rows(source: Source) -> Iterator[list[str]]:
    """Rows of two or more names, with tabs or commas between them."""
    delimiter = "\t" if any("\t" in line for line in source.sample) else ","
    for number, line in source.lines():
        names = [name.strip() for name in next(csv.reader([line], delimiter=delimiter), []) if name.strip()]
        if len(names) == 1:
            raise NersysError(f"{source.at(number)}: {names[0][:40]!r} stands alone. Put a tab or comma between names.")
        if names:
            yield names
