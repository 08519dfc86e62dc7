"""Parquet files."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any, NotRequired, get_origin, get_type_hints

import pyarrow as pa

from nersys.data.spans import Entity
from nersys.errors import NersysError
from nersys.formats.annotations import decoded
from nersys.formats.entities import native_table
from nersys.formats.fields import header_of
from nersys.formats.labels import Item
from nersys.formats.records import read_items
from nersys.formats.source import Row, Source, peek
from nersys.formats.tables import distinct

_ROWS_AT_ONCE = 4096
_TYPES = {int: pa.int32(), float: pa.float64(), str: pa.string()}
_FIELDS = get_type_hints(Entity, include_extras=True)
ENTITIES = pa.list_(
    pa.struct({name: _TYPES[kind] for name, kind in _FIELDS.items() if get_origin(kind) is not NotRequired})
)


def is_parquet(source: Source) -> bool:
    return source.suffix in (".parquet", ".pq") or (source.fs is not None and source.opening.startswith(b"PAR1\x15"))


def read_parquet(source: Source) -> Iterator[Row]:
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(source.seekable(), buffer_size=1 << 20, pre_buffer=False)
        schema, types = file.schema_arrow, None
        features = decoded((schema.metadata or {}).get(b"huggingface", b"").decode())
        records = (record for batch in file.iter_batches(_ROWS_AT_ONCE) for record in batch.to_pylist())
        items = (Item(f"{source.name}, row {number}", record) for number, record in enumerate(records, start=1))
        for text, spans, columns, _, header, place in read_items(source, items, None, source.name, features):
            if types is None:  # by the names that rows give their columns
                keys = header_of(tuple(schema.names), str(source.title_field), source.labelled).keys
                types = pa.schema(zip((key or "text" for key in keys), schema.types, strict=True))
            yield Row(text, spans, columns, types, header, place)
    except (pa.ArrowException, OSError, OverflowError, ValueError) as error:
        raise NersysError(f"{source.name} cannot be read as Parquet: {error}") from None


def write_columns(
    names: Sequence[str], rows: Iterable[Sequence[Any]], out: IO[bytes], types: Mapping[str, pa.DataType]
) -> None:
    """A column that `types` lacks takes the type of its first values. Parquet's names must differ, and are made to."""
    import pyarrow.parquet as pq

    def type_of(name: str, values: list[Any]) -> pa.DataType:
        found = types[name] if name in types else pa.array(values).type
        return {pa.null(): pa.string(), pa.list_(pa.null()): pa.list_(pa.string())}.get(found, found)

    try:
        first, rows = peek(rows, _ROWS_AT_ONCE)
        schema = pa.schema({key: type_of(key, [row[i] for row in first]) for i, key in enumerate(distinct(names))})
        with pq.ParquetWriter(out, schema, compression="zstd") as writer:
            for chunk in itertools.batched(rows, _ROWS_AT_ONCE):
                columns = zip(zip(*chunk, strict=True), schema.types, strict=True)
                writer.write_table(pa.table([pa.array(values, kind) for values, kind in columns], schema=schema))
    except (pa.ArrowException, OverflowError, UnicodeError) as error:
        raise NersysError(f"The input's fields do not fit one Parquet schema: {error}. Write .jsonl instead.") from None


def types_of(rows: Sequence[Row]) -> dict[str, pa.DataType]:
    """The types that the rows' file states."""
    return {field.name: field.type for field in (rows and rows[0].types) or ()}


def write_parquet(rows: Iterable[Row], out: IO[bytes]) -> None:
    first, rows = peek(rows, _ROWS_AT_ONCE)
    write_columns(*native_table(first, rows), out, {"entities": ENTITIES} | types_of(first) | {"text": pa.string()})
