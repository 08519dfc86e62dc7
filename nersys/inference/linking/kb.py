"""The knowledge base as one Arrow file that is mapped into memory, with its index of ids, names and near names."""

from __future__ import annotations

import array
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from functools import lru_cache

import numpy as np
import pyarrow as pa

from nersys.data.lexicon import names_in
from nersys.data.splits import key_hash
from nersys.data.tokenizer import CHINESE, fold_text, title_key
from nersys.errors import NersysError
from nersys.formats.source import ReadOptions, find_sources
from nersys.inference.linking.kb_files import Entry, read_entries, read_name_rows
from nersys.storage import Folder, resolve

FORMAT = 1
SUFFIX = ".kb"
_NAME, _ID, _SHORTENED = range(3)  # the seeds that keep the index's three kinds of key apart
_QUALIFIER = re.compile(r"\([^()]*\)$")
_SPLITS = re.compile("[(（/／]")
_FUZZY_LENGTHS = range(4, 33)  # in a shorter name, one edit makes another word
_TEXTS = pa.list_(pa.string())
_ENTITY_COLUMNS = {
    "id": pa.large_string(),
    "name": pa.large_string(),
    "types": _TEXTS,
    "description": pa.large_string(),
    "aliases": _TEXTS,
}


class Origin(IntEnum):
    """How a candidate was found, the surest way first."""

    NIL = 0
    NAME = 1
    ALIAS = 2
    SYNONYM = 3
    MINED = 4
    HYPERNYM = 5
    FUZZY = 6
    GIVEN = 7


def _shortened(key: str) -> set[str]:
    return {key[:i] + key[i + 1 :] for i in range(len(key))} if len(key) in _FUZZY_LENGTHS else set()


def _halves(name: str) -> list[str]:
    """The names in `耐克（NIKE）` or `吊带/背心`. Brackets with a year, or the name's own script, only qualify it."""
    if name.isascii() or not _SPLITS.search(name) or not CHINESE.search(name):
        return []
    outside = names_in(_QUALIFIER.sub("", fold_text(name).strip()))
    scripts = {bool(CHINESE.search(word)) for word in outside}
    inside = [word for word in names_in(name) if bool(CHINESE.search(word)) not in scripts and not word[0].isdigit()]
    return [*outside, *inside]


def _keys(entry: Entry) -> dict[str, Origin]:
    keys = {(name := title_key(entry.name)): Origin.NAME}
    halves = (half for listed in (entry.name, *entry.aliases) for half in _halves(listed))
    for key in (_QUALIFIER.sub("", name), *map(title_key, (*entry.aliases, *halves))):
        keys.setdefault(key, Origin.ALIAS)
    return keys


def _one_edit_apart(first: str, second: str) -> bool:
    """Whether one character is added, dropped or replaced, or two neighbours have changed places."""
    same = len(list(itertools.takewhile(bool, map(str.__eq__, first, second))))
    a, b = first[same:], second[same:]
    return a[1:] in (b, b[1:]) or a == b[1:] or a == b[1:2] + b[:1] + b[2:]


def _index(
    entries: Sequence[Entry], synonyms: list[list[str]], hypernyms: list[list[str]]
) -> dict[str, np.typing.NDArray[np.generic]]:
    leads_to: dict[str, list[tuple[str, Origin]]] = defaultdict(list)  # from an entity's name, the other keys for it
    for names in synonyms:
        for name in names:
            leads_to[title_key(name)] += [(title_key(other), Origin.SYNONYM) for other in names]
    for narrow, *broader in hypernyms:
        for name in broader:
            leads_to[title_key(name)].append((title_key(narrow), Origin.HYPERNYM))
    postings = array.array("q")
    for row, entry in enumerate(entries):
        keys = _keys(entry)
        for near in {near for key in keys for near in _shortened(key)}:
            postings.extend((key_hash(near, _SHORTENED), row, Origin.FUZZY))
        for key, origin in [pair for own in keys for pair in leads_to.get(own, ())]:
            keys.setdefault(key, origin)
        for key in keys.keys() - {""}:
            postings.extend((key_hash(key, _NAME), row, keys[key]))
        postings.extend((key_hash(entry.id, _ID), row, Origin.GIVEN))
    hashes, rows, origins = np.frombuffer(postings, np.int64).reshape(-1, 3).T
    order = np.lexsort((rows, origins, hashes))
    return {"hash": hashes[order], "row": rows[order].astype(np.int32), "origin": origins[order].astype(np.int8)}


class KnowledgeBase:
    def __init__(self, content: pa.Buffer, file: str | None = None) -> None:
        self.stored, name = file is not None, file or "The knowledge base"
        try:
            table = pa.ipc.open_file(content).read_all()
            found = int(table.schema.metadata[b"nersys.kb"])
        except (pa.ArrowException, KeyError, OSError, TypeError):
            raise NersysError(f"{name} is damaged, or was not built by nersys. Build or copy it again.") from None
        if found > FORMAT:
            raise NersysError(f"{name} has KB format {found}; this nersys reads {FORMAT}. Upgrade it.")
        self.content = content
        # The file has one row, in which each cell is a list, because its columns differ in length.
        self._columns = {column: table[column].chunk(0).values for column in table.column_names}
        self._hashes, self._rows, self._origins = (self._columns[c].to_numpy() for c in ("hash", "row", "origin"))
        self.entry = lru_cache(maxsize=2**15)(self._entry)

    @classmethod
    def build(
        cls, entries: Sequence[Entry], synonyms: Iterable[list[str]] = (), hypernyms: Iterable[list[str]] = ()
    ) -> KnowledgeBase:
        """`entries` must have distinct ids."""
        tables = {"synonyms": list(synonyms), "hypernyms": list(hypernyms)}
        columns = {
            **{c: pa.array([getattr(entry, c) for entry in entries], kind) for c, kind in _ENTITY_COLUMNS.items()},
            **{name: pa.array(rows, _TEXTS) for name, rows in tables.items()},
            **{name: pa.array(values) for name, values in _index(entries, **tables).items()},
        }
        cells = {name: pa.LargeListArray.from_arrays([0, len(values)], values) for name, values in columns.items()}
        table, sink = pa.table(cells, metadata={"nersys.kb": str(FORMAT)}), pa.BufferOutputStream()
        with pa.ipc.new_file(sink, table.schema) as writer:
            writer.write_table(table)
        return cls(sink.getvalue())

    @classmethod
    def open(cls, folder: Folder, name: str) -> KnowledgeBase:
        if not folder.has(name):
            raise NersysError(f"{folder.file(name)} is missing. Build or copy it again.")
        file = pa.memory_map(folder.file(name)) if folder.is_local else folder.fs.open_input_file(folder.file(name))
        return cls(file.read_buffer(), folder.file(name))

    def __len__(self) -> int:
        return len(self._columns["id"])

    def _entry(self, row: int) -> Entry:
        entity, name, types, description, aliases = (self._columns[c][row].as_py() for c in _ENTITY_COLUMNS)
        return Entry(entity, name, tuple(types), description, tuple(aliases))

    def __iter__(self) -> Iterator[Entry]:
        return map(self._entry, range(len(self)))

    def related(self, table: str) -> list[list[str]]:
        """The rows of "synonyms" or "hypernyms"."""
        rows: list[list[str]] = self._columns[table].to_pylist()
        return rows

    def reindexed(self) -> KnowledgeBase:
        """With the index that this release would build. A stored one keeps its own, and so its answers."""
        return KnowledgeBase.build(list(self), self.related("synonyms"), self.related("hypernyms"))

    def type_counts(self) -> Counter[str]:
        counts = self._columns["types"].flatten().value_counts().to_pylist()
        return Counter({count["values"]: count["counts"] for count in counts})

    def _postings(self, hashes: Sequence[int]) -> Iterator[int]:
        firsts, lasts = (self._hashes.searchsorted(hashes, side).tolist() for side in ("left", "right"))
        return (i for first, last in zip(firsts, lasts, strict=True) for i in range(first, last))

    def get(self, entity: str) -> Entry | None:
        return next((self.entry(int(self._rows[i])) for i in self._postings([key_hash(entity, _ID)])), None)

    def named(self, key: str) -> list[tuple[Entry, Origin]]:
        """The entities that a folded mention names."""
        found = self._postings([key_hash(key, _NAME)])
        return [(self.entry(int(self._rows[i])), Origin(self._origins[i])) for i in found]

    def near(self, key: str, most: int) -> list[Entry]:
        """Entities with a name that is one edit from `key`. The index also gives some that are two away."""
        shorter = sorted(_shortened(key))
        probes = [(key, _SHORTENED), *((near, kind) for kind in (_NAME, _SHORTENED) for near in shorter)]
        rows = dict.fromkeys(int(self._rows[i]) for i in self._postings([key_hash(*probe) for probe in probes]))
        close = (entry for entry in map(self.entry, rows) if any(_one_edit_apart(key, own) for own in _keys(entry)))
        return list(itertools.islice(close, most))


def gather(
    files: Sequence[str | KnowledgeBase],
    synonyms: Sequence[str] = (),
    hypernyms: Sequence[str] = (),
    encoding: str = "utf-8",
) -> tuple[KnowledgeBase, list[str]]:
    """One knowledge base from source files and built ones, and notes on what was found in them."""
    options, parts = ReadOptions(encoding), [_built(file) or file for file in files]
    if len(parts) == 1 and isinstance(parts[0], KnowledgeBase) and not synonyms and not hypernyms:
        return parts[0], []
    tables = {
        table: [row for file in locations for s in find_sources(file, options, False) for row in read_name_rows(s)]
        for table, locations in (("synonyms", synonyms), ("hypernyms", hypernyms))
    }
    entries: dict[str, Entry] = {}
    repeated = []
    for part in parts:
        if isinstance(part, KnowledgeBase):
            found: Iterable[Entry] = part
            tables = {table: rows + part.related(table) for table, rows in tables.items()}
        else:
            found = (entry for source in find_sources(part, options, False) for entry in read_entries(source))
        for entry in found:
            repeated += [entry.id] if entry.id in entries else []
            entries[entry.id] = entry
    if not entries:
        raise NersysError("The knowledge base holds no entities.")
    note = f"{len(repeated):,} duplicate KB ids, such as {''.join(repeated[:1])!r}; the last entity with each id counts"
    return KnowledgeBase.build(list(entries.values()), **tables), [note] if repeated else []


def _built(file: str | KnowledgeBase) -> KnowledgeBase | None:
    if isinstance(file, KnowledgeBase) or not file.endswith(SUFFIX):
        return None
    fs, path = resolve(file)
    folder, _, name = path.rpartition("/")
    return KnowledgeBase.open(Folder(fs, folder or "/"), name)
