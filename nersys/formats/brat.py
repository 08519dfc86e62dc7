"""brat's files: a .txt with one title a line, and its entities in the .ann of the same name."""

from __future__ import annotations

import posixpath
import re
from bisect import bisect_right
from collections.abc import Iterator

from nersys.data.spans import Span
from nersys.errors import NersysError
from nersys.formats.annotations import Stated
from nersys.formats.offsets import CODE_POINTS, Annotated, settle
from nersys.formats.source import Row, Source, check_title
from nersys.formats.tokens import Title

_ENTITY = re.compile(r"T\w+\s+(?P<label>\S+)\s+(?P<places>\d{1,9}\s+\d{1,9}(;\d{1,9} \d{1,9})*)(\s(?P<quote>.*))?")
_OTHER = re.compile(r"([RAEMN#]\w*|\*)\s")  # relations, attributes, events, links and notes


def with_suffix(source: Source, suffix: str) -> Source | None:
    return source.beside(posixpath.splitext(posixpath.basename(source.path))[0] + suffix)


def has_annotations(source: Source) -> bool:
    return source.suffix == ".txt" and with_suffix(source, ".ann") is not None


def _stated(file: Source) -> Iterator[tuple[str, Stated]]:
    for number, line in file.lines():
        if not (line := line.lstrip()) or _OTHER.match(line):
            continue
        if not (match := _ENTITY.fullmatch(line)):
            raise NersysError(f"{file.at(number)}: expected brat's 'T1 brand 0 2 华为', found {line[:60]!r}.")
        pieces = [piece.split() for piece in match["places"].split(";")]
        file.notes["entities have a gap, and each of their pieces was read as an entity"] += len(pieces) > 1
        quote = (match["quote"] or None) if len(pieces) == 1 else None
        yield from ((file.at(number), Stated(int(a), int(b), match["label"], quote)) for a, b in pieces)


def read_brat(source: Source) -> Iterator[Row]:
    if (file := with_suffix(source, ".ann")) is None:
        raise NersysError(f"{source.name} has no .ann file beside it.")
    source.vouches_for_empty = False  # brat makes an empty .ann for every text
    stated = list(_stated(file)) if source.labelled else []
    text = "".join(block for _, block in source.blocks())
    if "\r" in text and any(entity.quote not in (None, text[entity.start : entity.end]) for _, entity in stated):
        text = text.replace("\r\n", "\n")  # the line ends were changed after it was annotated
    placed = settle([Annotated(place, Title(text), [entity]) for place, entity in stated], [CODE_POINTS])
    lines = list(re.finditer(r"[^\r\n]+|(?<![^\n])(?=\r?\n)", text))
    starts, spans = [line.start() for line in lines], [set[Span]() for _ in lines]
    for (place, _), [(start, end, label)] in zip(stated, placed, strict=True):
        if (i := bisect_right(starts, start) - 1) < 0 or end > lines[i].end():
            raise NersysError(f"{place}: the entity runs over the end of a line, and each line is read as a title.")
        spans[i].add(Span(start - starts[i], end - starts[i], label))
    for number, (line, own) in enumerate(zip(lines, spans, strict=True), start=1):
        if line[0].strip():
            yield Row(check_title(line[0], place := source.at(number)), tuple(sorted(own)), place=place)
