"""Parquet files."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import IO, Any

import pyarrow as pa

from nersys.errors import NersysError
from nersys.formats.entities import native
from nersys.formats.fields import title_field, to_rows
from nersys.formats.source import Row, Source

_ROWS_AT_ONCE = 4096
_ENTITY = [("start", "int32"), ("end", "int32"), ("label", "string"), ("text", "string"), ("score", "float64")]
ENTITIES = pa.list_(pa.struct(_ENTITY))


def read_parquet(source: Source) -> Iterator[Row]:
    import pyarrow.parquet as pq

    if source.fs is None:
        raise NersysError("Parquet cannot be read from standard input. Give its path.")
    title, numbers = None, itertools.count(1)
    try:
        file = pq.ParquetFile(source.fs.open_input_file(source.path), buffer_size=1 << 20, pre_buffer=False)
        types = file.schema_arrow
        for batch in file.iter_batches(_ROWS_AT_ONCE):
            records = batch.to_pylist()
            title = title or title_field(source, types.names, records, source.name)
            for record in records:
                yield from to_rows(source, record, title, f"{source.name}, row {next(numbers)}", types)
    except (pa.ArrowException, OSError) as error:
        raise NersysError(f"{source.name} cannot be read as Parquet: {error}") from None


def _schema(records: list[dict[str, Any]], stated: pa.Schema | None) -> pa.Schema:
    types = {name: pa.string() for record in [{"text": ""}, *records] for name in record} | {"entities": ENTITIES}
    for name in types.keys() - {"text", "entities"}:
        if stated is not None and name in stated.names:
            types[name] = stated.field(name).type
        elif (inferred := pa.array([record.get(name) for record in records]).type) != pa.null():
            types[name] = inferred
    return pa.schema(types)


def write_parquet(rows: Iterable[Row], out: IO[bytes]) -> None:
    import pyarrow.parquet as pq

    rows = iter(rows)
    chunk = list(itertools.islice(rows, _ROWS_AT_ONCE))
    try:
        schema = _schema(list(map(native, chunk)), chunk[0].types if chunk else None)
        with pq.ParquetWriter(out, schema, compression="zstd") as writer:
            while records := list(map(native, chunk)):
                if new := set().union(*records) - set(schema.names):
                    raise NersysError(f"A field {min(new)!r} appears only in later records. Write .jsonl instead.")
                writer.write_table(pa.Table.from_pylist(records, schema))
                chunk = list(itertools.islice(rows, _ROWS_AT_ONCE))
    except (pa.ArrowException, OverflowError) as error:
        raise NersysError(f"The input's fields do not fit one Parquet schema: {error}. Write .jsonl instead.") from None
