"""Titles whose attributes are known: a table with filled columns, or labelled spans."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from typing import NamedTuple

from nersys.attributes.sheets import cell_text, column_for
from nersys.data.spans import Record
from nersys.errors import NersysError
from nersys.formats.reading import noting, read_any
from nersys.formats.source import ReadOptions, Row


class Known(NamedTuple):
    text: str
    names: Mapping[str, list[str]]  # cells or spans, of only the attributes that are known for this title


@lru_cache(maxsize=64)
def _keys_for(attributes: tuple[str, ...], columns: tuple[str, ...]) -> dict[str, str]:
    return {name: columns[i] for name in attributes if (i := column_for(name, columns)) is not None}


def cells_of(row: Row, attributes: Collection[str]) -> dict[str, str]:
    """The row's cell for each of the attributes that has a column, or an entry in the row's "attributes"."""
    nested = row.columns.get("attributes")
    fields = {**row.columns, **nested} if isinstance(nested, dict) else row.columns
    return {name: cell_text(fields[key]) for name, key in _keys_for(tuple(attributes), tuple(fields)).items()}


def known_from_cells(row: Row, attributes: Collection[str]) -> Known:
    """An empty cell has not been filled yet."""
    return Known(row.text, {name: [cell] for name, cell in cells_of(row, attributes).items() if cell})


def known_from_spans(record: Record, types: Mapping[str, str]) -> Known:
    """A title that is whole for a type, and has no such span, is known to have no value."""
    text, spans, partial, whole_for = record
    whole = {name: label for name, label in types.items() if not partial or label in whole_for}
    return Known(text, {name: [text[a:b] for a, b, own in spans if own == label] for name, label in whole.items()})


def read_known(
    location: str, options: ReadOptions, types: Mapping[str, str], say: Callable[[str], None]
) -> list[Known]:
    """`types` gives each attribute's type."""
    with noting(location, say) as notes:
        rows, labelled = read_any(location, options, notes, [])
        titles = (known_from_spans(row.record(), types) if labelled else known_from_cells(row, types) for row in rows)
        known = [title for title in titles if title.text.strip() and title.names]
    if not known:
        raise NersysError(
            f"{location} has no labelled spans, and no filled column named {' or '.join(types)}. "
            "A column must have the name of its attribute."
        )
    if missing := [name for name in types if not any(name in title.names for title in known)]:
        say(f"{location} has no values of {', '.join(missing)}")
    return known
