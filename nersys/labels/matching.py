"""Partial labels from word lists, patterns and columns."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import regex

from nersys.attributes.titles import Titles
from nersys.data.lexicon import Lexicon, longest_first
from nersys.data.spans import Span, SpanTable
from nersys.data.tokenizer import fold_text, fold_texts
from nersys.errors import NersysError
from nersys.formats.source import PARTIAL, WHOLE_FOR, Row, chunks
from nersys.labels.columns import Column

_NUMBER = r"\d+(?:\.\d+)?"
_UNITS = {
    "weight": "千克|公斤|毫克|克|斤|两|吨|磅|kg|mg|g|lbs?|oz|㎏|㎎",
    "volume": "毫升|升|ml|l|㎖",
    "length": "厘米|毫米|公分|英寸|米|寸|cm|mm|m|㎝|㎜",
    "count": "[个只件支瓶罐包袋盒箱片粒枚双条卷张套本块]",
}
_UNITS["quantity"] = "|".join(_UNITS.values())
READY = {name: rf"(?:{_NUMBER}(?:[-~]{_NUMBER})? ?(?:{units})(?![a-z]))" for name, units in _UNITS.items()}
_CHUNK_ROWS = 1024
MAX_SECONDS = 1.0  # for one pattern on one title


def compile_pattern(pattern: str) -> Callable[[str], Iterator[re.Match[str]]]:
    """What finds the matches in folded text. `{quantity}` and the other names in `READY` stand for their patterns."""
    folded = re.sub(r"[^\x00-\x7f]", lambda match: re.escape(fold_text(match[0])), pattern)

    def ready(match: re.Match[str]) -> str:
        if match[1] not in READY:
            raise NersysError(f"--pattern: there is no {match[0]}, only {', '.join(f'{{{name}}}' for name in READY)}.")
        return READY[match[1]]

    try:
        compiled = re.compile(re.sub(r"(?<!\\)\{([a-z]+)\}", ready, folded), re.IGNORECASE)
        # A repeat can backtrack without end. `regex` can be stopped; `re`, which is faster, cannot.
        if re.search(r"[*+]|\{[\d,]", pattern):
            return partial(regex.compile(compiled.pattern, regex.IGNORECASE).finditer, timeout=MAX_SECONDS)
    except (re.error, regex.error, OverflowError) as error:
        raise NersysError(f"--pattern {pattern}: {error}.") from None
    return compiled.finditer


class Matcher:
    """Of matches that overlap, the longest wins; of equal ones, lists beat patterns, and earlier ones later ones."""

    def __init__(
        self,
        lists: Sequence[tuple[str, Sequence[str]]],
        patterns: Sequence[tuple[str, str]] = (),
        columns: Sequence[Column] = (),
    ) -> None:
        self.labels = [label for label, _ in (*lists, *patterns)] + [column.label for column in columns]
        self._columns, self.left_out = columns, 0
        self._lexicon = Lexicon([words for _, words in lists])
        self._patterns = [(pattern, compile_pattern(pattern)) for _, pattern in patterns]
        self._kinds = np.append(self._lexicon.kinds, np.arange(len(lists), len(self.labels)))
        self.counts = Counter(dict.fromkeys(self.labels, 0))

    def find(self, texts: Sequence[str], rows: Sequence[Row] = ()) -> SpanTable:
        """The `rows` that the texts came from give a message its place."""
        folded, more = fold_texts(texts), []
        for label, (pattern, matches) in enumerate(self._patterns, start=len(self._lexicon.words)):
            try:
                for row, text in enumerate(folded):
                    for match in matches(text):
                        if match[0].strip():
                            more.append((row, *match.span(), label, 1))
            except (TimeoutError, MemoryError):
                raise NersysError(
                    f"{rows[row].place if rows else f'Title {row + 1}'}: --pattern {pattern} was stopped after "
                    f"{MAX_SECONDS:g} s on {texts[row][:60]!r}. Rewrite it so that no repeat holds another repeat, "
                    "or choices that match the same text."
                ) from None
        spans = longest_first(self._lexicon.find(folded, SpanTable.of(more)))
        return replace(spans, label=self._kinds[spans.label])

    def spans(self, texts: Sequence[str]) -> list[list[Span]]:
        return self.find(texts).to_spans(len(texts), self.labels)

    def _with_columns(self, rows: Sequence[Row], found: SpanTable) -> tuple[SpanTable, list[list[str]]]:
        """A row's own values beat what lists and patterns found. Also gives the types that each row is whole for."""
        titles = Titles([row.text for row in rows])
        results = [column.find(rows, titles) for column in self._columns]
        first = len(self.labels) - len(self._columns)
        own = longest_first(
            SpanTable.concat([replace(s, label=s.label + first + i) for i, (s, _) in enumerate(results)])
        )
        present = {(row, label) for row, _, _, label in own.entries()}
        whole_for = [
            [self.labels[i] for i, (_, whole) in enumerate(results, start=first) if whole[row] and (row, i) in present]
            for row in range(len(rows))
        ]
        return SpanTable.concat([own, found[~found.touching(own)]]).sorted(), whole_for

    def label_rows(self, rows: Iterable[Row], for_review: bool = False) -> Iterator[Row]:
        """Marked as partial, unless a person is to complete them."""
        for number, chunk in enumerate(chunks(rows, _CHUNK_ROWS)):
            for column in () if number else self._columns:
                column.check(chunk)
            found, labels = self.find([row.text for row in chunk], chunk), self.labels
            found, whole_for = self._with_columns(chunk, found) if self._columns else (found, [])
            for label, count in zip(labels, np.bincount(found.label, minlength=len(labels)).tolist(), strict=True):
                self.counts[label] += count
            for i, (row, spans) in enumerate(zip(chunk, found.to_spans(len(chunk), labels), strict=True)):
                if for_review:
                    yield row._replace(spans=tuple(spans))
                elif spans or not self._columns:
                    marks = {PARTIAL: True, WHOLE_FOR: whole_for[i]} if self._columns else {PARTIAL: True}
                    yield Row(row.text, tuple(spans), {**row.columns, **marks}, row.types, row.header, row.place)
                else:  # it would only teach that its unlabelled text is no entity
                    self.left_out += 1
