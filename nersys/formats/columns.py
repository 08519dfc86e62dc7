"""Files with one token a line and a blank line between titles, with tags or without."""

from __future__ import annotations

import itertools
import re
import statistics
from collections.abc import Iterable, Iterator
from functools import partial
from typing import IO

import numpy as np

from nersys.data.spans import Span, count_overlaps
from nersys.data.tokenizer import CHINESE, SURROGATE, code_points
from nersys.errors import NersysError
from nersys.formats.source import MAX_TITLE, PARTIAL, NoLabels, Row, Source, check_title, split_lines
from nersys.formats.tags import REPAIRED, UNKNOWN, are_plausible, find_spans, spans_to_tags, standard
from nersys.formats.tokens import Title

_GAP = re.compile(r"[ \t]+")
_HEADER = re.compile(r".*[ \t]((ner|bio)?[_-]?(tag|label)s?|ner|标签|标注)[ \t]*", re.IGNORECASE)
_POSITIONED = re.compile(r".\d{1,2}")
_LABEL_STUDIO = " -X- _ "
_BREAK = "\n\0"  # the code of a line between titles
_LONGER = "\ud800"  # stands for a token of several characters, which needs joining as half an emoji does
_MOST_REMEMBERED = 200_000


def _is_break(line: str) -> bool:
    comment = line.startswith("# ") and not any(map(standard, _GAP.split(line)[1:]))
    return comment or not line.strip(" \t") or line.startswith("-DOCSTART-")


class _Layout:
    """Which fields of a line are the token and the tag, judged from the first lines."""

    def __init__(self, sample: list[str]) -> None:
        lines = [line[:1000] for line in sample if not _is_break(line)]
        self.header = lines.pop(0) if lines and _HEADER.fullmatch(lines[0]) else None
        self.tabs = all("\t" in line.rstrip(" \t") for line in lines)
        self.label_studio = bool(lines) and all(_LABEL_STUDIO in line for line in lines)
        unindented = [_GAP.split(line.strip(" \t")) for line in [x for x in lines if x[0] not in " \t"] or lines]
        counts = [len(fields) for fields in unindented if fields[-1] == "O"] or [*map(len, unindented)] or [2]
        self.fields = 4 if self.label_studio else max(2, statistics.mode(counts))
        self.rows = [self.split(line) for line in lines]
        self.numbered = len(self.rows) > 1 and all(len(row) > 2 and row[0].isdecimal() for row in self.rows)
        # Of several tag columns, as in CoNLL-2003, the last holds the entities.
        self.tag = max(range(-1, -8, -1), key=lambda column: len(self.tags(column)))
        self.tokens = [row[self.numbered] for row in self.rows]
        # Weibo's files put each character's position in its word after it.
        marked = [token for token in self.tokens if not token.isdecimal()]
        self.positioned = all(map(_POSITIONED.fullmatch, marked)) and any(map(CHINESE.match, marked))

    def tags(self, column: int) -> list[str]:
        return [tag for row in self.rows if len(row) > -column and (tag := standard(row[column]))]

    def split(self, line: str) -> list[str]:
        line = line.rstrip(" \t")
        if self.tabs:
            cut = line.find("\t", 1 if line.startswith("\t\t") else 0)
            token, rest = (line[:cut], line[cut + 1 :]) if cut >= 0 else (line, "")
            return [token.strip(" ") or " ", *(field.strip(" ") for field in rest.split("\t") if field)]
        fields = _GAP.split(line.lstrip(" \t"))
        if more := fields[self.fields :]:  # perhaps further words of a label, as in B-Brand Name
            whole = " ".join(fields[self.fields - 1 :])
            if standard(whole) and (self.label_studio or all(map(str.isalpha, more))):
                return [*fields[: self.fields - 1], whole]
        # A line that starts with a space and is a field short has that space as its token; otherwise it is indented.
        return [line[0], *fields] if line[0] in " \t" and len(fields) < self.fields else fields


def looks_tagged(source: Source) -> bool:
    """Where labels are needed, a few tags are enough, so that the error names the first line without one."""
    layout = _Layout(source.sample)
    rows, tags = layout.rows, layout.tags(layout.tag)
    if not rows or (source.suffix == ".csv" and sum("," in line for line in source.sample) > len(rows) / 2):
        return False
    # A first column that seldom changes names the title, and such a file is a table.
    steady = sum(a[0] == b[0] for a, b in itertools.pairwise(rows)) > len(rows) / 2 and len(set(map(tuple, rows))) > 3
    if steady and layout.tabs and len(rows[0]) > 1 - layout.tag and not (layout.numbered and "" in source.sample):
        return False
    characters = all(len(row[0]) == 1 and len(row) > 1 for row in rows)
    plausible = characters or layout.label_studio or layout.positioned or are_plausible(tags)
    if len(tags) >= 0.9 * len(rows):
        return source.labelled or (plausible and len(rows) > 1)
    untagged_pairs = characters and all(len(row) == 2 and CHINESE.match(row[0]) for row in rows[:3])
    return source.labelled and plausible and (len(tags) >= 0.3 * len(rows) or untagged_pairs)


def looks_like_characters(source: Source) -> bool:
    sample = source.sample
    return all(len(line) <= 1 for line in sample) and any(a and b for a, b in itertools.pairwise(sample))


def _too_long(place: str) -> NersysError:
    return NersysError(
        f"{place}: a title is over the limit of {MAX_TITLE:,} characters. Put a blank line between titles."
    )


def read_characters(source: Source) -> Iterator[Row]:
    if source.labelled:
        raise NoLabels(f"{source.name}: labels are needed here, and its characters have no tags.")
    for filled, group in itertools.groupby(source.lines(), key=lambda item: bool(item[1])):
        if not filled:
            continue
        block = list(itertools.islice(group, MAX_TITLE + 1))
        if len(block) > MAX_TITLE:
            raise _too_long(source.at(block[0][0]))
        if longer := next((number for number, line in block if len(line) > 1), None):
            raise NersysError(
                f"{source.at(longer)}: the file began with one character a line, but this line has more. "
                "If each line is a title, use --format lines."
            )
        yield Row("".join(line for _, line in block), place=source.at(block[0][0]))


class _Codes(dict[str, str]):
    """Each line as two characters: its token, and the id of its tag. Most lines repeat, so each is parsed once."""

    def __init__(self, layout: _Layout) -> None:
        self.layout = layout
        self.tokens: dict[str, str] = {}
        self.tags = ["O"]  # the first stands for a line between titles
        self._ids: dict[str, int] = {}

    def __missing__(self, line: str) -> str:
        layout = self.layout
        if line == layout.header or _is_break(line):
            return self.setdefault(line, _BREAK)
        fields = layout.split(line)[layout.numbered :]
        if len(fields) <= -layout.tag or not (tag := standard(fields[layout.tag])):
            raise KeyError(line)
        if tag not in self._ids:
            self._ids[tag] = len(self.tags)
            self.tags.append(tag)
        token = fields[0]
        if layout.positioned:
            token = " " if line[0] == " " and token.isdecimal() else token[0] + token[1:].lstrip("0123456789")
        self.tokens[line] = token
        return self.setdefault(line, (token if len(token) == 1 else _LONGER) + chr(self._ids[tag]))


def _titles(source: Source, known: _Codes, number: int, lines: list[str], codes: str) -> Iterator[Row]:
    """The titles in the lines that `codes` stand for, which begin at line `number` and end with a break."""
    characters, ids, tags = codes[::2], code_points(codes)[1::2].astype(np.int64), known.tags
    firsts, stops = np.flatnonzero(np.diff(ids > 0, prepend=False)).reshape(-1, 2).T
    starts, ends, repaired = find_spans(ids, tags)
    source.notes[REPAIRED] += repaired
    shift = firsts[np.searchsorted(firsts, starts, side="right") - 1]
    labels = map([tag[2:] for tag in tags].__getitem__, ids[starts].tolist())
    fields = zip((starts - shift).tolist(), (ends - shift).tolist(), labels, strict=True)
    spans: tuple[Span, ...] = tuple(map(partial(tuple.__new__, Span), fields))  # `Span(...)`, without a Python call
    cuts = itertools.pairwise([0, *np.searchsorted(starts, stops).tolist()])
    unknown = tags.index(UNKNOWN) if UNKNOWN in tags and source.labelled else None
    words = SURROGATE.search(characters)
    for first, stop, (low, high) in zip(firsts.tolist(), stops.tolist(), cuts, strict=True):
        text, own, place = characters[first:stop], spans[low:high], source.at(number + first)
        if stop - first > MAX_TITLE:
            raise _too_long(place)
        if words and SURROGATE.search(text):
            title = Title.of([known.tokens[line] for line in lines[first:stop]], place)
            text, own = check_title(title.text, place), title.over_tokens(own)
        yield Row(text, own, {PARTIAL: True} if unknown and unknown in ids[first:stop] else {}, None, None, place)


def _read_tagged(source: Source, layout: _Layout) -> Iterator[Row]:
    known, pending, number = _Codes(layout), list[str](), 1
    blocks = (split_lines(block) for _, block in source.blocks(halves=True))
    for more in itertools.chain(blocks, [[""]]):
        if len(known) > _MOST_REMEMBERED:
            known = _Codes(layout)
        lines = pending + more
        try:
            codes = "".join(map(known.__getitem__, lines))
        except KeyError as error:
            line = error.args[0]
            raise NersysError(
                f"{source.at(number + lines.index(line))}: expected a token and a tag such as B-brand or O, "
                f"found {line[:60]!r}."
            ) from None
        if whole := codes[1::2].rfind(_BREAK[1]) + 1:
            yield from _titles(source, known, number, lines, codes[: 2 * whole])
        pending, number = lines[whole:], number + whole
        if len(pending) > MAX_TITLE:
            raise _too_long(source.at(number))


def read_tagged(source: Source) -> Iterator[Row]:
    layout = _Layout(source.sample)
    rows = _read_tagged(source, layout)
    if layout.positioned:
        source.notes["files have a position after each character, which was dropped"] += 1
    if not (layout.label_studio and source.labelled and any(map(CHINESE.search, layout.tokens))):
        return rows
    cause = "Label Studio's CoNLL export cuts titles at spaces only, so it loses the entities of Chinese text"
    titles = list(rows)
    if all(span.end - span.start == len(row.text) for row in titles for span in row.spans):
        raise NersysError(f"{source.name}: every entity is a whole title. {cause}. Export as JSON instead.")
    source.notes[f"titles may have entities that are too wide. {cause}; export as JSON instead"] += len(titles)
    return iter(titles)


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
