"""Files with one tokenised title a line: its tags are after it, after each word, or in a file beside it."""

from __future__ import annotations

import itertools
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from nersys.errors import NersysError
from nersys.formats.source import Row, Source
from nersys.formats.tags import are_plausible, are_tags, standard
from nersys.formats.tokens import Title, split_tags, tagged_row

# The parts by which the names of two files differ, as in sentences.txt and tags.txt, or seq.in and seq.out.
_TITLE_WORDS = ("sentences", "sentence", "words", "text", "texts", "tokens", "titles", "source", "src", "input", "in")
_TAG_WORDS = ("tags", "tag", "labels", "label", "target", "tgt", "output", "out", "bio")
_DIVIDER = re.compile(r"\t| ?\|\|\| ?")


def _filled(source: Source) -> list[str]:
    return [line for line in source.sample if line.strip()]


def _halves(line: str) -> tuple[str, list[str]]:
    """A line's title and its tags."""
    if len(parts := _DIVIDER.split(line.rstrip())) == 2:
        return parts[0], split_tags(parts[1])
    words = line.split() if len(parts) == 1 else []
    return " ".join(words[: len(words) // 2]), words[len(words) // 2 :]


def has_tags_after(source: Source) -> bool:
    lines = _filled(source)
    rows = [tags for _, tags in map(_halves, lines) if are_tags(tags)]
    # Column files can have several tags on a line too, but as many on each.
    lengths = {len(tags) for tags in rows}
    sequences = max(lengths, default=0) > 1 and (len(lengths) > 1 or all(map(_DIVIDER.search, lines)))
    enough = len(rows) >= max(1, 0.9 * (len(lines) - 1)) and sum(len(tags) > 1 for tags in rows) >= len(rows) / 2
    return source.suffix != ".csv" and sequences and enough and are_plausible(standard(t) for r in rows for t in r)


def read_tags_after(source: Source) -> Iterator[Row]:
    for index, (number, line) in enumerate(item for item in source.lines() if item[1].strip()):
        text, tags = _halves(line)
        if index or any(map(standard, tags)):  # the first line may be a header
            yield tagged_row(source, place := source.at(number), Title.for_tags(text, len(tags), place), tags)


def has_slashed_tags(source: Source) -> bool:
    words = [word.rpartition("/") for line in _filled(source) for word in line.split()]
    return all(slash and tag for _, slash, tag in words) and any(tag in ("o", "O") for *_, tag in words)


def read_slashed_tags(source: Source) -> Iterator[Row]:
    for number, line in source.lines():
        words, place = [word.rpartition("/") for word in line.split()], source.at(number)
        if bare := next(("".join(word) for word in words if not all(word[1:])), None):
            raise NersysError(f"{place}: expected words with their types, as in 华为/brand, found {bare[:40]!r}.")
        if words:
            tags = [tag if standard(tag) else f"S-{tag}" for *_, tag in words]
            yield tagged_row(source, place, Title.of([word for word, *_ in words], place), tags)


def holds_only_tags(source: Source) -> bool:
    rows = [split_tags(line) for line in _filled(source)]
    tagged = sum(map(are_tags, rows)) >= 0.9 * len(rows) > 0
    return tagged and are_plausible(standard(tag) for row in rows for tag in row) and any(len(row) > 2 for row in rows)


def _beside(source: Source, own: Sequence[str], others: Sequence[str]) -> Iterator[Source]:
    parts = re.split(r"([._-])", posixpath.basename(source.path))
    names = (
        "".join([*parts[:i], other, *parts[i + 1 :]]) for i, part in enumerate(parts) if part in own for other in others
    )
    return filter(None, map(source.beside, names))


def tags_beside(source: Source) -> Source | None:
    for other in _beside(source, _TITLE_WORDS, _TAG_WORDS):
        with suppress(NersysError):  # out.xlsx beside in.xlsx is not even text
            if holds_only_tags(other):
                return other
    return None


def titles_beside(source: Source) -> Source:
    if titles := next(_beside(source, _TAG_WORDS, _TITLE_WORDS), None):
        return titles
    raise NersysError(
        f"{source.name} holds only tags. Put it in one folder with its titles, as tags.txt and sentences.txt."
    )


def read_tags_beside(source: Source) -> Iterator[Row]:
    if (beside := tags_beside(source)) is None:
        raise NersysError(f"{source.name} has no file of tags beside it, as sentences.txt has tags.txt.")
    pairs = itertools.zip_longest(source.lines(), beside.lines(), fillvalue=(0, ""))
    for number, ((_, text), (_, line)) in enumerate(pairs, start=1):
        if (tags := split_tags(line)) or text.strip():
            place = f"{source.at(number)} and that of {beside.name}"
            yield tagged_row(source, place, Title.for_tags(text, len(tags), place), tags)
