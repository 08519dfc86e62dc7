"""Rows from records with named fields, whether JSON, a table or Parquet held them."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from nersys.data.spans import Span, overlap
from nersys.errors import NersysError
from nersys.formats import offsets
from nersys.formats.annotations import Style, decoded, stated_entities, tags_in
from nersys.formats.fields import header_of, text_in, title_field, tokens_field, tokens_in
from nersys.formats.labels import DOCCANO, PRODIGY, Item, LabelFields, find_label_fields
from nersys.formats.offsets import CODE_POINTS, OFFSET_UNIT, UTF16, Annotated, Convention
from nersys.formats.source import PARTIAL, WHOLE_FOR, Row, Source, check_title, peek
from nersys.formats.tag_names import TagNames
from nersys.formats.tokens import SEPARATOR, Title, tagged_row

_SAMPLE = 100


class _Titles:
    """Where the records of a file have their titles: as text, as tokens, or as both."""

    def __init__(
        self, source: Source, sample: Sequence[Item], styles: dict[str, Style | None], title: str | None, place: str
    ):
        records = [item.fields for item in sample[:_SAMPLE]]
        names = [name for name in records[0] if name not in styles]
        if (
            title is None
            and "text" in names
            and source.options.text_column is None
            and (not place or "entities" in styles)
        ):
            title = "text"
        self.source, self.field = source, title or title_field(source, names, records, place or sample[0].place)
        self.tokens = tokens_field(names, records)
        self.tags = next((name for name, style in styles.items() if style == "tags"), None)
        if not styles and self.tokens != self.field:
            self.tokens = None
        self.separated = self.field == "text_a"
        source.title_field = self.field

    def of(self, place: str, fields: dict[str, Any]) -> Title:
        tokens = tokens_in(fields.get(self.tokens)) if self.tokens else None
        if tokens is None or self.tokens != self.field:
            text = text_in(fields, self.field, place)
            if tokens is not None and (aligned := Title.aligned(text, tokens)):
                return aligned
            if tokens is None or not self.tags:
                if self.tags and (tags := decoded(fields.get(self.tags))):
                    return Title.for_tags(text, len(tags_in(tags)), place)
                return Title(text.replace(SEPARATOR, "") if self.separated else text)
            self.source.notes[f"titles were joined from {self.tokens!r}, since {self.field!r} differs from it"] += 1
        title = Title.of(tokens, place)
        check_title(title.text, place)
        return title

    def row(self, place: str, fields: dict[str, Any], text: str, spans: tuple[Span, ...] = ()) -> Row:
        header = header_of(tuple(fields), self.field, self.source.labelled)
        columns = dict(zip(header.keys, fields.values(), strict=True))
        columns.pop(None, None)
        return Row(text, spans, columns, None, header, place)  # type: ignore[arg-type]


def _conventions(
    source: Source, labels: LabelFields, titles: _Titles, name: str, records: Sequence[Annotated], paired: bool
) -> tuple[list[Convention], bool]:
    """What the offsets in a field are likely to count, and whether to ask where the first two both fit."""
    style, given = labels.styles.get(name), source.options.offsets
    gliner = style == "triples" and (name == "ner" or titles.tokens == "tokenized_text")
    by_tokens = [offsets.INCLUSIVE_TOKENS, offsets.TOKENS][:: 1 if gliner else -1]
    if titles.tokens == titles.field:
        return by_tokens if given is None else [Convention("tokens", given == "inclusive")], False
    if given:
        return [offsets.NAMED[given]], False
    if titles.tokens and not all(map(_on_token_edges, records)):
        return [*by_tokens, CODE_POINTS], False
    if style in ("triples", "doccano") and not paired and source.tool in (None, DOCCANO):
        shown = labels.exported or OFFSET_UNIT in labels.names or (style == "doccano" and "relations" in labels.names)
        return ([UTF16, CODE_POINTS], False) if shown else ([CODE_POINTS, UTF16], True)
    return [CODE_POINTS, UTF16, *([offsets.INCLUSIVE] if style == "other" else [])], False


def _on_token_edges(record: Annotated) -> bool:
    edges = {edge for token in record.title.tokens or () for edge in token}
    return not edges or all(entity.start in edges and entity.end in edges for entity in record.entities)


def _merged(source: Source, place: str, groups: dict[str, Sequence[Span]], may_overlap: bool) -> tuple[Span, ...]:
    for (name, spans), (other, others) in (
        () if may_overlap or len(groups) < 2 else itertools.combinations(groups.items(), 2)
    ):
        if any(overlap(a, b) for a in set(spans) - set(others) for b in set(others) - set(spans)):
            raise NersysError(
                f"{place}: the labels in {name!r} and in {other!r} disagree. Name the right ones with --label-column."
            )
    distinct = set[Span]().union(*groups.values())
    if len(distinct) < sum(map(len, groups.values())):
        source.notes["entities are listed twice, and were read once"] += sum(
            len(g) - len(set(g)) for g in groups.values()
        )
    return tuple(sorted(distinct))


def _marks(source: Source, place: str, fields: dict[str, Any]) -> dict[str, Any]:
    # Prodigy's yes-or-no view asks about one entity, and says nothing of the rest.
    marks: dict[str, Any] = {PARTIAL: True} if source.tool == PRODIGY and fields.get("_view_id") == "ner" else {}
    if WHOLE_FOR in fields:
        if (types := tokens_in(fields[WHOLE_FOR] or [])) is None:
            raise NersysError(f'{place}: "{WHOLE_FOR}" must be a list of types, found {str(fields[WHOLE_FOR])[:40]}.')
        marks[WHOLE_FOR] = types
    return marks


def _labelled_rows(
    source: Source, items: list[Item], title: str | None, place: str, tag_names: TagNames
) -> Iterator[Row]:
    labels = LabelFields(source, items)
    titles = _Titles(source, items, labels.styles, title, place)
    done = [(item, names) for item in items if (names := labels.of(item)) is not None]
    texts, marks = [], [_marks(source, item.place, item.fields) for item, _ in done]
    found: list[dict[str, Sequence[Span]]] = [{} for _ in done]
    stated: dict[str, dict[int, Annotated]] = defaultdict(dict)
    for i, ((place, fields, *_), names) in enumerate(done):
        texts.append((read := titles.of(place, fields)).text)
        for name in names:
            value = decoded(fields[name]) or []
            if labels.styles.get(name) == "tags":
                row = tagged_row(source, place, read, tag_names.named(name, tags_in(value), place))
                found[i][name] = row.spans
                marks[i] |= row.columns
                continue
            try:
                stated[name][i] = Annotated(place, read, stated_entities(value, read.text))
            except NersysError as error:
                raise NersysError(f"{place}: {error}.") from None
    for name, by_row in stated.items():
        records = list(by_row.values())
        likely, ask = _conventions(source, labels, titles, name, records, items[0].paired)
        for i, spans in zip(by_row, offsets.settle(records, likely, ask), strict=True):
            found[i][name] = spans

    source.label_fields = tuple(dict.fromkeys(name for _, names in done for name in names))
    if source.tool is None:
        source.tool = DOCCANO if any(map(labels.is_doccano, stated.keys() & labels.styles.keys())) else None
        source.vouches_for_empty = (
            all(
                name == "entities" and labels.styles[name] in ("own", None)
                for name in stated.keys() & labels.styles.keys()
            )
            and not source.tool
        )
    dropped = {*labels.styles, *source.label_fields, OFFSET_UNIT, titles.tokens} - {titles.field}
    for ((place, fields, *_), _), text, groups, own in zip(done, texts, found, marks, strict=True):
        rest = {name: value for name, value in fields.items() if name not in dropped} | own
        yield titles.row(place, rest, text, _merged(source, place, groups, bool(labels.groups)))


def read_items(
    source: Source, items: Iterable[Item], title: str | None = None, place: str = "", features: Any = None
) -> Iterator[Row]:
    """A table gives the `place` of its header, and perhaps its `title` column. Hugging Face gives `features`."""
    sample, items = peek(list(items) if source.labelled else items, _SAMPLE)
    if not sample:
        return
    if source.labelled:
        yield from _labelled_rows(source, sample, title, place, TagNames(source, features))
        return
    titles = _Titles(source, sample, find_label_fields(sample), title, place)
    for place, fields, *_ in items:
        yield titles.row(place, fields, titles.of(place, fields).text)
