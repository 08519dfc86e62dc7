"""Tag sequences (BIO, BIOES, BMES, BILOU) and the spans that they stand for."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np

from nersys.data.spans import Ints, Span

UNKNOWN = "UNK"  # the tag of a token that may or may not be in an entity
REPAIRED = "entities begin with an inside or end tag, and were read as new entities"
_PREFIXED = re.compile(r"(?P<prefix>[BIMELSU])[-_](?P<label>[^\x00-\x1f\ud800-\udfff]+)")
_SUFFIXED = re.compile(r"(?P<label>[^\x00-\x20,\ud800-\udfff]+)[-_](?P<prefix>[BIMELSU])")
_ANOTHER_TAG = re.compile(r"[ ,](O\b|[BIMELSU][-_])")
# The prefixes of a span's first, inner and last token, and of a span of one token.
SCHEMES = {"bio": "BIIB", "bioes": "BIES", "bmes": "BMES", "bilou": "BILU"}


@lru_cache(maxsize=4096)
def standard(tag: str) -> str | None:
    """A tag as O, `UNKNOWN` or B-brand, however the file spells it. None if it is no tag."""
    if tag in ("O", "o"):
        return "O"
    if tag.strip("<>[]").upper() == UNKNOWN:
        return UNKNOWN
    match = _PREFIXED.fullmatch(tag) or _SUFFIXED.fullmatch(tag)
    return f"{match['prefix']}-{match['label']}" if match and not _ANOTHER_TAG.search(tag) else None


def are_tags(items: Sequence[object]) -> bool:
    return bool(items) and all(isinstance(item, str) and standard(item) for item in items)


def are_plausible(tags: Iterable[str | None]) -> bool:
    """A few words may well look like tags, as S-Pen and Type-B do. Among real ones, O or I- soon follows."""
    return any(tag and (tag in ("O", UNKNOWN) or tag[0] == "I") for tag in tags)


def tags_to_spans(tags: Sequence[str]) -> tuple[list[Span], int]:
    """Spans over token indexes, and the count of those that began with an inside or end tag.

    The rule is conlleval's: such a tag begins a new entity unless it continues one of its own type.
    """
    spans: list[Span] = []
    repaired = start = 0
    current: str | None = None
    for i, tag in enumerate([*tags, "O"]):
        prefix, label = tag[0], tag[2:]
        if current is not None and (prefix in "OBSU" or label != current):
            spans.append(Span(start, i, current))
            current = None
        if current is None and prefix != "O":
            start, current = i, label
            repaired += prefix not in "BSU"
        if prefix in "ELSU":
            spans.append(Span(start, i + 1, label))
            current = None
    return spans, repaired


def find_spans(ids: Ints, tags: Sequence[str]) -> tuple[Ints, Ints, int]:
    """What `tags_to_spans` gives for `tags[ids]`, as starts and ends, and many times as fast for a whole file."""
    outside = [tag in ("O", UNKNOWN) for tag in tags]
    label = np.where(outside, -1, np.unique([tag[2:] for tag in tags], return_inverse=True)[1])[ids]
    opens, closes = (np.array([tag[0] in prefixes for tag in tags])[ids] for prefixes in ("BSU", "ELSU"))
    cuts = np.concatenate([[True], opens[1:] | closes[:-1] | (label[1:] != label[:-1]), [True]])
    starts, lasts = (np.flatnonzero(edge & (label >= 0)) for edge in (cuts[:-1], cuts[1:]))
    return starts, lasts + 1, int(np.count_nonzero(~opens[starts]))


def spans_to_tags(length: int, spans: Iterable[Span], scheme: str) -> list[str]:
    """One tag a character. The spans must not overlap."""
    first, inner, last, single = tuple(SCHEMES[scheme])
    tags = ["O"] * length
    for start, end, label in spans:
        prefixes = single if end - start == 1 else first + inner * (end - start - 2) + last
        tags[start:end] = [f"{prefix}-{label}" for prefix in prefixes]
    return tags
