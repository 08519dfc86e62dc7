"""From questions to the arrays that a linker reads, for torch and for ONNX Runtime alike."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import tokenizers

from nersys.data.spans import Ints
from nersys.data.tokenizer import fold_text
from nersys.inference.linking.candidates import Question
from nersys.inference.linking.features import TYPES, options
from nersys.inference.linking.kb_files import Entry

TOP = 3  # candidates that the NIL classifier sees
Feed = dict[str, Ints]
_CACHED_ENTITIES = 50_000
_CHARACTERS_A_TOKEN = 8  # at most, as a rule


@dataclass(frozen=True)
class InputSpec:
    """How a linker reads. An exported one keeps this in its description."""

    shared: bool
    text_tokens: int
    entity_tokens: int
    boundaries: list[int]  # the ids of [CLS] and [SEP]
    types: list[str]
    nil_types: list[str]  # what a NIL may be; none if NILs are untyped


class Passage(NamedTuple):
    ids: tuple[int, ...]
    second: int  # where the second segment begins


@dataclass
class Passages:
    """Distinct token sequences, and views into them that each give one vector."""

    rows: dict[Passage, int] = field(default_factory=dict)
    views: list[tuple[int, int, int]] = field(default_factory=list)  # a row, and the mention's first and last token

    def view(self, passage: Passage, first: int = 0, last: int = 0) -> int:
        self.views.append((self.rows.setdefault(passage, len(self.rows)), first, last))
        return len(self.views) - 1

    def feeds(self, tokens: int, padding: bool = True) -> Iterator[tuple[Ints, Feed]]:
        """Batches of similar length, each with the numbers of the views that it serves."""
        passages, views = list(self.rows), np.array(self.views, np.int64).reshape(-1, 3)
        lengths = np.array([len(passage.ids) for passage in passages], np.int64)
        order = np.argsort(-lengths, kind="stable")
        while len(order):
            longest = lengths[order[0]]
            fit = np.count_nonzero(lengths[order[: max(1, tokens // longest)]] >= (longest / 2 if padding else longest))
            batch, order = order[:fit], order[fit:]
            ids, place = np.zeros((fit, longest), np.int64), np.full(len(passages), -1)
            for i, row in enumerate(batch):
                ids[i, : lengths[row]], place[row] = passages[row].ids, i
            served = np.flatnonzero(place[views[:, 0]] >= 0)
            yield (
                served,
                {
                    "ids": ids,
                    "lengths": lengths[batch],
                    "seconds": np.array([passages[row].second for row in batch], np.int64),
                    "views": np.column_stack([place[views[served, 0]], views[served, 1:]]),
                },
            )


class Layout(NamedTuple):
    """An option is NIL or a candidate, for one mention."""

    texts: Passages
    text_view: Ints  # [options]
    entities: list[Passage]  # [options], and none where the text's passage holds the entity too
    # `features` [options, features]; `types` [options, 3], from 1; `owner` [options], the mention;
    # `grid` [mentions, 1 + most candidates]: the options of each mention, NIL first, and then -1.
    options: Feed


class Featurizer:
    def __init__(self, spec: InputSpec, tokenizer: str) -> None:
        self.spec, self.tokenizer_json = spec, tokenizer
        self._tokenizer = tokenizers.Tokenizer.from_str(tokenizer)
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = True  # a "[SEP]" in a user's text is text
        self._folds = self._tokenizer.token_to_id("A") is None  # Chinese BERT has no capitals, yet keeps them
        chinese = all(self._tokenizer.token_to_id(char) is not None for char in "类型未知")
        self._type_word, self._unknown = ("类型", "未知类型") if chinese else ("type", "unknown")
        self._type_ids = {name: i for i, name in enumerate(spec.types, start=1)}
        self._encode = lru_cache(maxsize=2**12)(self._tokenise)
        self._marker = self._encode("#")[0][:1]

    def _tokenise(self, text: str) -> tuple[tuple[int, ...], list[int], list[int]]:
        found = self._tokenizer.encode(fold_text(text) if self._folds else text, add_special_tokens=False)
        offsets = found.offsets
        return tuple(found.ids), [start for start, _ in offsets], [end for _, end in offsets]

    def _describe(self, prefix: str, entry: Entry) -> tuple[int, ...]:
        most, types = self.spec.entity_tokens, "|".join(entry.types[:TYPES])
        parts = prefix + entry.name, types and f"{self._type_word}:{types}", entry.description.replace("\n", ";")
        text = ",".join(filter(None, parts))
        for size in (most * 3 // 2, most * _CHARACTERS_A_TOKEN):  # Chinese is a token a character, or nearly
            if len(ids := self._encode(text[:size])[0]) > most or size >= len(text):
                break
        return ids[:most]

    def _around(self, question: Question) -> tuple[tuple[int, ...], int, int]:
        """A window of the text's tokens, and the range of those that touch the mention."""
        (ids, starts, ends), size = self._encode(question.text), self.spec.text_tokens
        first = bisect_right(ends, question.start)
        stop = max(first, min(bisect_left(starts, question.end), first + size))
        offset = max(0, min((first + stop - size + 1) // 2, len(ids) - size))
        return ids[offset : offset + size], first - offset, stop - offset

    def text_passage(self, ids: Sequence[int]) -> Passage:
        opening, closing = self.spec.boundaries
        return Passage((opening, *ids, closing), len(ids) + 2)

    def shared_passage(self, question: Question) -> Passage:
        return self.text_passage(self._around(question)[0])

    def words(self, ids: Sequence[int]) -> list[str]:
        """The tokens as people read them."""
        pieces = [self._tokenizer.id_to_token(i) or "?" for i in ids]
        if any(piece.startswith("Ġ") for piece in pieces):  # byte-level tokens, which hold their own spaces
            return [self._tokenizer.decode([i], skip_special_tokens=False) for i in ids]
        return [piece[2:] if piece.startswith("##") else " " * piece[0].isascii() + piece for piece in pieces]

    def type_ids(self, names: Sequence[str]) -> list[int]:
        return [self._type_ids[name] for name in names if name in self._type_ids][:TYPES]

    def __call__(self, questions: Sequence[Question]) -> Layout:
        (opening, closing), texts = self.spec.boundaries, Passages()
        text_view, entities, features, types = [], [], [], []
        for question in questions:
            ids, first, stop = self._around(question)
            entries = [candidate.entry for candidate in question.candidates]
            if self.spec.shared:
                view = texts.view(self.text_passage(ids), first + 1, max(stop, first + 1))
                text_view += [view] * (1 + len(entries))
                for described in [(), *(self._describe("", entry) for entry in entries)]:
                    entities.append(self.text_passage(described))
            else:
                marked = (opening, *ids[:first], *self._marker, *ids[first:stop], *self._marker, *ids[stop:], closing)
                for entry in [Entry("", question.mention, (self._unknown,)), *entries]:
                    pair = Passage((*marked, *self._describe(f"{question.mention}-", entry), closing), len(marked))
                    text_view.append(texts.view(pair, first + 1 + len(self._marker), stop + len(self._marker)))
            for values, names in options(question):
                features.append(values)
                types.append([*self.type_ids(names), *[0] * TYPES][:TYPES])
        counts = np.array([1 + len(question.candidates) for question in questions])
        columns = np.arange(counts.max(initial=1 + TOP))
        arrays = {
            "features": np.array(features, np.int64),
            "types": np.array(types, np.int64),
            "owner": np.repeat(np.arange(len(questions)), counts),
            "grid": np.where(columns < counts[:, None], (np.cumsum(counts) - counts)[:, None] + columns, -1),
        }
        return Layout(texts, np.array(text_view), entities, arrays)


def distinct(entities: Sequence[Passage]) -> tuple[Passages, Ints]:
    """Each entity once, and the view of each of `entities`."""
    passages = Passages()
    views = {passage: passages.view(passage) for passage in dict.fromkeys(entities)}
    return passages, np.array([views[passage] for passage in entities], np.int64)


def recall[V](
    cache: dict[Passage, V], entities: Sequence[Passage], read: Callable[[list[Passage]], Iterable[V]]
) -> list[V]:
    """The vector of each entity, reading only those that `cache` lacks. Threads may share it."""
    found = {passage: vector for passage in entities if (vector := cache.get(passage)) is not None}
    if new := [passage for passage in dict.fromkeys(entities) if passage not in found]:
        found.update(zip(new, read(new), strict=True))
        if len(cache) > _CACHED_ENTITIES:
            cache.clear()
        cache.update(found)
    return [found[passage] for passage in entities]
