"""Labels from a table's own columns: each row's value is looked for in that row's title."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from ahocorasick_rs import AhoCorasick

from nersys.attributes.known import cells_of
from nersys.attributes.titles import Titles
from nersys.attributes.vocabulary import Origin, VocabularyBuilder
from nersys.data.lexicon import Listed
from nersys.data.spans import SpanTable
from nersys.errors import NersysError
from nersys.formats.source import Row


class Column:
    """The column that holds the values of one type. `listed` gives them aliases."""

    def __init__(self, label: str, name: str, listed: Sequence[Listed] = ()) -> None:
        builder = VocabularyBuilder()
        for entry in listed:
            builder.add(entry, Origin.LIST)
        self.label, self.name, self._vocabulary = label, name, builder.build()
        self._keys = lru_cache(maxsize=2**16)(self._keys_of)
        self.rows = Counter(dict.fromkeys(("found", "not found", "empty"), 0))

    def _keys_of(self, cell: str) -> list[set[str]]:
        """For each value in a cell, the keys by which a title may name it."""
        return [
            keys for name in self._vocabulary.split_cells([cell], False) if (keys := self._vocabulary.names_of(name))
        ]

    def check(self, rows: Sequence[Row]) -> None:
        if rows and not any(cells_of(row, [self.name]) for row in rows):
            others = ", ".join(map(repr, rows[0].columns)) or "the titles"
            raise NersysError(f"--column {self.label}={self.name}: there is no such column, only {others}.")

    def find(self, rows: Sequence[Row], titles: Titles) -> tuple[SpanTable, list[bool]]:
        """Every place where a row's title names one of its values, and whether each names them all."""
        wanted = [self._keys(cells_of(row, [self.name]).get(self.name, "")) for row in rows]
        keys = list({key for values in wanted for own in values for key in own})
        name, start, end = titles.find(AhoCorasick(keys))
        # `nike` is in `nike2014`, but `xl` is not in `2xl`, nor `5` in `5s`.
        latin = np.array([key[-1].isalpha() and len(key) > 2 for key in keys], bool)[name]
        cut = titles.splits_word(start) | titles.splits_word(end) | titles.joins_number(start)
        cut |= titles.joins_number(end) & ~latin
        spans, named = [], [set[str]() for _ in rows]
        columns = (column[~cut].tolist() for column in (titles.rows(start), name, start, end))
        for row, i, a, b in zip(*columns, strict=True):
            if any(keys[i] in own for own in wanted[row]):
                spans.append((row, a - titles.first[row], b - titles.first[row], 0, 1))
                named[row].add(keys[i])
        whole = [
            bool(values) and all(own & found for own in values) for values, found in zip(wanted, named, strict=True)
        ]
        self.rows.update(
            "found" if ok else "not found" if own else "empty" for ok, own in zip(whole, wanted, strict=True)
        )
        return SpanTable.of(spans), whole
