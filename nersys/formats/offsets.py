"""What a file's offsets count, judged from the whole file: code points, UTF-16 units or tokens, and which end."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from nersys.data.spans import Span, count_overlaps
from nersys.errors import NersysError
from nersys.formats.annotations import Stated, entities_in
from nersys.formats.tokens import Title

OFFSET_UNIT = "offset_unit"  # the field that nersys adds where it writes UTF-16 offsets


class Convention(NamedTuple):
    unit: Literal["code points", "UTF-16 units", "tokens"]
    inclusive: bool = False


CODE_POINTS, UTF16, TOKENS = Convention("code points"), Convention("UTF-16 units"), Convention("tokens")
INCLUSIVE, INCLUSIVE_TOKENS = Convention("code points", True), Convention("tokens", True)
NAMED = {"code-points": CODE_POINTS, "utf-16": UTF16, "inclusive": INCLUSIVE}
_ALL = (CODE_POINTS, UTF16, INCLUSIVE, TOKENS, INCLUSIVE_TOKENS)


class Annotated(NamedTuple):
    place: str
    title: Title
    entities: Sequence[Stated]


@lru_cache(maxsize=1)
def _wide(text: str) -> list[int]:
    """The offsets of the characters that take two UTF-16 units."""
    return [match.start() for match in re.finditer("[\U00010000-\U0010ffff]", text)]


def to_utf16(text: str, offset: int) -> int:
    return offset + bisect_left(_wide(text), offset)


def _from_utf16(text: str, offset: int) -> int:
    """-1 in the middle of a character."""
    wide = _wide(text)
    found = offset - bisect_left(range(len(wide)), offset, key=lambda i: wide[i] + i)
    return found if to_utf16(text, found) == offset else -1


def _span(title: Title, entity: Stated, convention: Convention) -> Span | None:
    (text, tokens), (start, end, label, quote) = title, entity
    unit, inclusive = convention
    end += inclusive
    if unit == "tokens":
        if tokens is None or not 0 <= start < end <= len(tokens):
            return None
        start, end = tokens[start][0], tokens[end - 1][1]
    elif unit == "UTF-16 units":
        start, end = _from_utf16(text, start), _from_utf16(text, end)
    if not 0 <= start < end <= len(text):
        return None
    # A browser's selection has its spaces collapsed, and Label Studio spells out its line breaks.
    found = text[start:end]
    if quote is None or quote == found or "".join(quote.replace("\\n", "").split()) == "".join(found.split()):
        return Span(start, end, label)
    return None


def _all_spans(records: Sequence[Annotated], convention: Convention) -> list[list[Span]] | None:
    """None unless every entity fits."""
    placed: list[Any] = []
    for _, title, entities in records:
        placed.append(spans := [_span(title, entity, convention) for entity in entities])
        # Inclusive ends read as half-open ones never overlap, but half-open ones read as inclusive often do.
        doubtful = convention.inclusive and all(entity.quote is None for entity in entities)
        if None in spans or (doubtful and convention.unit != "tokens" and count_overlaps(placed[-1])):
            return None
    return placed


def _one_span(title: Title, entity: Stated, usual: Convention) -> Span:
    start, end, _, quote = entity
    for convention in (usual,) if quote is None else (usual, *_ALL):
        if span := _span(title, entity, convention):
            return span
    if quote is not None:
        found = title.text[start:end][:40]
        raise NersysError(f"the entity {quote[:40]!r} is not at {start}..{end}, where the title has {found!r}")
    size = {"tokens": len(title.tokens or ()), "UTF-16 units": to_utf16(title.text, len(title.text))}
    raise NersysError(
        f"the offsets {start}..{end} are not a span of a title of {size.get(usual.unit, len(title.text))} {usual.unit}"
        + (". If an entity ends at its last character, pass --offsets inclusive" if start == end else "")
    )


def settle(records: Sequence[Annotated], likely: Sequence[Convention], ask: bool = False) -> list[list[Span]]:
    """Each record's spans, by the first of the `likely` conventions that fits every entity.

    An entity's quoted text overrules them. With `ask`, nothing in the file says which of the first two is meant.
    """
    quoted = all(entity.quote is not None for record in records for entity in record.entities)
    for convention in dict.fromkeys([*likely, *(_ALL if quoted else ())]):
        if (spans := _all_spans(records, convention)) is None:
            continue
        if ask and not quoted and convention == likely[0]:
            _ask_if_ambiguous(records, spans, _all_spans(records, likely[1]) or spans)
        return spans
    spans = []
    for place, title, entities in records:  # quotes that differ in their convention, or an entity that fits none
        try:
            spans.append([_one_span(title, entity, likely[0]) for entity in entities])
        except NersysError as error:
            raise NersysError(f"{place}: {error}.") from None
    return spans


def _ask_if_ambiguous(records: Sequence[Annotated], by_points: list[list[Span]], by_units: list[list[Span]]) -> None:
    for (place, (text, _), _), points, units in zip(records, by_points, by_units, strict=True):
        for a, b in zip(points, units, strict=True):
            if a != b:
                raise NersysError(
                    f"{place}: the title has {text[_wide(text)[0]]}, and the file does not show what offsets count. "
                    f"If the {a.label} is {text[b.start : b.end]!r}, pass --offsets utf-16, as for doccano's files. "
                    f"If it is {text[a.start : a.end]!r}, pass --offsets code-points, as for Python's."
                )


def entity_spans(text: str, item: Any) -> Iterator[Span]:
    """The spans that one entity of a JSON record states."""
    return (_one_span(Title(text), entity, CODE_POINTS) for entity in entities_in([item], None, text))
