"""Splitting titles so that copies of one always fall on the same side."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from itertools import compress

import numpy as np

from nersys.data.spans import Ints, Record
from nersys.data.tokenizer import title_key


def key_hash(key: str, seed: int = 0) -> int:
    """A stable 63-bit hash of a title's key."""
    return int.from_bytes(hashlib.blake2b(f"{seed} {key}".encode(), digest_size=8).digest(), "big") >> 1


def shuffled_ranks(records: Sequence[Record], seed: int) -> Ints:
    """A place for each record in a seeded shuffle of the distinct titles. Copies share theirs."""
    hashes = np.array([key_hash(title_key(record.text), seed) for record in records], np.int64)
    return np.unique(hashes, return_inverse=True)[1]


def hold_out(records: Sequence[Record], share: float, seed: int) -> tuple[list[Record], list[Record]]:
    """The records that stay, and those of `share` of the distinct titles."""
    ranks = shuffled_ranks(records, seed)
    held = ranks < max(1, round(share * (ranks.max() + 1)))
    return list(compress(records, ~held)), list(compress(records, held))


def assign_folds(records: Sequence[Record], folds: int, seed: int) -> Ints:
    return shuffled_ranks(records, seed) % folds
