"""`nersys link predict`, `link evaluate` and `link kb`."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Unpack

from cyclopts import Parameter

from nersys.commands.declaring import StrPath, Writes, command, each_path
from nersys.commands.evaluate import System, is_model
from nersys.commands.options import (
    Device,
    Encoding,
    Hypernyms,
    Input,
    Inputs,
    Model,
    Ner,
    OptionalTitles,
    OtherKb,
    Output,
    Paths,
    Synonyms,
    Threads,
    optional_path,
)
from nersys.commands.reading import TitleOptions, noted_rows, read_options
from nersys.errors import NersysError
from nersys.terminal import note, say, show_table

if TYPE_CHECKING:
    from nersys.formats.source import ReadOptions
    from nersys.inference.linking.kb import KnowledgeBase
    from nersys.inference.linking.linker import Linker

_CHUNK_TEXTS = 4096


def _open(kb: Paths, synonyms: Paths, hypernyms: Paths, encoding: str) -> KnowledgeBase:
    from nersys.inference.linking.linker import open_kb

    return open_kb(list(each_path(kb)), note, list(each_path(synonyms)), list(each_path(hypernyms)), encoding)


def other_kb(model: StrPath, kb: Paths, synonyms: Paths, hypernyms: Paths, encoding: str) -> KnowledgeBase | None:
    """The KB that the arguments name, with tables alone extending the model's own."""
    return _open(kb or model, synonyms, hypernyms, encoding) if kb or synonyms or hypernyms else None


def _linked(linker: Linker, location: str, options: ReadOptions) -> Iterator[dict[str, Any]]:
    from nersys.inference.linking.mentions import read_documents

    if linker.ner:
        for rows in itertools.batched(noted_rows(location, options), _CHUNK_TEXTS, strict=False):
            yield from linker.predict({"text": row.text, **row.columns} for row in rows)
    else:
        for parsed in itertools.batched(read_documents(location, options.encoding), _CHUNK_TEXTS, strict=False):
            yield from linker.link(parsed)


@command("model", "texts")
def predict_links(
    model: Model,
    texts: OptionalTitles = None,
    out: Output = None,
    *,
    text: str | Sequence[str] = (),
    ner: Ner = None,
    kb: OtherKb = (),
    synonyms: Synonyms = (),
    hypernyms: Hypernyms = (),
    device: Device = "auto",
    threads: Threads = None,
    **reading: Unpack[TitleOptions],
) -> None:
    """Link mentions to the knowledge base, and write JSON lines.

    Args:
        text: A title, in place of TEXTS. It needs --ner. Repeatable.
    """
    from nersys.formats.jsonl import write_records
    from nersys.formats.source import check_title
    from nersys.formats.writing import TABLES, format_for, open_output
    from nersys.inference.extractor import Extractor
    from nersys.inference.linking.linker import Linker

    titles = [check_title(title, "--text") for title in ([text] if isinstance(text, str) else text)]
    if titles and (texts or not ner):
        raise NersysError("--text takes the place of TEXTS, and needs --ner to find its mentions.")
    if not titles and not texts and sys.stdin.isatty():
        raise NersysError('Give a file of texts with mentions, or --ner MODEL --text "...".')
    if format_for(optional_path(out)) in TABLES:
        raise NersysError(f"{out}: links are written as JSON lines. Name a .jsonl file.")
    options = read_options(reading)
    finder = Extractor.load(ner, device, threads) if ner else None
    linker = Linker.load(model, device, threads, other_kb(model, kb, synonyms, hypernyms, options.encoding), finder)
    with open_output(optional_path(out)) as file:
        write_records(linker.predict(titles) if titles else _linked(linker, os.fspath(texts or "-"), options), file)


def _show(scores: dict[str, Any]) -> None:
    from nersys.report.summary import link_rows

    show_table(link_rows(scores))


@command("gold", show=_show)
def evaluate_links(
    gold: Input, system: Annotated[System, Parameter(allow_repeating=False)], *, encoding: Encoding = "utf-8"
) -> dict[str, Any]:
    """Score predicted links, or a linker.

    Args:
        gold: Mentions with their answers.
        system: An exported linker, or a file of predictions for GOLD.
    """
    from nersys.inference.evaluation import score_linker

    [location] = each_path(system)
    return score_linker(os.fspath(gold), location, is_model(location), encoding)


@command("kb")
def build_kb(
    kb: Inputs,
    out: Annotated[StrPath, Writes(), Parameter(metavar="F.kb")],
    *,
    synonyms: Synonyms = (),
    hypernyms: Hypernyms = (),
    encoding: Encoding = "utf-8",
) -> int:
    """Index a knowledge base once, so that it opens at once.

    Args:
        kb: JSON lines, CSV, a built .kb or a linker's folder. Several are joined.
        out: The file to write.

    Returns:
        The number of entities.
    """
    from nersys.inference.linking.linker import write_kb

    def build() -> KnowledgeBase:
        knowledge = _open(kb, synonyms, hypernyms, encoding)
        return knowledge.reindexed() if knowledge.stored else knowledge

    entities = write_kb(os.fspath(out), build)
    say(f"{entities:,} entities in {out}")
    return entities
