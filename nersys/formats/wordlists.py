"""Word lists: one entry a line."""

from __future__ import annotations

import csv
import re

from nersys.data.lexicon import split_entry
from nersys.errors import NersysError
from nersys.formats.source import ReadOptions, Source, find_sources

_HEADER = re.compile(
    r"(品牌|品类|类目|商品|产品|物品|属性|关键)?(名称?|词条?)?"
    r"|((brand|goods|product|category|attribute|keyword|word|term|entry)s?)?[ _]?(names?)?",
    re.IGNORECASE,
)


def _entries(source: Source) -> list[str]:
    if source.suffix not in (".csv", ".tsv"):
        return [line.partition("\t")[0] for _, line in source.lines()]
    rows = csv.reader((line for _, line in source.lines()), delimiter="," if source.suffix == ".csv" else "\t")
    cells = [row[0] for row in rows if row]
    return cells[1:] if cells and _HEADER.fullmatch(cells[0].strip()) else cells


def read_words(location: str, encoding: str = "utf-8") -> list[str]:
    """The distinct folded words. Only what comes before a tab counts or, in a table, the first column."""
    entries = (entry for source in find_sources(location, ReadOptions(encoding), False) for entry in _entries(source))
    if not (words := list(dict.fromkeys(word for entry in entries for word in split_entry(entry)))):
        raise NersysError(f"{location} holds no words.")
    return words
