"""Records with named fields, from JSON or from a table: which field is the title, and what is carried along."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from typing import Any

import pyarrow as pa

from nersys.data.tokenizer import CHINESE, SURROGATE
from nersys.errors import NersysError
from nersys.formats.entities import read_spans, without_labels
from nersys.formats.source import PARTIAL, WHOLE_FOR, Header, Row, Source, check_title

_TITLE_NAME = re.compile(r"text|((product|item|goods|sku)[ _-]?)?title|(商品|产品|宝贝)?标题|文本", re.IGNORECASE)
_PRODUCT_NAME = re.compile(r"(product|item|goods|sku)[ _-]?name|(商品|产品|宝贝)名称?|品名", re.IGNORECASE)


def names_a_title(name: str) -> bool:
    return bool(_TITLE_NAME.fullmatch(name) or _PRODUCT_NAME.fullmatch(name) or name.lower() in ("name", "名称"))


def title_field(source: Source, names: Collection[str], sample: list[Mapping[str, Any]], place: str) -> str:
    """The field that `--text-column` names, or else the only one that can be meant."""
    listed = ", ".join(repr(name[:30]) for name in names)
    if (wanted := source.options.text_column) in names:
        return str(wanted)
    if "text" in names and (source.labelled or (wanted is None and "entities" in names)):
        return "text"
    if wanted is not None:
        raise NersysError(f"{place}: there is no column {wanted!r}, only {listed}. Check --text-column.")
    texts = [name for name in names if any(isinstance(row.get(name), str) for row in sample)]
    choices = (
        [name for name in names if _TITLE_NAME.fullmatch(name)]
        or [name for name in names if _PRODUCT_NAME.fullmatch(name)]
        or [name for name in texts if any(CHINESE.search(str(row.get(name))) for row in sample)]
        or texts
        or [name for name in names if names_a_title(name)]
    )
    if not choices:
        raise NersysError(f'{place}: the record has no "text", and no other field that could be the title.')
    if len(choices) > 1:
        raise NersysError(f"{place}: cannot tell which of {listed} holds the titles. Name it with --text-column.")
    return choices[0]


def text_in(fields: Mapping[str, Any], title: str, place: str) -> str:
    if title not in fields:
        raise NersysError(f"{place}: the record has no {title!r}.")
    text = "" if fields[title] is None else fields[title]
    if not isinstance(text, str):
        raise NersysError(f"{place}: {title!r} must be text, found {str(text)[:40]}.")
    if SURROGATE.search(check_title(text, place)):
        raise NersysError(f"{place}: the title holds half of a UTF-16 pair, as when an emoji is cut in two.")
    return text


def _key(name: str, labelled: bool) -> str:
    """Output has fields of its own, so input fields of those names step aside."""
    return f"input_{name}" if name in ("text", "entities") or (not labelled and name in (PARTIAL, WHOLE_FOR)) else name


@lru_cache(maxsize=64)
def header_of(fields: tuple[str, ...], title: str, labelled: bool, names: tuple[str, ...] | None = None) -> Header:
    return Header(names or fields, tuple(None if name == title else _key(name, labelled) for name in fields))


def to_rows(
    source: Source,
    fields: Mapping[str, Any],
    title: str,
    place: str,
    types: pa.Schema | None = None,
    header: Header | None = None,
) -> Iterator[Row]:
    """The row that `fields` stands for, or none for a task that nobody has labelled."""
    text = text_in(fields, title, place)
    spans = read_spans(text, fields, source, place) if source.labelled else ()
    if spans is not None:
        others = without_labels(fields) if source.labelled else fields
        columns = {_key(k, source.labelled): v for k, v in others.items() if k != title}
        yield Row(text, spans, columns, types, header, place)
