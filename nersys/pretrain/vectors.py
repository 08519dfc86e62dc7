"""word2vec vectors of characters, their pairs or words, learned from the titles."""

from __future__ import annotations

import re
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from nersys.data.spans import Floats
from nersys.data.tokenizer import Tokenizer, fold_text
from nersys.data.words import segment
from nersys.errors import NersysError
from nersys.nn.recurrent import VECTOR_SCALE, VECTOR_SIZE
from nersys.storage import Folder

_FILE = "vectors.parquet"
_STANDS_FOR = {**dict.fromkeys(string.digits, "0"), **dict.fromkeys(string.ascii_lowercase, "a")}
_UNITS: dict[str, Callable[[str], list[str]]] = {
    "folded": lambda text: [_STANDS_FOR.get(char, char) for char in text],
    "characters": list,
    "pairs": lambda text: [text[i : i + 2] for i in range(len(text) - 1)],
    "words": segment,
}
_SYNONYMS, _WORDS_WITH_SYNONYMS, _LEAST_SIMILARITY = 3, 10_000, 0.5


def without_latin(tokenizer: Tokenizer) -> Tokenizer:
    """One that reads every digit as 0 and every letter as a."""
    known = tokenizer.vocabulary
    latin = {char: known.get(first, tokenizer.unknown) for char, first in _STANDS_FOR.items()}
    return Tokenizer(known | latin, tokenizer.unknown)


def principal_components(values: Floats, size: int, power: float = 1) -> Floats:
    """The rows in `size` dimensions, at the scale of all vectors. A `power` below 1 evens the dimensions out."""
    components = np.zeros((len(values), size), np.float32)
    if len(values) > 1:
        left, singular, _ = np.linalg.svd(values - values.mean(axis=0), full_matrices=False)
        components[:, : len(singular)] = (left * singular**power)[:, :size]
        components *= VECTOR_SCALE / max(components.std(), 1e-12)
    return components


@dataclass(frozen=True)
class Vectors:
    tokens: list[str]  # the commonest first
    values: Floats

    @classmethod
    def learn(cls, texts: Sequence[str], unit: str, epochs: int, seed: int) -> Vectors:
        from gensim.models import Word2Vec

        titles = [_UNITS[unit](fold_text(text)) for text in texts]
        model = Word2Vec(vector_size=VECTOR_SIZE, window=3, min_count=2, sg=1, seed=seed, workers=1)  # repeatable
        model.build_vocab(titles)
        if len(model.wv) < 2:
            raise NersysError("The titles are too few to learn word2vec vectors from. Give more with --unlabeled.")
        model.train(titles, total_examples=len(titles), epochs=epochs)
        values = model.wv.vectors - model.wv.vectors.mean(axis=0)
        return cls(model.wv.index_to_key, values * VECTOR_SCALE / values.std())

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
