"""Lists of words, and of values with their aliases: one entry a line, or a table."""

from __future__ import annotations

import re
from collections.abc import Iterator

from nersys.data.lexicon import Listed, split_entry
from nersys.errors import NersysError
from nersys.formats.delimited import open_table
from nersys.formats.source import ReadOptions, Source, find_sources
from nersys.formats.xlsx import is_workbook

_NAME_HEADER = re.compile(
    r"(品牌|品类|类目|商品|产品|物品|属性|关键|标准|规范|中文|颜色)?(名称?|词条?|值)?"
    r"|((brand|goods|product|category|attribute|keyword|word|term|entry|value|canonical|colou?r)s?)?[ _]?(names?)?",
    re.IGNORECASE,
)
_ALIAS_HEADER = re.compile(
    r"(alias(es)?|synonyms?|english([ _]?name)?|别名|别称|同义词|英文名?称?)[ _]?\d*", re.IGNORECASE
)
_ID_HEADER = re.compile(r"(\w+[ _])?id|编号|序号", re.IGNORECASE)
_SEVERAL = re.compile("[|;；、,，]")
_COUNT = re.compile(r"[\d.]*")


def _aliases(cells: list[str]) -> tuple[str, ...]:
    return tuple(alias.strip() for cell in cells for alias in _SEVERAL.split(cell) if alias.strip())


def _entries(source: Source, heading: str) -> Iterator[Listed]:
    """Under a header, aliases are in the columns that say so. Without one, in any later cell that is not a number."""
    is_table = source.suffix in (".csv", ".tsv") or is_workbook(source)
    lines = (cells for _, cells in open_table(source).rows) if is_table else (x.split("\t") for _, x in source.lines())
    rows = [cells for line in lines if any(cells := [cell.strip() for cell in line])]
    header = rows[0] if is_table and rows else [""]
    names = [i for i, cell in enumerate(header) if cell and (cell == heading or _NAME_HEADER.fullmatch(cell))]
    aliases = [i for i, cell in enumerate(header) if _ALIAS_HEADER.fullmatch(cell)]
    if aliases or names[:1] == [0] or (names and (not header[0] or _ID_HEADER.fullmatch(header[0]))):
        name = names[0] if names else int(0 in aliases)
        for cells in rows[1:]:
            cells += [""] * (len(header) + 1 - len(cells))
            yield Listed(cells[name], _aliases([cells[i] for i in aliases]))
    else:
        yield from (Listed(name, _aliases([c for c in rest if not _COUNT.fullmatch(c)])) for name, *rest in rows)


def read_listed(location: str, encoding: str = "utf-8", heading: str = "") -> list[Listed]:
    """`heading` is one more word that a header may have above the names."""
    sources = find_sources(location, ReadOptions(encoding), False)
    entries = [listed for source in sources for listed in _entries(source, heading) if listed.name]
    if not any(split_entry(listed.name) for listed in entries):
        raise NersysError(f"{location} holds no words.")
    return entries


def read_words(location: str, encoding: str = "utf-8") -> list[str]:
    """The distinct folded words of the names, without their aliases."""
    return list(dict.fromkeys(word for name, _ in read_listed(location, encoding) for word in split_entry(name)))
