"""Titles in Parquet shards, as training reads them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nersys.data.batching import Examples, Shards
from nersys.data.tokenizer import Tokens
from nersys.storage import Folder


@dataclass(frozen=True)
class Corpus:
    folder: Folder
    sizes: dict[str, int]  # titles in each Parquet file

    def texts(self, name: str) -> list[str]:
        texts: list[str] = self.folder.read_table(name, ["text"])["text"].to_pylist()
        return texts

    def first(self, titles: int | None) -> Corpus:
        """The fewest shards that hold that many titles. Each shard is a random sample."""
        before = np.cumsum([0, *self.sizes.values()])
        kept = [item for item, seen in zip(self.sizes.items(), before, strict=False) if titles is None or seen < titles]
        return Corpus(self.folder, dict(kept))

    def sample(self, titles: int) -> list[str]:
        return [text for name in self.first(titles).sizes for text in self.texts(name)]

    def shards(self) -> Shards[Examples]:
        return Shards(list(self.sizes.values()), self._examples)

    def _examples(self, shard: int) -> Examples:
        ids = self.folder.read_table(list(self.sizes)[shard], ["ids"])["ids"].combine_chunks()
        return Examples(
            Tokens(ids.flatten().to_numpy().astype(np.int64), ids.value_lengths().to_numpy().astype(np.int64))
        )
