"""Reading and checking a run's files, and keeping dev and test titles out of everything that trains."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
import pyarrow as pa

from nersys.data.checks import Contents, check
from nersys.data.spans import Record, are_partial
from nersys.data.splits import hold_out, key_hash, keys_of, separate
from nersys.data.tokenizer import title_key
from nersys.data.words import without_fragments
from nersys.errors import NersysError
from nersys.formats.reading import read_records, read_rows
from nersys.formats.source import ReadOptions
from nersys.formats.wordlists import read_words
from nersys.ner.config import Config
from nersys.ner.schema import Schema
from nersys.pipeline.keys import Unkeyed
from nersys.results import DataResult
from nersys.storage import Folder

_TITLES_A_FILE = 100_000
_HELD_OUT_TITLES = 1000
_FEWEST_GOLD = 60


def _table(texts: Sequence[str], hashes: Sequence[int]) -> pa.Table:
    """From buffers, because `pa.array` imports pandas, which takes as long as all the rest of a finished `fit`."""
    encoded = [text.encode() for text in texts]
    offsets, content = pa.py_buffer(np.cumsum([0, *map(len, encoded)], dtype=np.int32)), pa.py_buffer(b"".join(encoded))
    numbers = pa.Array.from_buffers(pa.int64(), len(hashes), [None, pa.py_buffer(np.array(hashes, np.int64))])
    return pa.Table.from_arrays([pa.StringArray.from_buffers(len(texts), offsets, content), numbers], ["text", "hash"])


@dataclass(frozen=True)
class RawTitles:
    """Titles on their way to Ray Data: Parquet files of `text` and the `hash` of its key."""

    folder: Unkeyed[Folder]
    excluded: Unkeyed[int]
    characters: Unkeyed[int]
    count: int
    checksum: str  # of the titles in any order

    @classmethod
    def write(cls, texts: Iterable[str], forbidden: set[str], folder: Folder) -> RawTitles:
        count = excluded = characters = checksum = 0
        stream = iter(texts)
        while chunk := list(itertools.islice(stream, _TITLES_A_FILE)):
            keys = [title_key(text) for text in chunk]
            excluded += sum(key in forbidden for key in keys)
            if kept := [
                (text, key_hash(key)) for text, key in zip(chunk, keys, strict=True) if key and key not in forbidden
            ]:
                folder.write_table(f"{count:012d}.parquet", _table(*zip(*kept, strict=True)))
                count += len(kept)
                characters += sum(len(text) for text, _ in kept)
                checksum += sum(key_hash(text) for text, _ in kept)
        return cls(folder, excluded, characters, count, f"{checksum:x}")


@dataclass(frozen=True)
class Inputs:
    train: list[Record]
    dev: list[Record]
    test: list[Record]
    held_out: list[str]  # the titles on which MLM loss is measured
    unlabeled: RawTitles
    train_texts: RawTitles
    schema: Schema
    dictionaries: list[list[str]]
    facts: DataResult


def _max_width(config: Config, train: list[Record]) -> int:
    most, chosen = config.data.window // 2, config.data.max_width
    if chosen and chosen > most:
        raise NersysError(
            f"data.max_width is {chosen}, more than half of data.window. Raise data.window to {2 * chosen}."
        )
    widths = [span.end - span.start for record in train for span in record.spans] or [1]
    return chosen or min(most, max(16, int(np.quantile(widths, 0.999, method="higher"))))


def _labels(records: Iterable[Record]) -> set[str]:
    return {span.label for record in records for span in record.spans}


def _from_lists(record: Record) -> bool:
    return record.partial and not record.whole_for


def _silent_on_new_types(records: list[Record], known: set[str]) -> list[Record]:
    return [r if r.partial else r._replace(partial=True, whole_for=tuple(sorted(known))) for r in records]


def _whole_where_all_types_are(records: list[Record], labels: set[str]) -> list[Record]:
    return [Record(r.text, r.spans) if r.whole_for and labels <= set(r.whole_for) else r for r in records]


def _joined(train: list[Record], additions: list[Record]) -> list[Record]:
    """Later labels take the place of earlier ones, but partial ones never that of whole ones."""
    for partial in (False, True):
        new = keys_of(record for record in additions if record.partial == partial)
        train = [r for r in train if title_key(r.text) not in new or (partial and not r.partial)]
    return train + additions


def _split(
    config: Config, labelled: list[Record], dev: list[Record], test: list[Record], notes: list[str]
) -> tuple[list[Record], list[Record]]:
    """Dev is held out from the titles that no word list labelled, if there are enough of them."""
    gold = [record for record in labelled if not _from_lists(record)]
    known = keys_of(gold)
    partial = [record for record in labelled if _from_lists(record) and title_key(record.text) not in known]
    whole = [without_fragments(record) for record in partial]
    if fragments := sum(len(before.spans) - len(after.spans) for before, after in zip(partial, whole, strict=True)):
        notes.append(f"{fragments:,} partial labels are one digit, or one character of a word, and were left out")
    if partial and not dev and len(known) >= _FEWEST_GOLD:
        gold, dev = hold_out(gold, max(config.data.holdout, _FEWEST_GOLD / 2 / len(known)), config.seed)
        notes.append(f"no dev file: {len(dev):,} wholly labelled titles are held out as dev")
    train, dev = separate(gold + whole, dev, test, config, notes)
    for name, records in (("train", train), ("dev", dev)):
        if not any(record.spans for record in records):
            raise NersysError(f"The {name} titles have no entities, so there is nothing to learn or to select by.")
    if any(map(_from_lists, dev)):
        notes.append("dev is only partly labelled, so there is no search, and its scores are agreement with the lists")
    return train, dev


def load_inputs(config: Config, scratch: Folder) -> Inputs:
    """Read every file to its end, so that a bad one fails before any training. `scratch` receives the raw titles."""
    data = config.data
    options = ReadOptions(**data.model_dump(include={field.name for field in fields(ReadOptions)}))
    added = {f"addition {i}": location for i, location in enumerate(data.additions, start=1)}
    files: dict[str, Contents] = {}
    for name, location in {"train": data.train, **added, "dev": data.dev, "test": data.test}.items():
        if location:
            repairs: Counter[str] = Counter()
            # What labelling tools export is UTF-8, whatever the first files were.
            own = (
                replace(options, encoding="utf-8")
                if name in added and location.endswith((".json", ".jsonl"))
                else options
            )
            files[name] = Contents(read_records(location, own, repairs), repairs)
            if not files[name].records:
                raise NersysError(f"{location} holds no labelled titles.")
    train, dev, test = ([*files[name].records] if name in files else [] for name in ("train", "dev", "test"))
    if are_partial(test).any():
        raise NersysError(f"{data.test} is only partly labelled, so it cannot give a test score.")
    checked = check(files)
    notes = list(checked["warnings"])
    for name in added:
        more, known = [*files[name].records], _labels(train)
        train = _joined(train, more)
        if known and (new := _labels(more) - known):
            train[: -len(more)] = _silent_on_new_types(train[: -len(more)], known)
            dev = dev if new & _labels(dev) else _silent_on_new_types(dev, known)
            notes.append(f"{', '.join(sorted(new))} is new in {name}: earlier titles count as silent on it")
    if train:
        train, dev = (_whole_where_all_types_are(records, _labels(train)) for records in (train, dev))
        train, dev = _split(config, train, dev, test, notes)
    dictionaries = [read_words(location, data.encoding) for location in data.dictionaries]

    texts: Iterator[str] = (row.text for row in read_rows(data.unlabeled, options)) if data.unlabeled else iter(())
    held_out = [record.text for record in dev if record.text][:_HELD_OUT_TITLES]
    if not held_out:  # pretraining alone: every twentieth of the first titles
        first = [text for text in itertools.islice(texts, 20 * _HELD_OUT_TITLES) if title_key(text)]
        held_out, texts = first[::20], itertools.chain(first, texts)
    forbidden = keys_of(dev) | keys_of(test) | set(map(title_key, held_out))
    unlabeled = RawTitles.write(texts, forbidden, scratch / "unlabeled")
    if data.unlabeled and not unlabeled.count:
        raise NersysError(f"{data.unlabeled} holds no titles other than held-out ones.")
    if not data.unlabeled and train and config.train.body.wants_unlabeled:
        notes.append("no unlabelled titles: word vectors are learned from them, so give your catalogue as --unlabeled")
    if unlabeled.excluded:
        notes.append(f"{unlabeled.excluded:,} unlabelled titles are held out for dev or test, and were left out")

    schema = Schema(sorted(_labels(train)), data.window, _max_width(config, train))
    for name, records in (("train", train), ("dev", dev), ("test", test)):
        if wide := sum(span.end - span.start > schema.max_width for record in records for span in record.spans):
            notes.append(
                f"{name}: {wide:,} entities are longer than data.max_width ({schema.max_width}); "
                "they cannot be predicted, and count as missed"
            )
    counts = {"train": len(train), "dev": len(dev), "test": len(test), "unlabeled": unlabeled.count}
    train_texts = RawTitles.write((record.text for record in train), set(), scratch / "train")
    facts: DataResult = {"counts": counts, "notes": notes, "check": checked}
    if partial := sum(map(_from_lists, train)):
        notes.append(f"{partial:,} training titles are partly labelled: their other text is weak evidence of no entity")
    facts["dev_used_for_selection"] = not any(map(_from_lists, dev))
    if not facts["dev_used_for_selection"]:
        facts["agreement"] = True
    return Inputs(train, dev, test, held_out, unlabeled, train_texts, schema, dictionaries, facts)
