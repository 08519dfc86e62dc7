"""Splitting titles so that copies of one always fall on the same side."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from itertools import compress
from typing import TYPE_CHECKING, Protocol

import numpy as np

from nersys.data.spans import Ints
from nersys.data.tokenizer import title_key
from nersys.errors import NersysError

if TYPE_CHECKING:
    from nersys.config.schema import RunConfig

FEWEST_DEV = 100  # titles, below which a difference in F1 is mostly chance


class _Text(Protocol):
    @property
    def text(self) -> str: ...


def key_hash(key: str, seed: int = 0) -> int:
    """A stable 63-bit hash of a title's key."""
    return int.from_bytes(hashlib.blake2b(f"{seed} {key}".encode(), digest_size=8).digest(), "big") >> 1


def shuffled_ranks(records: Sequence[_Text], seed: int) -> Ints:
    """A place for each record in a seeded shuffle of the distinct titles. Copies share theirs."""
    hashes = np.array([key_hash(title_key(record.text), seed) for record in records], np.int64)
    return np.unique(hashes, return_inverse=True)[1]


def hold_out[R: _Text](records: Sequence[R], share: float, seed: int) -> tuple[list[R], list[R]]:
    """The records that stay, and those of `share` of the distinct titles."""
    ranks = shuffled_ranks(records, seed)
    held = ranks < max(1, round(share * (ranks.max() + 1)))
    return list(compress(records, ~held)), list(compress(records, held))


def assign_folds(records: Sequence[_Text], folds: int, seed: int) -> Ints:
    return shuffled_ranks(records, seed) % folds


def keys_of(records: Iterable[_Text]) -> set[str]:
    return {title_key(record.text) for record in records} - {""}


def separate[R: _Text](
    train: Sequence[R], dev: Sequence[R], test: Sequence[R], config: RunConfig, notes: list[str]
) -> tuple[list[R], list[R]]:
    """Train without what dev and test hold, and dev, which is held out from train if there is none."""
    forbidden = keys_of(dev) | keys_of(test) | {""}
    kept = [record for record in train if title_key(record.text) not in forbidden]
    if len(kept) < len(train):
        notes.append(f"{len(train) - len(kept):,} training titles are empty, or in dev or test, and were left out")
    if not dev and len(keys_of(kept)) > config.folds:
        kept, dev = hold_out(kept, config.data.holdout, config.seed)
        notes.append(f"no dev file: {len(dev):,} training titles are held out as dev")
    if len(keys_of(kept)) < config.folds or not dev:
        raise NersysError(
            f"{config.data.train} leaves {len(keys_of(kept))} distinct titles outside dev and test, "
            f"too few for {config.folds} folds."
        )
    return kept, list(dev)


def turns(rows: int, teachers: int, per_row: int | None) -> list[Ints]:
    """The rows that each teacher labels: row i goes to teachers i, i + 1, and so on."""
    return [np.flatnonzero((i - np.arange(rows)) % teachers < (per_row or teachers)) for i in range(teachers)]
