"""All of a customized model's attributes: what they make of its entities, and how they are stored."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
import orjson

from nersys.attributes.attribute import Attribute, Found, Mentions, disjoint
from nersys.attributes.mentions import Batch, Matches
from nersys.attributes.vocabulary import Counts, Vocabulary
from nersys.data.spans import Ints, SpanTable
from nersys.errors import NersysError

FORMAT = 1
FILE = "attributes.json"

type Value = str | list[str] | None


class Resolved(NamedTuple):
    entities: SpanTable
    values: list[str | None]  # the canonical name of each entity
    columns: dict[str, list[Value]]  # each attribute's value in each title
    unlisted: dict[str, Counter[str]]  # the entities that an attribute's list lacks


def claimed_by_others(attribute: Attribute, attributes: Sequence[Attribute], found: Sequence[Found]) -> Matches:
    others = [own.always for other, own in zip(attributes, found, strict=True) if other.label != attribute.label]
    return Matches(*map(np.concatenate, zip(*others, strict=True))) if others else Matches(*np.zeros((3, 0), np.int64))


def _column(attribute: Attribute, titles: int, rows: Ints, ids: Ints, names: list[str]) -> list[Value]:
    if attribute.single:
        column = np.full(titles, None, object)
        column[rows[::-1]] = names[::-1]
        return column.tolist()
    lists: list[list[str]] = [[] for _ in range(titles)]
    distinct = np.sort(np.unique(rows * (ids.max(initial=0) + 1) + ids, return_index=True)[1])
    for row, i in zip(rows[distinct].tolist(), distinct.tolist(), strict=True):
        lists[row].append(names[i])
    return [*lists]


class _Edits:
    """The model's entities as the attributes change them. Where two overlap, the one with the higher priority stays."""

    def __init__(self, batch: Batch) -> None:
        self._batch, count = batch, len(batch.entities)
        self._tables, self._priorities, self._values = [batch.entities], [np.zeros(count)], [np.full(count, None)]
        self._kept = np.ones(count, bool)

    def apply(
        self, attribute: Attribute, mentions: Mentions, logits: np.ndarray, chosen: Ints, scores: np.ndarray
    ) -> None:
        batch, entities, spellings = self._batch, self._batch.entities, attribute.vocabulary.spellings
        holder = batch.holder(mentions.start, mentions.end)
        holder[(batch.label[holder] != attribute.label) | np.append(mentions.barred, False)[holder]] = -1
        holder[mentions.always] = -1
        value = np.where(np.arange(len(holder)) < len(mentions.name), mentions.value, -1)
        # An entity takes the value of a chosen name in it or, if it consists of listed names, of their best.
        named = np.flatnonzero(np.append(mentions.covered, False)[holder])
        named = np.append(named[np.argsort(logits[named] - 1e-9 * named)], chosen[holder[chosen] >= 0][::-1])
        named = named[value[named] >= 0]
        self._values[0][holder[named]] = spellings[value[named]]
        held = holder[chosen] >= 0
        self._priorities[0][holder[chosen[held]]] = 1 + scores[held]
        self._kept &= ~mentions.barred
        if attribute.ordered:
            weak = (entities.label == attribute.label) & (entities.prob.astype(float).round(4) < attribute.threshold)
            weak[holder[chosen[held]]] = False
            self._kept &= ~weak
        # The winner of a title may be named again in a place where it means something else.
        best = np.full(batch.titles.count, -np.inf)
        np.maximum.at(best, mentions.row[chosen], logits[chosen])
        new = ~held & (not attribute.single or logits[chosen] >= np.minimum(best, 0)[mentions.row[chosen]])
        added, scores = chosen[new], scores[new]
        if len(others := np.setdiff1d(np.flatnonzero(mentions.always), added, assume_unique=True)):
            added, scores = np.append(added, others), np.append(scores, np.ones(len(others)))
        row, start, end = mentions.row[added], mentions.start[added], mentions.end[added]
        self._tables.append(SpanTable(row, start, end, np.full(len(row), attribute.label), scores.astype(np.float32)))
        self._priorities.append(1 + scores + mentions.always[added] * (end - start))
        self._values.append(spellings[value[added]])

    def result(self) -> tuple[SpanTable, np.ndarray]:
        spans, priority = SpanTable.concat(self._tables), np.concatenate(self._priorities)
        kept = np.append(np.flatnonzero(self._kept), np.arange(len(self._kept), len(spans)))
        kept = kept[disjoint(spans.start[kept], spans.end[kept], priority[kept])]
        return spans[kept], np.concatenate(self._values)[kept]


@dataclass(frozen=True)
class Customization:
    attributes: list[Attribute]

    def mentions(self, batch: Batch) -> Iterator[tuple[Attribute, Mentions]]:
        found = [attribute.find(batch) for attribute in self.attributes]
        for attribute, own in zip(self.attributes, found, strict=True):
            yield attribute, attribute.mentions(batch, own, claimed_by_others(attribute, self.attributes, found))

    def resolve(self, batch: Batch) -> Resolved:
        titles, edits, columns = batch.titles, _Edits(batch), {}
        for attribute, mentions in self.mentions(batch):
            logits = attribute.logits(mentions)
            chosen, scores = attribute.choose(mentions, logits)
            edits.apply(attribute, mentions, logits, chosen, scores)
            names = attribute.spell(batch, mentions, chosen)
            columns[attribute.name] = _column(
                attribute, titles.count, mentions.row[chosen], mentions.value[chosen], names
            )
        spans, values = edits.result()
        unlisted = {}
        for attribute in self.attributes:
            if attribute.has_list:
                own = np.flatnonzero(spans.label == attribute.label)
                own = own[~values[own].astype(bool)]
                unlisted[attribute.name] = Counter(titles.quote(spans.start[own], spans.end[own]))
        return Resolved(spans.moved(spans.row, -titles.first[spans.row]), values.tolist(), columns, unlisted)

    def to_bytes(self) -> bytes:
        stored = [
            {field.name: getattr(attribute, field.name) for field in fields(attribute)}
            | {"vocabulary": attribute.vocabulary.to_json(), "counts": attribute.counts._asdict()}
            for attribute in self.attributes
        ]
        return orjson.dumps({"format": FORMAT, "attributes": stored}, option=orjson.OPT_SERIALIZE_NUMPY)

    @classmethod
    def from_bytes(cls, content: bytes) -> Customization:
        stored = orjson.loads(content)
        if stored["format"] > FORMAT:
            raise NersysError(
                f"The model has attributes format {stored['format']}; this nersys reads {FORMAT}. Upgrade it."
            )
        attributes = []
        for own in stored["attributes"]:
            names = own["vocabulary"]
            arrays = {key: np.array(names[key], np.int64) for key in ("value", "origin", "spaced")}
            counts = Counts(**{key: np.array(column, np.int64) for key, column in own["counts"].items()})
            attributes.append(Attribute(**own | {"vocabulary": Vocabulary(**names | arrays), "counts": counts}))
        return cls(attributes)
