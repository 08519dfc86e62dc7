"""Records with named fields, from JSON or from a table: which field is the title, and what is carried along."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any

from nersys.data.tokenizer import CHINESE, SURROGATE
from nersys.errors import NersysError
from nersys.formats.annotations import decoded
from nersys.formats.source import HALF_A_PAIR, PARTIAL, WHOLE_FOR, Header, Source, check_title

_TITLE_NAME = re.compile(r"text|((product|item|goods|sku)[ _-]?)?title|(商品|产品|宝贝)?标题|文本", re.IGNORECASE)
_PRODUCT_NAME = re.compile(r"(product|item|goods|sku)[ _-]?name|(商品|产品|宝贝)名称?|品名", re.IGNORECASE)
_SENTENCE_NAME = re.compile(r"sentence|query|text_a|(raw|original)_?text|句子", re.IGNORECASE)
_TOKENS_NAME = re.compile(r"tokens|words|chars|characters|tokenized_text|text|sentence", re.IGNORECASE)
_ID_NAME = re.compile(r"(\w+[_ -])?(id|idx|uuid|key|sku|code|url)", re.IGNORECASE)


def names_a_title(name: str) -> bool:
    return bool(_TITLE_NAME.fullmatch(name) or _PRODUCT_NAME.fullmatch(name) or name.lower() in ("name", "名称"))


def tokens_in(value: Any) -> list[str] | None:
    value = decoded(value)
    return value if isinstance(value, list) and all(isinstance(token, str) for token in value) else None


def tokens_field(names: Collection[str], sample: Sequence[Mapping[str, Any]]) -> str | None:
    """The field that holds a list of tokens in every record."""
    for name in filter(_TOKENS_NAME.fullmatch, names):
        found = [tokens_in(record[name]) for record in sample if record.get(name) not in (None, "")]
        if any(found) and None not in found:
            return name
    return None


def title_field(source: Source, names: Collection[str], sample: Sequence[Mapping[str, Any]], place: str) -> str:
    """The field that `--text-column` names, or else the only one that can be meant."""
    listed = ", ".join(repr(name[:30]) for name in names)
    if (wanted := source.options.text_column) in names:
        return str(wanted)
    if "text" in names and source.labelled:
        return "text"
    if wanted is not None and not source.labelled:  # in `fit`, it may be meant for the unlabelled file alone
        raise NersysError(f"{place}: there is no column {wanted!r}, only {listed}. Check --text-column.")

    def values(name: str) -> list[str]:
        return [value for record in sample if isinstance(value := record.get(name), str)]

    texts = [
        name for name in names if any(char.isalpha() for char in "".join(values(name))) and not _ID_NAME.fullmatch(name)
    ]
    chinese = [name for name in texts if any(map(CHINESE.search, values(name)))]
    tokens = tokens_field(names, sample)
    choices = (
        [name for name in names if _TITLE_NAME.fullmatch(name)]
        or [name for name in names if _PRODUCT_NAME.fullmatch(name)]
        or [
            name
            for name in chinese or texts
            if _SENTENCE_NAME.fullmatch(name) or (source.labelled and name == "content")
        ]
        or ([tokens] if tokens else [])
        or chinese
        or texts
        or [name for name in names if names_a_title(name)]
    )
    if not choices:
        others = f", and none of {listed} holds titles. Name one with --text-column" if names else ""
        raise NersysError(f'{place}: there is no "text"{others}.')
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
        raise NersysError(f"{place}: the title {HALF_A_PAIR}.")
    return text


@lru_cache(maxsize=64)
def header_of(fields: tuple[str, ...], title: str, labelled: bool) -> Header:
    """Output has fields of its own, so input fields of those names step aside."""
    ours = ("text", "entities") if labelled else ("text", "entities", PARTIAL, WHOLE_FOR)

    def aside(name: str) -> str:
        return aside(f"input_{name}") if name in ours or name in fields else name

    return Header(fields, tuple(None if name == title else aside(name) if name in ours else name for name in fields))
