"""Filling a table's columns. A cell that holds something is never changed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa

from nersys.attributes.customization import Customization, Value
from nersys.attributes.titles import name_key
from nersys.attributes.vocabulary import Vocabulary, VocabularyBuilder
from nersys.data.tokenizer import title_key

CONFLICT = "{}_conflict"  # the column that holds what the title says instead
_SEPARATOR = "; "


def cell_text(cell: object) -> str:
    if isinstance(cell, list):
        return _SEPARATOR.join(map(str, cell))
    return "" if cell is None or cell != cell else str(cell).strip()  # NaN is an empty cell too


def column_for(name: str, columns: Sequence[str]) -> int | None:
    """The column with this name or, failing that, with the name in another case or width."""
    if name in columns:
        return columns.index(name)
    return next((i for i, own in enumerate(columns) if title_key(own) == title_key(name)), None)


def vocabulary_of(name: str, customization: Customization | None) -> tuple[Vocabulary, bool]:
    """An attribute's vocabulary, and whether it is `single`. The types of a plain model have no list."""
    for attribute in customization.attributes if customization else ():
        if attribute.name == name:
            return attribute.vocabulary, attribute.single
    return VocabularyBuilder().build(), False


class Filler:
    """Its columns are the user's, then the attributes that had none, then a flag for each attribute that had one."""

    def __init__(self, columns: Sequence[str], attributes: Sequence[str], customization: Customization | None) -> None:
        self.names, self._given = list(columns), len(columns)
        exact = set(attributes) & set(columns)
        self._places = {name: self._place(name, exact) for name in attributes}
        filled = {name: columns[i].strip() for name, i in self._places.items() if i < self._given}
        self._flags = {name: self._place(CONFLICT.format(column), exact) for name, column in filled.items()}
        self._vocabularies = {name: vocabulary_of(name, customization) for name in filled}
        self._conflicts = Counter[str]()

    def _place(self, name: str, taken: set[str]) -> int:
        place = column_for(name, self.names[: self._given])
        if place is None or (self.names[place] != name and self.names[place] in taken):
            self.names.append(name)
            return len(self.names) - 1
        return place

    def types(self, stated: Mapping[str, pa.DataType]) -> dict[str, pa.DataType]:
        """Filled columns are text, whatever type the input gave them."""
        return {**stated, **{self.names[i]: pa.string() for i in (*self._places.values(), *self._flags.values())}}

    def _contradicts(self, name: str, title: str, cell: str, found: Value) -> bool:
        """Whether the title gives another value, and does not name the cell's own at all."""
        vocabulary, single = self._vocabularies[name]
        own, text = vocabulary.split_cells([cell], single), name_key(title)
        keys = {name_key(value) for value in ([found] if isinstance(found, str) else found or ())}
        if any(keys & vocabulary.meanings(item) for item in own):
            return False
        return not any(key in text for item in own for key in vocabulary.names_of(item))

    def fill(self, title: str, cells: Sequence[object], attributes: Mapping[str, Value]) -> list[object]:
        filled = [*cells, *[None] * (len(self.names) - self._given)]
        for name, value in attributes.items():
            place, found = self._places[name], cell_text(value) if value else None
            if name not in self._flags:
                filled[place] = found
                continue
            cell = cell_text(filled[place])
            if not isinstance(filled[place], str) or (found and not cell):
                filled[place] = cell or found
            conflict = bool(cell and found and cell != found and self._contradicts(name, title, cell, value))
            filled[self._flags[name]] = found if conflict else None
            self._conflicts[name] += conflict
        return filled

    def notes(self) -> Iterator[str]:
        for name, count in (+self._conflicts).items():
            flag = self.names[self._flags[name]]
            yield f"{name}: {count:,} titles contradict their cell, which was kept; the column {flag} has their value"
