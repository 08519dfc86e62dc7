"""Tag sequences (BIO, BIOES, BMES, BILOU) and the spans that they stand for."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from nersys.data.spans import Span

TAG = re.compile(r"O|[BIMELSU][-_].+")
# The prefixes of a span's first, inner and last token, and of a span of one token.
SCHEMES = {"bio": "BIIB", "bioes": "BIES", "bmes": "BMES", "bilou": "BILU"}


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


def spans_to_tags(length: int, spans: Iterable[Span], scheme: str) -> list[str]:
    """One tag a character. The spans must not overlap."""
    first, inner, last, single = tuple(SCHEMES[scheme])
    tags = ["O"] * length
    for start, end, label in spans:
        prefixes = single if end - start == 1 else first + inner * (end - start - 2) + last
        tags[start:end] = [f"{prefix}-{label}" for prefix in prefixes]
    return tags
