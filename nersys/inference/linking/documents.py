"""Texts with mentions. A mention is a span whose label is its answer: an entity's id, `NIL` or `NIL_<Type>`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from nersys.data.spans import Span

NIL = "NIL"
Belief = Mapping[str, float]  # the chance of each answer for one mention
_MENTION = pa.struct({"start": pa.int32(), "end": pa.int32(), "label": pa.string(), "given": pa.list_(pa.string())})
_BELIEFS = pa.list_(pa.map_(pa.string(), pa.float32()))


class Document(NamedTuple):
    text: str
    spans: tuple[Span, ...]  # the label is empty where the answer is not known
    given: tuple[tuple[str, ...] | None, ...]  # for each span, the candidates that came with it

    def only(self, kept: Sequence[bool]) -> Document:
        rows = [i for i, keep in enumerate(kept) if keep]
        return Document(self.text, tuple(self.spans[i] for i in rows), tuple(self.given[i] for i in rows))


def is_nil(answer: str) -> bool:
    return answer == NIL or answer.startswith("NIL_")


def right_answers(label: str) -> list[str]:
    """A NIL may list several types, each of which is right. An id is taken whole, even if it holds a bar."""
    if not is_nil(label):
        return [label]
    return [part if is_nil(part) else f"NIL_{part}" for part in label.split("|")]


def certain(label: str) -> Belief:
    answers = set(right_answers(label))
    return dict.fromkeys(sorted(answers), 1 / len(answers))


def mixed(beliefs: Sequence[Belief], weights: Sequence[float]) -> Belief:
    total: dict[str, float] = {}
    for belief, weight in zip(beliefs, weights, strict=True):
        for answer, chance in belief.items():
            total[answer] = total.get(answer, 0) + chance * weight / sum(weights)
    return total


def documents_table(documents: Sequence[Document], beliefs: Sequence[Sequence[Belief]] | None = None) -> pa.Table:
    """One row a text: `text`, `mentions`, and a map from answers to chances for each of them as `beliefs`."""
    mentions = [[(*span, given) for span, given in zip(d.spans, d.given, strict=True)] for d in documents]
    texts = pa.array([document.text for document in documents], pa.string())
    table = pa.table({"text": texts, "mentions": pa.array(mentions, pa.list_(_MENTION))})
    return table if beliefs is None else table.append_column("beliefs", pa.array(beliefs, _BELIEFS))


def documents_in(table: pa.Table) -> list[Document]:
    return [
        Document(
            text,
            tuple(Span(m["start"], m["end"], m["label"]) for m in mentions),
            tuple(None if m["given"] is None else tuple(m["given"]) for m in mentions),
        )
        for text, mentions in zip(table["text"].to_pylist(), table["mentions"].to_pylist(), strict=True)
    ]


def beliefs_in(table: pa.Table) -> list[list[Belief]]:
    rows: list[list[Any]] = table["beliefs"].to_pylist()
    return [[dict(pairs) for pairs in row] for row in rows]
