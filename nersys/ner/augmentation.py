"""Random edits to a batch, drawn anew at each step, that keep its spans on their characters."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nersys.data.batching import Batch
from nersys.data.spans import SpanTable
from nersys.data.tokenizer import Tokenizer, Tokens
from nersys.data.words import segment
from nersys.ner.config import AugmentConfig

_MARKS = ".;?:!,"


@dataclass(frozen=True)
class Augmenter:
    config: AugmentConfig
    tokenizer: Tokenizer
    synonyms: Mapping[str, Sequence[str]]
    window: int
    max_width: int

    def __call__(self, batch: Batch, rng: np.random.Generator) -> Batch:
        titles, tables = [], []
        for row, length in enumerate(batch.lengths.tolist()):
            ids, spans = batch.ids[row, :length].tolist(), batch.targets[batch.targets.row == row]
            before, own = self._edit(ids, spans, rng)
            # Where each character's pieces begin, and where the last one's end.
            places = np.cumsum([0, *(len(a) + len(b) for a, b in zip(before, own, strict=True))])
            start = places[spans.start] + np.array([len(before[i]) for i in spans.start], np.int64)
            moved = replace(spans, start=start, end=places[spans.end])
            if 0 < places[-1] <= self.window and (moved.end - moved.start).max(initial=0) <= self.max_width:
                ids = [i for pieces in zip(before, own, strict=True) for piece in pieces for i in piece]
                spans = moved[moved.end > moved.start]
            titles.append(ids)
            tables.append(spans)
        lengths = np.array([len(ids) for ids in titles])
        tokens = Tokens(np.concatenate(titles), lengths)
        ids = tokens.padded(np.arange(len(lengths)), np.zeros_like(lengths), lengths)
        return Batch(ids, lengths, SpanTable.concat(tables), batch.trust)

    def _edit(self, ids: list[int], spans: SpanTable, rng: np.random.Generator) -> tuple[list[list[int]], ...]:
        """For each character, the ids to put before it and those to put in its place."""
        config, unknown = self.config, self.tokenizer.unknown
        own = [[unknown if draw < config.token_mask else i] for i, draw in zip(ids, rng.random(len(ids)), strict=True)]
        entities = sorted(set(zip(spans.start.tolist(), spans.end.tolist(), strict=True)))
        edges = {edge for entity in entities for edge in entity}

        def is_uncut(start: int, end: int) -> bool:
            return edges.isdisjoint(range(start + 1, end))

        words = segment(self.tokenizer.decode(ids)) if config.synonyms else []
        for word, end in zip(words, itertools.accumulate(map(len, words)), strict=True):
            if word in self.synonyms and rng.random() < config.synonyms and is_uncut(end - len(word), end):
                other = str(rng.choice(self.synonyms[word]))
                own[end - len(word) : end] = [self.tokenizer.encode([other]).ids.tolist()] + [[]] * (len(word) - 1)
        for start, end in entities:
            if rng.random() < config.entity_mask:
                own[start:end] = [[unknown] * len(piece) for piece in own[start:end]]
            if rng.random() < config.entity_drop and is_uncut(start, end):
                own[start:end] = [[]] * (end - start)
        inside = {i for start, end in entities for i in range(start + 1, end)}
        marks = rng.choice(self.tokenizer.encode([_MARKS]).ids, len(ids)).tolist()
        chosen = rng.random(len(ids)) < config.punctuation
        return [[mark] if chosen[i] and i not in inside else [] for i, mark in enumerate(marks)], own
