"""Dynamic n-gram masking, for a whole batch at once."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nersys.data.batching import Batch
from nersys.data.spans import Ints, SpanTable


@dataclass(frozen=True)
class Masker:
    mask_id: int
    replacements: Ints  # the ids that a random replacement is drawn from
    rate: float
    max_ngram: int

    def __call__(self, batch: Batch, rng: np.random.Generator) -> Batch:
        """Cut the batch into random n-grams, and choose `rate` of them: 80% masked, 10% replaced, 10% kept."""
        row, column = np.nonzero(np.arange(batch.ids.shape[1]) < batch.lengths[:, None])
        chances = np.cumsum(1 / np.arange(1, self.max_ngram + 1))
        sizes = np.searchsorted(chances, rng.random(len(row)) * chances[-1]) + 1
        chosen = np.repeat(rng.random(len(row)) < self.rate, sizes)[: len(row)]
        if not chosen.any():
            chosen[rng.integers(len(row))] = True
        row, column = row[chosen], column[chosen]
        truth, fate = batch.ids[row, column], rng.random(len(row))
        random = self.replacements[rng.integers(len(self.replacements), size=len(row))]
        ids = batch.ids.copy()
        ids[row, column] = np.where(fate < 0.8, self.mask_id, np.where(fate < 0.9, random, truth))
        return Batch(ids, batch.lengths, SpanTable(row, column, column + 1, truth, np.ones(len(row), np.float32)))
