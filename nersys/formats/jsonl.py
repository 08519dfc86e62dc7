"""JSON lines, JSON arrays and single JSON documents."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import orjson

from nersys.errors import NersysError
from nersys.formats.source import MAX_RECORD, Row, Source

_STRING = r'"(?:[^"\\]|\\.)*+"'
_OPENING = re.compile(rf'\s*(\[\s*)?(\{{\s*"|\[\s*{_STRING}\s*,\s*[\[{{"])')
# A record that is itself a list: a title and its entities, or tokens each with its tag.
_LIST_RECORD = re.compile(rf'\s*\[\s*({_STRING}\s*,\s*[\[{{]|\[\s*{_STRING}\s*,\s*")')
_BETWEEN = re.compile(r"[\s,\ufeff]*")
_BREAKS = re.compile(rb"\xc2\x85|\xe2\x80[\xa8\xa9]")  # some readers end a line at these, so they are escaped
_DECODER = json.JSONDecoder(strict=False)
Shape = Callable[[Row], dict[str, Any]]


def looks_like_json(source: Source) -> bool:
    return source.suffix in (".json", ".jsonl", ".ndjson") or bool(_OPENING.match(source.head))


class _Stream:
    """JSON values one after another, in memory that does not grow with their number."""

    def __init__(self, source: Source) -> None:
        self.source, self.pieces = source, source.pieces()
        self.text, self.at, self.line = "", 0, 1

    def _read_more(self) -> bool:
        parts, wanted = [self.text[self.at :]], len(self.text) - self.at
        while wanted >= 0 and (piece := next(self.pieces, "")):
            parts.append(piece)
            wanted -= len(piece)
        self.text, self.at = "".join(parts), 0
        return len(parts) > 1

    def _move(self, to: int) -> None:
        self.line += self.text.count("\n", self.at, to)
        self.at = to

    def next_character(self) -> str:
        """What begins the next value, or nothing at the end."""
        while between := _BETWEEN.match(self.text, self.at):
            self._move(between.end())
            if self.at < len(self.text) or not self._read_more():
                break
        return self.text[self.at : self.at + 1]

    def value(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self.text, self.at)
                self._move(end)
                return value
            except json.JSONDecodeError as error:
                place, down = self.source.at(self.line), self.text.count("\n", self.at, error.pos)
                cut_short = len(self.text) - error.pos < 16 or error.msg.startswith("Unterminated")
                if cut_short and len(self.text) - self.at > MAX_RECORD:
                    raise NersysError(f"{place}: the record is over the limit of {MAX_RECORD:,} characters.") from None
                near = self.text[error.pos : error.pos + 20]
                if not (cut_short and self._read_more()):
                    where = f"line {self.line + down} has {near!r}" if near.strip() else "the file ends there"
                    raise NersysError(f"{place}: not valid JSON ({error.msg.removesuffix(' at')}; {where}).") from None
            except (RecursionError, ValueError):
                place = self.source.at(self.line)
                raise NersysError(f"{place}: the JSON is nested too deeply, or holds an enormous number.") from None


def json_values(source: Source) -> Iterator[tuple[str, Any]]:
    """Each line's value or each element of an array, with its place in the file."""
    stream, number = _Stream(source), 0
    while stream.next_character() == "[" and not _LIST_RECORD.match(source.head):
        stream.at += 1
        while (character := stream.next_character()) != "]":
            if not character:
                raise NersysError(f"{source.at(stream.line)}: not valid JSON (the file ends inside its array).")
            yield f"{source.name}, record {(number := number + 1)}", stream.value()
        stream.at += 1
    while stream.next_character():
        yield source.at(stream.line), stream.value()


def as_object(value: Any, place: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise NersysError(f'{place}: expected an object such as {{"text": ...}}, found {str(value)[:40]!r}.')
    return value


def json_records(source: Source) -> Iterator[tuple[str, dict[str, Any]]]:
    return ((place, as_object(value, place)) for place, value in json_values(source))


def dumps(value: Any) -> bytes:
    try:
        return orjson.dumps(value, default=str)
    except orjson.JSONEncodeError:  # a carried field holds an integer beyond 64 bits or half a UTF-16 pair
        return json.dumps(value, default=str).encode()


def as_text(value: Any) -> str:
    """A value as a table's cell holds it."""
    if isinstance(value, str):
        return value
    return dumps(value).decode() if isinstance(value, list | tuple | dict) else "" if value is None else str(value)


def write_records(records: Iterable[dict[str, Any]], out: IO[bytes]) -> None:
    for record in records:
        line = dumps(record)
        if b"\xc2\x85" in line or b"\xe2\x80" in line:
            line = _BREAKS.sub(lambda match: b"\\u%04x" % ord(match[0].decode()), line)
        out.write(line + b"\n")


def write_lines(rows: Iterable[Row], out: IO[bytes], shape: Shape) -> None:
    write_records(map(shape, rows), out)


def write_array(rows: Iterable[Row], out: IO[bytes], shape: Shape) -> None:
    out.write(b"[")
    for i, row in enumerate(rows):
        out.write((b",\n" if i else b"\n") + dumps(shape(row)))
    out.write(b"\n]\n")
