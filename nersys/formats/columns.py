"""Files with one token a line and a blank line between titles, with tags or without."""

from __future__ import annotations

import itertools
import re
import statistics
from collections.abc import Iterable, Iterator
from typing import IO

from nersys.data.spans import Span, count_overlaps
from nersys.errors import NersysError
from nersys.formats.source import MAX_TITLE, Row, Source, check_title
from nersys.formats.tags import TAG, spans_to_tags, tags_to_spans

_GAP = re.compile(r"[ \t]+")
_LATIN_JOIN = re.compile(r"[0-9A-Za-z]{2}")


def _is_break(line: str) -> bool:
    return not line.strip(" \t") or line.startswith("-DOCSTART-")


class _Layout:
    """Which fields of a line are the token and the tag, judged from the first lines."""

    def __init__(self, sample: list[str]) -> None:
        lines = [line for line in sample if not _is_break(line)]
        self.tabs = all("\t" in line.rstrip(" \t") for line in lines)
        unindented = [line for line in lines if line[0] not in " \t"] or lines
        self.fields = max(2, statistics.mode([len(_GAP.split(line.strip(" \t"))) for line in unindented] or [2]))
        self.rows = [self.split(line) for line in lines]
        self.numbered = len(self.rows) > 1 and all(len(row) > 2 and row[0].isdecimal() for row in self.rows)
        # Of several tag columns, as in CoNLL-2003, the last holds the entities.
        self.tag = max(range(-1, -8, -1), key=self.tagged)

    def tagged(self, column: int) -> int:
        return sum(len(row) > -column and bool(TAG.fullmatch(row[column])) for row in self.rows)

    def split(self, line: str) -> list[str]:
        line = line.rstrip(" \t")
        if self.tabs:
            cut = line.find("\t", 1 if line.startswith("\t\t") else 0)
            token, rest = (line[:cut], line[cut + 1 :]) if cut >= 0 else (line, "")
            return [token.strip(" ") or " ", *(field.strip(" ") for field in rest.split("\t") if field)]
        fields = _GAP.split(line.lstrip(" \t"))
        # A line that starts with a space and is a field short has that space as its token; otherwise it is indented.
        return [line[0], *fields] if line[0] in " \t" and len(fields) < self.fields else fields


def looks_tagged(source: Source) -> bool:
    layout = _Layout(source.sample)
    rows = layout.rows
    # A few titles may well end in something like "S-Pen"; tokens are short, and O or I- soon follows.
    plausible = all(len(row[0]) == 1 for row in rows) or any(row[-1] == "O" or row[-1][:2] == "I-" for row in rows)
    return len(rows) > 1 and plausible and layout.tagged(layout.tag) >= 0.9 * len(rows)


def looks_like_characters(source: Source) -> bool:
    sample = source.sample
    return all(len(line) <= 1 for line in sample) and any(a and b for a, b in itertools.pairwise(sample))


def _blocks(source: Source, lines: Iterable[tuple[int, str]]) -> Iterator[list[tuple[int, str]]]:
    for filled, group in itertools.groupby(lines, key=lambda item: bool(item[1])):
        if filled:
            block = list(itertools.islice(group, MAX_TITLE + 1))
            if len(block) > MAX_TITLE:
                raise NersysError(
                    f"{source.at(block[0][0])}: a title is over the limit of {MAX_TITLE:,} characters. "
                    "Put a blank line between titles."
                )
            yield block


def read_characters(source: Source) -> Iterator[Row]:
    for block in _blocks(source, source.lines()):
        if longer := next((number for number, line in block if len(line) > 1), None):
            raise NersysError(
                f"{source.at(longer)}: the file began with one character a line, but this line has more. "
                "If each line is a title, use --format lines."
            )
        yield Row("".join(line for _, line in block), place=source.at(block[0][0]))


def _join(tokens: list[str]) -> tuple[str, list[int]]:
    """The text, and where each token starts. Latin words get back the space that a word-level file leaves out."""
    pieces = list(tokens)
    if " " not in tokens:
        for i, (word, following) in enumerate(itertools.pairwise(tokens)):
            if len(word) + len(following) > 2 and _LATIN_JOIN.fullmatch(word[-1] + following[0]):
                pieces[i] += " "
    return "".join(pieces), list(itertools.accumulate(map(len, pieces), initial=0))


def read_tagged(source: Source) -> Iterator[Row]:
    layout = _Layout(source.sample)
    parsed: dict[str, tuple[str, str]] = {}  # most lines repeat

    def parse(number: int, line: str) -> tuple[str, str]:
        fields = layout.split(line)[layout.numbered :]
        if len(fields) <= -layout.tag or not TAG.fullmatch(fields[layout.tag]):
            raise NersysError(
                f"{source.at(number)}: expected a token and a tag such as B-brand or O, found {line[:60]!r}. "
                "Labelled files are column files, JSON lines or a Label Studio export."
            )
        if len(parsed) > 100_000:
            parsed.clear()
        return parsed.setdefault(line, (fields[0], fields[layout.tag]))

    lines = ((number, line if line in parsed or not _is_break(line) else "") for number, line in source.lines())
    for block in _blocks(source, lines):
        tokens, tags = map(list, zip(*(parsed.get(line) or parse(number, line) for number, line in block), strict=True))
        spans, repaired = tags_to_spans(tags)
        if repaired:
            source.notes["entities begin with an inside or end tag, and were read as new entities"] += repaired
        text = "".join(tokens)
        if len(text) != len(tokens):
            text, starts = _join(tokens)
            spans = [Span(starts[s.start], starts[s.end - 1] + len(tokens[s.end - 1]), s.label) for s in spans]
        yield Row(check_title(text, place := source.at(block[0][0])), tuple(spans), place=place)


def write_tagged(rows: Iterable[Row], out: IO[bytes], scheme: str) -> None:
    for number, row in enumerate(rows, start=1):
        if row.partial:
            raise NersysError(f"The {scheme} format cannot say that labels are partial. Write a .jsonl file.")
        if count_overlaps(row.spans):
            raise NersysError(
                f"Record {number} has overlapping entities, which tags cannot hold. Write .jsonl instead."
            )
        if any(_GAP.search(span.label) or "\n" in span.label for span in row.spans):
            raise NersysError(
                f"Record {number} has a label with a space, which tags cannot hold. Write .jsonl instead."
            )
        chars = row.text.replace("\n", " ").replace("\r", " ")
        tags = spans_to_tags(len(chars), row.spans, scheme)
        out.write("".join([*(f"{char} {tag}\n" for char, tag in zip(chars, tags, strict=True)), "\n"]).encode())
