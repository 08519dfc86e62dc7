"""Vectors of characters, their pairs or words, learned from the titles."""

from __future__ import annotations

import itertools
import re
import string
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from nersys.data.spans import Floats, Ints
from nersys.data.tokenizer import Tokenizer, fold_text
from nersys.data.traditional import simplify
from nersys.data.words import segment
from nersys.errors import NersysError
from nersys.nn.embeddings import VECTOR_SCALE, VECTOR_SIZE
from nersys.pretrain.cooccurrence import GAP, WINDOW, count_vectors
from nersys.pretrain.skipgram import skipgram_vectors
from nersys.storage import Folder

_FILE = "vectors.parquet"
_STANDS_FOR = {**dict.fromkeys(string.digits, "0"), **dict.fromkeys(string.ascii_lowercase, "a")}
_UNITS: dict[str, Callable[[str], list[str]]] = {
    "folded": lambda text: [_STANDS_FOR.get(char, char) for char in text],
    "characters": list,
    "pairs": lambda text: [text[i : i + 2] for i in range(len(text) - 1)],
    "words": segment,
}
_MOST_TOKENS, _RARE = 2**18, -2
_SYNONYMS, _WORDS_WITH_SYNONYMS, _LEAST_SIMILARITY = 3, 10_000, 0.5


def without_latin(tokenizer: Tokenizer) -> Tokenizer:
    """One that reads every digit as 0 and every letter as a."""
    known = tokenizer.vocabulary
    latin = {char: known.get(first, tokenizer.unknown) for char, first in _STANDS_FOR.items()}
    return Tokenizer(known | latin, tokenizer.unknown)


def token_stream(texts: Sequence[str], unit: str) -> tuple[list[str], Ints]:
    """The tokens that occur twice or more, the commonest first, and all titles as their numbers, with gaps between."""
    numbers: defaultdict[str, int] = defaultdict(itertools.count().__next__)
    gap = [GAP] * WINDOW
    titles = ([*map(numbers.__getitem__, _UNITS[unit](simplify(fold_text(text)))), *gap] for text in texts)
    stream = np.fromiter(itertools.chain(gap, itertools.chain.from_iterable(titles)), np.int32)
    counts = np.bincount(stream[stream != GAP])
    kept = np.argsort(-counts, kind="stable")[: min((counts > 1).sum(), _MOST_TOKENS)]
    if len(kept) < 2:
        raise NersysError("The titles are too few to learn vectors from. Give more with --unlabeled.")
    renumbered = np.full(len(counts) + 1, _RARE)
    renumbered[kept], renumbered[GAP] = np.arange(len(kept)), GAP
    ranks, tokens = renumbered[stream], list(numbers)
    return [tokens[number] for number in kept.tolist()], ranks[ranks != _RARE]


def principal_components(values: Floats, size: int, power: float = 1) -> Floats:
    """The rows in `size` dimensions, at the scale of all vectors. A `power` below 1 evens the dimensions out."""
    components = np.zeros((len(values), size), np.float32)
    if len(values) > 1:
        centred = values - values.mean(axis=0)
        variances, directions = np.linalg.eigh((centred.T @ centred).astype(np.float64))
        kept = np.flatnonzero(variances > 1e-6 * variances[-1])[::-1][:size]
        basis = directions[:, kept] * variances[kept] ** ((power - 1) / 2)
        components[:, : len(kept)] = centred @ basis.astype(np.float32)
        components *= VECTOR_SCALE / np.maximum(components.std(), 1e-12)
    return components


@dataclass(frozen=True)
class Vectors:
    tokens: list[str]  # the commonest first
    values: Floats

    @classmethod
    def skipgram(cls, texts: Sequence[str], unit: str, epochs: int, seed: int) -> Vectors:
        tokens, stream = token_stream(texts, unit)
        return cls._scaled(tokens, skipgram_vectors(stream, len(tokens), VECTOR_SIZE, seed, epochs))

    @classmethod
    def counted(cls, texts: Sequence[str], unit: str, seed: int) -> Vectors:
        tokens, stream = token_stream(texts, unit)
        return cls._scaled(tokens, count_vectors(stream, len(tokens), VECTOR_SIZE, seed))

    @classmethod
    def _scaled(cls, tokens: list[str], values: Floats) -> Vectors:
        values = values - values.mean(axis=0)
        return cls(tokens, values * VECTOR_SCALE / np.maximum(values.std(), 1e-12))

    def save(self, folder: Folder) -> None:
        vectors = pa.FixedSizeListArray.from_arrays(self.values.astype(np.float32).ravel(), VECTOR_SIZE)
        folder.write_table(_FILE, pa.table({"token": pa.array(self.tokens, pa.string()), "vector": vectors}))

    @classmethod
    def load(cls, folder: Folder) -> Vectors:
        table = folder.read_table(_FILE)
        values = table["vector"].combine_chunks().flatten().to_numpy().reshape(-1, VECTOR_SIZE)
        return cls(table["token"].to_pylist(), values)

    def synonyms(self) -> dict[str, list[str]]:
        """The nearest few of each common word, among those with a letter or a character."""
        rows = [i for i, token in enumerate(self.tokens) if re.search(r"[^\W\d]", token)][:_WORDS_WITH_SYNONYMS]
        unit = self.values[rows] / np.linalg.norm(self.values[rows], axis=1, keepdims=True)
        found = {}
        for first in range(0, len(rows), 1000):
            for own, similar in enumerate(unit[first : first + 1000] @ unit.T, start=first):
                close = np.flatnonzero(similar >= _LEAST_SIMILARITY)
                nearest = [
                    self.tokens[rows[i]] for i in close[np.argsort(-similar[close])[: _SYNONYMS + 1]] if i != own
                ]
                found[self.tokens[rows[own]]] = nearest
        return {word: nearest for word, nearest in found.items() if nearest}
