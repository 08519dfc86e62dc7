"""JSON lines, and JSON arrays such as Label Studio's export."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import orjson

from nersys.errors import NersysError
from nersys.formats.entities import LABEL_KEYS
from nersys.formats.fields import header_of, title_field, to_rows
from nersys.formats.source import Row, Source

_CONTEXT = ("left_context", "mention", "right_context")  # how English linking sets state a mention
_BREAKS = re.compile(rb"\xc2\x85|\xe2\x80[\xa8\xa9]")  # some readers end a line at these, so they are escaped
Shape = Callable[[Row], dict[str, Any]]


def _opening(source: Source) -> str:
    return "\n".join(line[:100] for line in source.sample).lstrip()


def looks_like_json(source: Source) -> bool:
    return source.suffix in (".json", ".jsonl", ".ndjson") or bool(re.match(r'(\[\s*)?\{\s*"', _opening(source)))


def mentions_labels(source: Source) -> bool:
    pattern = rf'"({"|".join(LABEL_KEYS)})"\s*:\s*[\[{{]|"{_CONTEXT[0]}"'
    return any(re.search(pattern, line) for line in source.sample)


def _parse(text: str, source: Source, line: int) -> Any:
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        place = source.at(line + error.lineno - 1)
        raise NersysError(f"{place}: not valid JSON ({error.msg}, column {error.colno}).") from None
    except (RecursionError, ValueError):
        raise NersysError(f"{source.at(line)}: the JSON is nested too deeply, or holds an enormous number.") from None


def _values(source: Source) -> Iterator[tuple[str, Any]]:
    if _opening(source).startswith("["):
        for number, record in enumerate(_parse("".join(source.pieces()), source, 1), start=1):
            yield f"{source.name}, record {number}", record
        return
    for number, line in source.lines():
        if line := line.lstrip("\ufeff").strip():
            yield source.at(number), _parse(line, source, number)


def json_records(source: Source) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each object with its place in the file."""
    for place, record in _values(source):
        if not isinstance(record, dict):
            raise NersysError(f'{place}: expected an object such as {{"text": ...}}, found {str(record)[:40]!r}.')
        yield place, record


def join_context(record: dict[str, Any]) -> dict[str, Any] | None:
    """Give a record that has a mention between its contexts a "text" in their place. Gives that mention."""
    if "text" in record or not all(isinstance(record.get(key), str) for key in _CONTEXT):
        return None
    left, mention, right = (record.pop(key) for key in _CONTEXT)
    record["text"] = left + mention + right
    return {"mention": mention, "offset": len(left)}


def read_json(source: Source) -> Iterator[Row]:
    title = None
    for place, record in json_records(source):
        if (mention := join_context(record)) and source.labelled:
            record["mention_data"] = [mention]
        if "text" not in record and isinstance(record.get("data"), dict):  # a Label Studio task
            labels = {"annotations": record.get("annotations", [])} if source.labelled else {}
            title = title or title_field(source, record["data"], [record["data"]], place)
            record = {**({"id": record["id"]} if "id" in record else {}), **record["data"], **labels}
        elif "text" in record and source.options.text_column is None:
            title = title or "text"
        title = title or title_field(source, record, [record], place)
        yield from to_rows(source, record, title, place, header=header_of(tuple(record), title, source.labelled))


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
