"""Tagging a catalogue of any size. It is cut into parts, which this process tags, or a cluster's actors."""

from __future__ import annotations

import io
import re
import shutil
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import pyarrow.parquet as pq

from nersys.cluster import has_cluster
from nersys.config.resources import ResourceConfig
from nersys.errors import NersysError
from nersys.formats.parquet import write_parquet
from nersys.formats.source import Row, chunks
from nersys.inference.bundle import publish, read_description
from nersys.inference.drift import Profile, drift_notes
from nersys.inference.extractor import Extractor
from nersys.inference.sessions import cuda_fault
from nersys.storage import Folder
from nersys.terminal import note, say

_PART_ROWS = 8192
_MOST_PARTS_HERE = 16  # these are done before a cluster's actors would have started
_MARKER, _WORK, _SUCCESS = "_nersys", "_work", "_SUCCESS"
_PART = re.compile(r"part-\d{6}\.parquet")
_say = partial(say, stderr=True)


class _Tagger:
    def __init__(self, model: Folder, out: Folder, device: str, threads: int | None = None) -> None:
        self.out, self.extractor = out, Extractor.load(model, device, threads)

    def __call__(self, name: str) -> Profile:
        table = (self.out / _WORK).read_table(name)
        columns, profile = self.extractor.columns(table["text"].to_pylist())
        if "attributes" in columns and "attributes" in table.column_names:
            table = table.rename_columns({"attributes": "input_attributes"})
        table = table.drop_columns("entities")
        for key, column in columns.items():
            table = table.append_column(key, column)
        self.out.write_table(name, table)
        return profile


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


def _forget_result(out: Folder) -> None:
    """Only once the whole input has been read and the devices are found, so that a mistake loses nothing."""
    for name in [_SUCCESS, *filter(_PART.fullmatch, out.names())]:
        out.delete(name)


def _tag_here(model: Folder, names: Sequence[str], out: Folder, device: str) -> Generator[Profile]:
    tagger = _Tagger(model, out, device)
    if tagger.extractor.device == "cuda":
        _say("Tagging on this machine's GPU")
    else:
        unused = f". Its GPU is unused. {cuda_fault()}" if device == "auto" and shutil.which("nvidia-smi") else ""
        _say(f"Tagging on this machine's {tagger.extractor.threads} CPU cores{unused}")
    _forget_result(out)
    with ThreadPoolExecutor(2) as pool:  # one reads or writes while the other predicts
        yield from pool.map(tagger, names)


def _tag_on_ray(model: Folder, names: Sequence[str], out: Folder, config: ResourceConfig) -> Generator[Profile]:
    from nersys.cluster.pool import map_results
    from nersys.cluster.resources import Resources, check_storage, onnx_has_cuda
    from nersys.cluster.runtime import connect

    with connect(say=_say):
        resources = Resources.of_cluster(config, onnx_has_cuda)
        resources.check()
        check_storage(out)
        publish(model, copy := out / _WORK / "model")
        slot = resources.share(len(names) or 1, 0)
        _say(f"Tagging on up to {slot.parallel} of the cluster's workers, each with {slot}")
        _forget_result(out)
        start = partial(_Tagger, copy, out, slot.device, max(1, int(slot.cpus)))
        yield from (profile for _, profile in map_results(start, names, slot))


def _needs_ray(config: ResourceConfig, parts: int) -> bool:
    """One machine is faster without it. A cluster's head has no GPU to offer."""
    return bool(config.accelerator) or (has_cluster() and (parts > _MOST_PARTS_HERE or config.device == "cuda"))


def tag_catalogue(
    model: Folder, rows: Iterable[Row], out: Folder, config: ResourceConfig, progress: Callable[[float], object]
) -> int:
    """Write `out/part-N.parquet` in the order of `rows`, then `_SUCCESS`. Gives the number of rows."""
    description = read_description(model, "ner")
    if out.names() and not out.has(_MARKER):
        raise NersysError(f"{out} already holds other files. Choose a new or empty --out.")
    out.write(_MARKER, b"")
    out.delete(_WORK)
    try:
        sizes, total = _write_parts(rows, out / _WORK), Profile()
        if _needs_ray(config, len(sizes)):
            profiles = _tag_on_ray(model, list(sizes), out, config)
        else:
            profiles = _tag_here(model, list(sizes), out, config.device)
        with closing(profiles):
            for done, profile in enumerate(profiles, start=1):
                total += profile
                progress(done / len(sizes))
    finally:
        out.delete(_WORK)
    out.write(_SUCCESS, b"")
    for line in drift_notes(description, total):
        note(line)
    return sum(sizes.values())
