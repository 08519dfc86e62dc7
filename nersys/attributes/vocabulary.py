"""An attribute's canonical values, the names that they answer to, and how often examples bore each name out."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
from ahocorasick_rs import AhoCorasick
from numpy.typing import NDArray

from nersys.attributes.titles import name_key, search_key
from nersys.data.lexicon import Listed, names_in
from nersys.data.spans import Bools, Ints
from nersys.data.tokenizer import CHINESE

_PART = re.compile("[\u3400-\u9fff]{2,}|[a-z]{3,}")
_SEVERAL = re.compile("[|;；、,，/]")

# What a title is known to have: for each of its values, the keys of the canonical names that would be right.
type Truth = tuple[frozenset[str], ...]


class Origin(IntEnum):
    """Where a name comes from, the surest first."""

    NEVER = 0
    ALWAYS = 1
    LIST = 2
    EXAMPLE = 3  # a value that only the examples have
    PART = 4  # one script's part of a name such as `Anta安踏`
    MINED = 5  # an alias from the examples' titles


class Counts(NamedTuple):
    """For each name, numbers of examples."""

    seen: Ints  # whose title holds it
    right: Ints  # whose title holds it, and that have its value
    prior: Ints  # that have its value

    @classmethod
    def zero(cls, vocabulary: Vocabulary) -> Counts:
        return cls(*np.zeros((3, len(vocabulary.keys)), np.int64))


def _parts(key: str) -> list[str]:
    return _PART.findall(key) if not key.isascii() and re.search("[a-z]", key) and CHINESE.search(key) else []


@dataclass(frozen=True)
class Vocabulary:
    """All fields but `values` have one item for each name of each value."""

    values: list[str]
    keys: list[str]
    value: Ints  # an index into `values`; -1 for a `never`
    origin: Ints
    spaced: Ints  # whether the name was listed with a separator in it

    @cached_property
    def automaton(self) -> AhoCorasick:
        return AhoCorasick(self.keys, store_patterns=False)

    @cached_property
    def word(self) -> Ints:
        """The first name with the same key."""
        first: dict[str, int] = {}
        return np.array([first.setdefault(key, i) for i, key in enumerate(self.keys)], np.int64)

    @cached_property
    def lengths(self) -> Ints:
        return np.fromiter(map(len, self.keys), np.int64, len(self.keys))

    @cached_property
    def spellings(self) -> NDArray[np.object_]:
        """`values` as an array, in which -1 finds None."""
        return np.array([*self.values, None], object)

    @cached_property
    def value_keys(self) -> list[str]:
        return [name_key(value) for value in self.values]

    @cached_property
    def _meanings(self) -> dict[str, set[str]]:
        meanings = defaultdict(set)
        for key, value, origin in zip(self.keys, self.value.tolist(), self.origin.tolist(), strict=True):
            if Origin.NEVER < origin < Origin.PART:
                meanings[key].add(self.value_keys[value])
        return meanings | {key: {key} for key in self.value_keys}

    @cached_property
    def _names(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for key, value in zip(self.keys, self.value.tolist(), strict=True):
            if value >= 0:
                names[self.value_keys[value]].append(key)
        return dict(names)

    def listed_as(self, name: str) -> frozenset[str]:
        """The keys of the values that `name` stands for: one with that very name, or those with all of its halves."""
        if (key := name_key(name)) in self._meanings:
            return frozenset(self._meanings[key])
        for words in ([search_key(word) for word in names_in(name)], _parts(key)):
            if words and (shared := set.intersection(*(self._meanings.get(word, set()) for word in words))):
                return frozenset(shared)
        return frozenset()

    def meanings(self, name: str) -> frozenset[str]:
        return self.listed_as(name) or frozenset([name_key(name)])

    def split_cells(self, cells: Iterable[str], single: bool) -> list[str]:
        """The values in cells such as `红色; 黑色`."""
        parts = ([cell] if single or self.listed_as(cell) else _SEVERAL.split(cell) for cell in cells)
        return [name.strip() for names in parts for name in names if name_key(name)]

    def truth(self, names: Iterable[str], single: bool) -> Truth:
        """Where several are given for a `single` attribute, any of them is right."""
        truth = tuple(dict.fromkeys(map(self.meanings, names)))
        return (frozenset[str]().union(*truth),) if single and truth else truth

    def names_of(self, name: str) -> set[str]:
        """The keys by which a title may name a cell's value."""
        own = {search_key(part) for word in names_in(name) for part in (word, *_parts(word))}
        return own.union(*(self._names.get(key, ()) for key in self.listed_as(name)))

    def active(self, counts: Counts) -> Bools:
        """Which names are looked for. Those from examples need examples that bear them out."""
        unproven = (self.origin == Origin.MINED) & (2 * counts.right <= counts.seen)
        return ~unproven & ((self.origin != Origin.EXAMPLE) | (counts.prior > 0))

    def only(self, kept: Bools) -> Vocabulary:
        keys = [key for key, keep in zip(self.keys, kept.tolist(), strict=True) if keep]
        return Vocabulary(self.values, keys, self.value[kept], self.origin[kept], self.spaced[kept])

    def to_json(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


class VocabularyBuilder:
    """Values that differ only in case, width or spacing are one, under the first spelling."""

    def __init__(self) -> None:
        self.values: list[str] = []
        self.ids: dict[str, int] = {}
        self.spellings: set[str] = set()
        self._names: dict[tuple[str, int], tuple[Origin, bool]] = {}

    def add_name(self, word: str, value: int, origin: Origin) -> None:
        if key := search_key(word):
            earlier, spaced = self._names.get((key, value), (origin, False))
            self._names[key, value] = min(origin, earlier), spaced or key != word

    def add(self, listed: Listed, origin: Origin, value: int | None = None) -> None:
        """A value with its names or, given `value`, more names for it."""
        if not (words := list(words_of(listed))):
            return
        if value is None:
            value = self.ids.setdefault(name_key(listed.name), len(self.values))
            self.spellings.add(listed.name)
            if value == len(self.values):
                self.values.append(listed.name)
        for word in words:
            self.add_name(word, value, origin)
            for part in _parts(word) if origin == Origin.LIST else ():
                self.add_name(part, value, Origin.PART)

    def build(self) -> Vocabulary:
        value = np.array([value for _, value in self._names], np.int64)
        origin, spaced = np.array(list(self._names.values()), np.int64).reshape(-1, 2).T.copy()
        return Vocabulary(list(self.values), [key for key, _ in self._names], value, origin, spaced)


def words_of(listed: Listed) -> Iterator[str]:
    return (word for entry in (listed.name, *listed.aliases) for word in names_in(entry))
