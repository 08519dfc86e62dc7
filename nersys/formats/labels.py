"""Which fields of a record hold its labels, and whether anybody has labelled it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from nersys.errors import NersysError
from nersys.formats.annotations import LABEL_NAME, Style, decoded, resembles_labels, style_of
from nersys.formats.source import PARTIAL, NoLabels, Source

DOCCANO, LABEL_STUDIO, PRODIGY = "doccano", "Label Studio", "Prodigy"
UNANNOTATED = "tasks have no annotation, and were left out"
DOCCANO_FIELDS = ("Comments", "annotation_approver")  # which only its export has
_SAMPLE = 100
_ANSWERS = ("accept", "reject", "ignore")
_NOT_GOLD = re.compile(r"input_.*|pred(icted|ictions?|s)?(_.*)?|.*_pred(icted|ictions?|s)?", re.IGNORECASE)


class Item(NamedTuple):
    """A record on its way to becoming a row."""

    place: str
    fields: dict[str, Any]
    labels: str | None = None  # the one field that holds its labels, where its shape says so
    undone: str | None = None  # the note, where its shape says that nobody has labelled it
    paired: bool = False  # whether it was a pair of a title and its entities, as Python programs write


def _is_nested(value: Any) -> bool:
    return value[:2].lstrip().startswith(("[", "{")) if type(value) is str else isinstance(value, (list, dict))


def find_label_fields(items: Sequence[Item]) -> dict[str, Style | None]:
    """Each field that holds labels in any record. One that is always empty has no style."""
    styles: dict[str, Style | None] = {}
    other: set[str] = set()
    for number, item in enumerate(items):
        for name, raw in item.fields.items():
            # Tags in a string are in every record, so the first records show them.
            if styles.get(name) or not (_is_nested(raw) or (number < _SAMPLE and isinstance(raw, str))):
                continue
            if style := style_of(name, value := decoded(raw), item.fields):
                styles[name] = style
            elif value:
                other.add(name)
            elif name == item.labels or (value != "" and LABEL_NAME.fullmatch(name)):
                styles.setdefault(name, None)
    return {name: style for name, style in styles.items() if style or name not in other}


class LabelFields:
    """The labels of one file. Fields that hold labels and are not read are counted in its notes."""

    def __init__(self, source: Source, items: Sequence[Item]) -> None:
        self.source, self.styles = source, find_label_fields(items)
        self.names = names = dict.fromkeys(name for item in items for name in item.fields)
        self.wanted = source.options.label_column if source.options.label_column in names else None
        if self.wanted:
            self.styles.setdefault(self.wanted, None)
        elif source.options.label_column and len(self.styles) > 1 and source.tool is None:
            raise NersysError(
                f"{source.name} has no field {source.options.label_column!r}. Its labels are in "
                f"{', '.join(map(repr, self.styles))}. Check --label-column."
            )
        self.groups = [name for name, style in self.styles.items() if style == "label-studio"]
        self.exported = any(name in names for name in DOCCANO_FIELDS)
        if source.tool is None and ("annotation_id" in names or (self.groups and "annotator" in names)):
            source.tool = LABEL_STUDIO
        elif source.tool is None and any(item.fields.get("answer") in _ANSWERS for item in items):
            source.tool = PRODIGY if self.styles or "_task_hash" in names else None
        unread = self._unreadable(items)
        if not self.styles and source.tool is None:
            listed = ", ".join(repr(name[:30]) for name in list(names)[:12])
            raise NoLabels(f"{source.name}: labels are needed here, and none of its fields ({listed}) holds any.")
        for name, count in unread.items():
            source.notes[f"records have something like labels in {name!r}, which could not be read"] += count

    def _unreadable(self, items: Sequence[Item]) -> Counter[str]:
        """Fields that were meant as labels are an error where a record has no others."""
        unread = Counter[str]()
        for place, fields, labels, undone, _ in items:
            for name in () if labels or undone else fields.keys() - self.styles.keys():
                if _is_nested(fields[name]) and resembles_labels(name, decoded(fields[name])):
                    if fields.keys().isdisjoint(self.styles):
                        raise _cannot_read(place, name, fields[name])
                    unread[name] += 1
        return unread

    def _written_by_nersys(self, fields: dict[str, Any]) -> bool:
        """`predict` and `label` put their entities after whatever labels and marks their input had."""
        if "entities" not in fields or "entities" not in self.styles:
            return False
        marks = ("annotation_id", "answer", *DOCCANO_FIELDS)
        if next(name for name in reversed(fields) if name in self.styles or name in marks) != "entities":
            return False
        first = entities[0] if isinstance(entities := decoded(fields["entities"]), list) and entities else None
        return PARTIAL in fields or entities == [] or (isinstance(first, dict) and "score" in first)

    def _undone(self, fields: dict[str, Any], present: list[str]) -> str | None:
        if self.source.tool == PRODIGY:
            return None if fields.get("answer") == "accept" else "tasks were not accepted, and were left out"
        if self.source.tool == LABEL_STUDIO:
            annotated = fields.get("annotation_id") not in (None, "") or any(fields.get(name) for name in self.groups)
            return None if annotated and str(fields.get("was_cancelled")).lower() != "true" else UNANNOTATED
        if present and all(fields[name] in (None, "") for name in present):
            return "titles have a blank in place of their labels, and were left out"
        return None

    def _preferred(self, present: list[str]) -> list[str]:
        """What a tool has exported takes the place of what went into it."""
        if self.groups and (self.source.tool == LABEL_STUDIO or "entities" not in self.groups):
            groups = [name for name in present if name in self.groups]
            if groups or self.source.tool == LABEL_STUDIO:
                return groups
        gold = [name for name in present if not _NOT_GOLD.fullmatch(name)] or present
        if corrected := [name for name in gold if self.is_doccano(name)]:
            return corrected[-1:] if self.exported else [n for n in gold if n != "entities" or n == corrected[-1]]
        return gold

    def is_doccano(self, name: str) -> bool:
        style = self.styles[name]
        named = name in ("label", "labels")
        return style == "doccano" or (named and style in ("triples", None)) or (style is None and self.exported)

    def of(self, item: Item) -> list[str] | None:
        """The fields to read, or None if nobody has labelled the record."""
        place, fields, labels, undone, _ = item
        present = [name for name in fields if name in self.styles]
        if len(present) == 1 and fields[present[0]] and not (self.source.tool or self.wanted):
            return present
        if labels:
            chosen = [labels]
        elif not undone and not self.wanted and self._written_by_nersys(fields):
            chosen = ["entities"]
        elif undone := undone or self._undone(fields, present):
            self.source.notes[undone] += 1
            return None
        elif self.wanted in fields:
            return [self.wanted]
        elif present or self.source.tool:  # tools leave out an empty list
            chosen = [] if self.wanted else self._preferred(present)
        else:
            if name := next((name for name in fields if LABEL_NAME.fullmatch(name) and fields[name]), None):
                raise _cannot_read(place, name, fields[name])
            expected = " or ".join(map(repr, self.styles))
            raise NersysError(f"{place}: the record has no labels. Others have {expected}; an empty list means none.")
        for name in present if not self.wanted else ():
            if name not in chosen and decoded(fields[name]):
                self.source.notes[
                    f"records also have labels in {name!r}, which were not read (see --label-column)"
                ] += 1
        return chosen


def _cannot_read(place: str, name: str, value: Any) -> NersysError:
    return NersysError(
        f'{place}: cannot read "{name}": {str(value)[:80]}. Each entity needs a start, an end and a label.'
    )
