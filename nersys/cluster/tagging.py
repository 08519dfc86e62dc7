"""Tagging a catalogue of any size through Ray Data. The driver cuts it into parts, and actors tag them."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from nersys.cluster.pool import map_shards
from nersys.cluster.resources import Resources, check_storage
from nersys.cluster.runtime import connect
from nersys.config.resources import ResourceConfig
from nersys.data.tables import by_title
from nersys.errors import NersysError
from nersys.formats.parquet import ENTITIES, write_parquet
from nersys.formats.source import Row, chunks
from nersys.inference.bundle import publish, read_description
from nersys.inference.predictor import Predictor, scores
from nersys.inference.sessions import has_cuda
from nersys.storage import Folder

_PART_ROWS = 8192
_MARKER, _WORK, _SUCCESS = "_nersys", "_work", "_SUCCESS"


def _entities(predictor: Predictor, texts: list[str]) -> pa.Array:
    """What `predictor.predict` gives, built from its arrays without a Python object for each entity."""
    spans = predictor.find(texts)
    quotes = [texts[row][start:end] for row, start, end, _ in spans.entries()]
    fields = [
        spans.start,
        spans.end,
        pa.array(predictor.labels).take(spans.label),
        pa.array(quotes, pa.string()),
        scores(spans),
    ]
    entities = pa.StructArray.from_arrays(fields, [field.name for field in ENTITIES.value_type])
    return by_title(entities.cast(ENTITIES.value_type), spans, len(texts))


class _Tagger:
    def __init__(self, out: Folder, device: str) -> None:
        self.out, self.predictor = out, Predictor.load(out / _WORK / "model", device)

    def __call__(self, name: str) -> None:
        table = (self.out / _WORK).read_table(name)
        entities = _entities(self.predictor, table["text"].to_pylist())
        self.out.write_table(name, table.set_column(table.schema.get_field_index("entities"), "entities", entities))


def _write_parts(rows: Iterable[Row], work: Folder) -> dict[str, int]:
    sizes: dict[str, int] = {}
    types = None
    for chunk in chunks(rows, _PART_ROWS):
        name, buffer = f"part-{len(sizes):06d}.parquet", io.BytesIO()
        write_parquet([chunk[0]._replace(types=types or chunk[0].types), *chunk[1:]], buffer)
        types = types or pq.read_schema(buffer)  # all parts must share one
        work.write(name, buffer.getvalue())
        sizes[name] = len(chunk)
    return sizes


def tag_catalogue(
    model: Folder, rows: Iterable[Row], out: Folder, config: ResourceConfig, progress: Callable[[float], object]
) -> int:
    """Write `out/part-N.parquet` in the order of `rows`, then `_SUCCESS`. Gives the number of rows."""
    read_description(model, "ner")
    if out.names() and not out.has(_MARKER):
        raise NersysError(f"{out} already holds other files. Choose a new or empty --out.")
    with connect():
        return _tag(model, rows, out, Resources.of_cluster(config, has_cuda), progress)


def _tag(
    model: Folder, rows: Iterable[Row], out: Folder, resources: Resources, progress: Callable[[float], object]
) -> int:
    resources.check()
    out.write(_MARKER, b"")
    out.delete(_WORK)
    check_storage(out)
    publish(model, out / _WORK / "model")
    sizes = _write_parts(rows, out / _WORK)
    # The whole input has been read, so an earlier result can go.
    for name in [_SUCCESS, *(name for name in out.names() if name.startswith("part-"))]:
        out.delete(name)
    slot = resources.share(max(len(sizes), 1), 0)
    start = partial(_Tagger, out, "auto" if slot.gpus else "cpu")
    for done, _ in enumerate(map_shards(start, list(sizes), slot), start=1):
        progress(done / len(sizes))
    out.delete(_WORK)
    out.write(_SUCCESS, b"")
    return sum(sizes.values())
