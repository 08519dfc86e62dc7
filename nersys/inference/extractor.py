"""An exported model with all that `customize` added to it. Every command predicts through this."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, NotRequired, Self, TypedDict

import pyarrow as pa

from nersys.attributes.customization import Customization, Resolved, Value
from nersys.attributes.mentions import Batch
from nersys.data.spans import Entity, SpanTable
from nersys.data.tables import by_title
from nersys.formats.parquet import ENTITIES
from nersys.inference.bundle import read_stored
from nersys.inference.drift import Profile
from nersys.inference.predictor import Predictor, entities_of, scores
from nersys.inference.sessions import in_threads
from nersys.storage import Folder

if TYPE_CHECKING:
    from _typeshed import StrPath


class Prediction(TypedDict):
    entities: list[Entity]
    attributes: NotRequired[dict[str, Value]]  # of a customized model


class _Part(NamedTuple):
    texts: Sequence[str]
    found: SpanTable  # by the network alone
    resolved: Resolved


class Extractor(Predictor):
    """One instance can serve many threads."""

    customization: Customization | None = None

    @classmethod
    def load(cls, location: StrPath | Folder, device: str = "auto", threads: int | None = None) -> Self:
        model = super().load(folder := Folder.at(location), device, threads)
        if name := model.description.get("files", {}).get("attributes"):
            model.customization = Customization.from_bytes(read_stored(folder, name))
            model.find([""])  # builds the indexes, which threads would each build for themselves
        return model

    @property
    def attribute_names(self) -> list[str]:
        return [attribute.name for attribute in self.customization.attributes] if self.customization else []

    def arrow_types(self) -> pa.Schema:
        """The types of the fields of a `Prediction`."""
        if not self.customization:
            return pa.schema({"entities": ENTITIES})
        values = {a.name: pa.string() if a.single else pa.list_(pa.string()) for a in self.customization.attributes}
        entity = pa.struct([*ENTITIES.value_type, ("value", pa.string())])
        return pa.schema({"entities": pa.list_(entity), "attributes": pa.struct(values)})

    def find(self, texts: Sequence[str]) -> SpanTable:
        return self.resolve(texts).entities

    def resolve(self, texts: Sequence[str]) -> Resolved:
        """The entities and attributes as arrays and columns."""
        return self._resolve(texts).resolved

    def attributes(self, texts: Iterable[str]) -> list[dict[str, Value]]:
        """Each title's attributes: a value or None for a `single` one, and otherwise a list.

        A model that has not been customized gives, for each of its types, the distinct texts of its entities.
        """
        return [self.attributes_in(record) for record in self.records(texts)]

    def attributes_in(self, record: Prediction) -> dict[str, Value]:
        if "attributes" in record:
            return record["attributes"]
        by_type: dict[str, dict[str, None]] = {label: {} for label in self.labels}
        for entity in record["entities"]:
            by_type[entity["label"]][entity["text"]] = None
        return {label: list(texts) for label, texts in by_type.items()}

    def records(self, texts: Iterable[str]) -> list[Prediction]:
        """Each title's "entities" and, if the model has been customized, its "attributes"."""
        return in_threads(lambda part: self._records(self._resolve(part)), list(texts), self.threads)

    def profiled_records(self, texts: Sequence[str]) -> tuple[list[Prediction], Profile]:
        parts, profile = self._profiled(self._records, texts)
        return [record for part in parts for record in part], profile

    def columns(self, texts: Sequence[str]) -> tuple[dict[str, pa.Array], Profile]:
        """What `records` gives, as Arrow arrays, without a Python object for each entity."""
        parts, profile = self._profiled(self._arrays, texts)
        return {name: pa.concat_arrays([part[name] for part in parts]) for name in parts[0]}, profile

    def _profiled[T](self, shape: Callable[[_Part], T], texts: Sequence[str]) -> tuple[list[T], Profile]:
        def work(own: Sequence[str]) -> list[tuple[T, Profile]]:
            part = self._resolve(own)
            return [(shape(part), replace(Profile.of(self, own, part.found), unlisted=part.resolved.unlisted))]

        done = in_threads(work, texts, self.threads)
        return [shaped for shaped, _ in done], sum((profile for _, profile in done), Profile())

    def _resolve(self, texts: Sequence[str]) -> _Part:
        if not self.customization:
            return _Part(texts, found := super().find(texts), Resolved(found, [], {}, {}))
        found, candidates = self.analyse(texts)
        return _Part(texts, found, self.customization.resolve(Batch(texts, found, candidates)))

    def _entities(self, texts: Sequence[str]) -> list[list[Entity]]:
        return self._with_values(self._resolve(texts)) if self.customization else super()._entities(texts)

    def _with_values(self, part: _Part) -> list[list[Entity]]:
        spans, values, _, _ = part.resolved
        entities = entities_of(part.texts, spans, self.labels)
        if named := [i for i, value in enumerate(values) if value]:
            rows = spans.row[named]
            for i, row, first in zip(named, rows.tolist(), spans.row.searchsorted(rows).tolist(), strict=True):
                entities[row][i - first]["value"] = values[i] or ""
        return entities

    def _records(self, part: _Part) -> list[Prediction]:
        entities, columns = self._with_values(part), part.resolved.columns
        if not columns:
            return [{"entities": own} for own in entities]
        rows = zip(entities, zip(*columns.values(), strict=True), strict=True)
        return [{"entities": own, "attributes": dict(zip(columns, values, strict=True))} for own, values in rows]

    def _arrays(self, part: _Part) -> dict[str, pa.Array]:
        (spans, values, columns, _), types = part.resolved, self.arrow_types()
        fields = {
            "start": spans.start,
            "end": spans.end,
            "label": pa.array(self.labels).take(spans.label),
            "text": [part.texts[row][start:end] for row, start, end, _ in spans.entries()],
            "score": scores(spans),
            "value": values,
        }

        def struct(kind: pa.StructType, children: dict[str, object]) -> pa.Array:
            return pa.StructArray.from_arrays([pa.array(children[f.name], f.type) for f in kind], fields=list(kind))

        arrays = {"entities": by_title(struct(types.field("entities").type.value_type, fields), spans, len(part.texts))}
        return arrays | ({"attributes": struct(types.field("attributes").type, {**columns})} if columns else {})
