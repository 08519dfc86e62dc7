"""Tables with one token and its tag a row."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from nersys.formats.source import Row, Source
from nersys.formats.tags import are_plausible, standard
from nersys.formats.tokens import Title, tagged_row

_TOKEN_NAME = re.compile(r"(word|token|char|character|text)s?|字符?|词", re.IGNORECASE)
_TITLE_ID_NAME = re.compile(r"(sent|doc|title|text|句).*|id|编号", re.IGNORECASE)
_LONGEST_USUAL_TOKEN = 8


class TokenTable(NamedTuple):
    top: int  # the first row with a token
    token: int
    tag: int
    title_id: int | None  # a column whose value changes where a title begins


def _cell(cells: Sequence[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def find_token_table(rows: Sequence[Sequence[str]]) -> TokenTable | None:
    """Where the first rows have their tokens and tags, if they do."""
    for tag in range(max(map(len, rows), default=0) - 1, -1, -1):
        top = next((i for i, cells in enumerate(rows[:20]) if standard(_cell(cells, tag).strip())), len(rows))
        body = [cells for cells in rows[top:] if "".join(cells).strip()]
        tags = [standard(_cell(cells, tag).strip()) for cells in body]
        if len(body) > 1 and sum(map(bool, tags)) >= 0.9 * len(tags) and are_plausible(tags):
            break
    else:
        return None
    named = [i for i, cells in enumerate(rows[:top]) if any(_TOKEN_NAME.fullmatch(cell.strip()) for cell in cells)]
    top = named[-1] + 1 if named else top  # a first token whose tag is mistyped is no header
    names = [name.strip() for name in next((cells for cells in rows[:top][::-1] if any(cells)), [])]
    columns = {i: [_cell(cells, i) for cells in body] for i in range(max(map(len, body))) if i != tag}

    def is_title_id(i: int) -> bool:
        steady = sum(a == b or not b for a, b in itertools.pairwise(columns[i])) >= (len(body) - 1) / 2
        named = _TITLE_ID_NAME.fullmatch(_cell(names, i)) or "".join(columns[i]).isdecimal()
        return bool(steady and named)

    title_id = next(filter(is_title_id, columns), None)
    words = [i for i, cells in columns.items() if i != title_id and (text := "".join(cells)) and not text.isdecimal()]
    token = next((i for i in words if _TOKEN_NAME.fullmatch(_cell(names, i))), words[0] if words else None)
    if token is None or len("".join(columns[token])) > _LONGEST_USUAL_TOKEN * len(body):
        return None
    while top and not named and len(_cell(rows[top - 1], token)) == 1 and _cell(rows[top - 1], tag):
        top -= 1
    # A catalogue may have a column that is all O, but then its other cells are not single characters.
    real = any(tag and "-" in tag for tag in tags) or all(len(cell) <= 1 for cell in columns[token])
    return TokenTable(top, token, tag, title_id) if real else None


def read_token_table(source: Source, table: TokenTable, rows: Iterable[tuple[str, list[str]]]) -> Iterator[Row]:
    tokens: list[str] = []
    tags: list[str] = []
    first = current = ""
    for place, cells in itertools.chain(itertools.islice(rows, table.top, None), [("", [])]):
        blank = not "".join(cells).strip()
        if table.tag == 1 and len(cells) == 3 and cells[:2] == ["", ""] and not blank:  # a comma that was not quoted
            cells = [",", cells[2]]
        title_id = (_cell(cells, table.title_id) if table.title_id is not None else "") or current
        if tokens and (blank or title_id != current):
            yield tagged_row(source, first, Title.of(tokens, first), tags)
            tokens, tags = [], []
        if not blank:
            first, current = first if tokens else place, title_id
            tokens.append(_cell(cells, table.token).strip(" "))
            tags.append(_cell(cells, table.tag).strip())
