"""Titles that a file gives as tokens, and the spans that tags over them stand for."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nersys.data.spans import Span
from nersys.data.tokenizer import SURROGATE
from nersys.errors import NersysError
from nersys.formats.source import HALF_A_PAIR, PARTIAL, Row, Source, check_title
from nersys.formats.tags import REPAIRED, UNKNOWN, standard, tags_to_spans

SEPARATOR = "\x02"  # PaddleNLP's, between tokens and between tags
_LATIN_JOIN = re.compile(r"[0-9A-Za-z]{2}")
_SECOND_HALF = re.compile("[\udc00-\udfff]")


class Title(NamedTuple):
    text: str
    tokens: Sequence[tuple[int, int]] | None = None  # where each begins and ends

    @classmethod
    def of(cls, tokens: Sequence[str], place: str) -> Title:
        """Latin words get back the space that a word-level file leaves out, and the halves of an emoji are joined."""
        tokens = [token or " " for token in tokens]
        pieces = list(tokens)
        if " " not in tokens:
            for i, (word, following) in enumerate(itertools.pairwise(tokens)):
                if len(word) + len(following) > 2 and _LATIN_JOIN.fullmatch(word[-1] + following[0]):
                    pieces[i] += " "
        text, size = "".join(pieces), len
        if SURROGATE.search(text):
            try:
                text = text.encode("utf-16", "surrogatepass").decode("utf-16")
            except UnicodeError:
                raise NersysError(f"{place}: the title {HALF_A_PAIR}.") from None
            size = _whole_characters  # type: ignore[assignment]
        starts = itertools.accumulate(map(size, pieces), initial=0)
        return cls(text, [(start, start + size(token)) for start, token in zip(starts, tokens, strict=False)])

    @classmethod
    def aligned(cls, text: str, tokens: Sequence[str]) -> Title | None:
        """The tokens in a text that has nothing but spaces between them."""
        places, end = [], 0
        for token in tokens:
            start = text.find(token, end)
            if start < 0 or text[end:start].strip():
                return None
            places.append((start, end := start + len(token)))
        return None if text[end:].strip() else cls(text, places)

    @classmethod
    def for_tags(cls, text: str, count: int, place: str) -> Title:
        """A text with `count` tags has one for each character, or else for each of its separated tokens."""
        if len(text) == count and SEPARATOR not in text:
            return cls(text)
        if SEPARATOR in text:
            return cls.of(text.split(SEPARATOR), place)
        if len(text) == 2 * count - 1 and not text[1::2].strip():  # spaced characters, of which a space may be one
            return cls.of(text[::2], place)
        return cls.of(words, place) if len(words := text.split()) > 1 or count == 1 else cls(text)

    def over_tokens(self, spans: Iterable[Span]) -> tuple[Span, ...]:
        """Spans over tokens as spans over characters."""
        if (tokens := self.tokens) is None:
            return tuple(spans)
        moved = (Span(tokens[start][0], tokens[end - 1][1], label) for start, end, label in spans)
        return tuple(span for span in moved if span.start < span.end)


def _whole_characters(token: str) -> int:
    return len(token) - len(_SECOND_HALF.findall(token))


def split_tags(text: str) -> list[str]:
    return text.strip().split(SEPARATOR) if SEPARATOR in text else text.replace(",", " ").split()


def tagged_row(source: Source, place: str, title: Title, tags: Sequence[str]) -> Row:
    count = len(title.text if title.tokens is None else title.tokens)
    if len(tags) != count:
        unit = "characters" if title.tokens is None else "tokens"
        raise NersysError(f"{place}: {len(tags):,} tags for {count:,} {unit}. Each needs one tag.")
    read = [standard(tag) or "" for tag in tags]
    if not all(read):
        raise NersysError(f"{place}: expected a tag such as B-brand or O, found {tags[read.index('')][:40]!r}.")
    spans, repaired = tags_to_spans(["O" if tag == UNKNOWN else tag for tag in read])
    source.notes[REPAIRED] += repaired
    columns = {PARTIAL: True} if UNKNOWN in read and source.labelled else {}
    return Row(check_title(title.text, place), title.over_tokens(spans), columns, place=place)
