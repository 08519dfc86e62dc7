"""The Python API. Each function imports what it needs when it is called, so that `import nersys` is instant."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from _typeshed import StrPath

    from nersys.formats.source import Row


def load(
    model: StrPath,
    device: str = "auto",
    threads: int | None = None,
    *,
    kb: StrPath | Sequence[StrPath] | None = None,
    ner: StrPath | None = None,
) -> Any:
    """Open an exported model, as a `Predictor` or a `Linker`. This imports neither torch, transformers nor Ray.

    A linker can take a `kb` in place of its own, and an `ner` model that finds the mentions in plain text.
    """
    from nersys.inference.bundle import read_description
    from nersys.inference.predictor import Predictor
    from nersys.storage import Folder

    if read_description(Folder.at(model), "link" if kb or ner else None)["task"] == "ner":
        return Predictor.load(model, device, threads)
    from nersys.inference.linking.linker import Linker, open_kb

    knowledge = open_kb(_paths(kb), warnings.warn) if kb else None
    return Linker.load(model, device, threads, knowledge, Predictor.load(ner, device, threads) if ner else None)


def _paths(files: StrPath | Sequence[StrPath]) -> list[str]:
    return [os.fspath(file) for file in ([files] if isinstance(files, str | os.PathLike) else files)]


def fit(
    train: StrPath | None,
    out: StrPath,
    *,
    dev: StrPath | None = None,
    test: StrPath | None = None,
    unlabeled: StrPath | None = None,
    add: StrPath | Sequence[StrPath] = (),
    previous: StrPath | None = None,
    kb: StrPath | Sequence[StrPath] | None = None,
    preset: str | None = None,
    config: StrPath | None = None,
    overrides: Mapping[str, Any] | None = None,
    until: str = "export",
    quiet: bool = False,
) -> dict[str, Any]:
    """Do what `nersys fit` does or, given a `kb`, `nersys link fit`. Gives the results of each stage.

    `previous` is `--from`, `overrides` takes the keys of `--set`, and `until` names the last stage to run.
    """
    from nersys.pipeline.display import Display
    from nersys.pipeline.fit import execute
    from nersys.pipeline.settings import Request

    files = {"train": train, "dev": dev, "test": test, "unlabeled": unlabeled}
    changes = {**(overrides or {}), **{f"data.{name}": os.fspath(path) for name, path in files.items() if path}}
    changes |= {"kb.files": _paths(kb)} if kb else {}
    settings, earlier = (os.fspath(path) if path else None for path in (config, previous))
    request = Request(os.fspath(out), until, preset, settings, changes, "link" if kb else "ner", earlier, _paths(add))
    return execute(request.plan(), Display(quiet))


def _rows(titles: StrPath, encoding: str, text_column: str | None, labelled: bool = False) -> Iterator[Row]:
    from nersys.formats.reading import noting, read_rows
    from nersys.formats.source import ReadOptions

    with noting(location := os.fspath(titles), warnings.warn) as notes:
        yield from read_rows(location, ReadOptions(encoding, text_column), labelled, notes)


def label(
    titles: StrPath,
    out: StrPath,
    *,
    lists: Mapping[str, StrPath | Sequence[StrPath]] | None = None,
    patterns: Mapping[str, str] | None = None,
    to: str | None = None,
    encoding: str = "utf-8",
    text_column: str | None = None,
) -> dict[str, Any]:
    """Do what `nersys label` does. Gives the "matches" of each type, and how many words are "ambiguous"."""
    from nersys.labels import commands

    pairs = [(name, file) for name, files in (lists or {}).items() for file in _paths(files)]
    rows = _rows(titles, encoding, text_column)
    return commands.label(rows, pairs, [*(patterns or {}).items()], os.fspath(out), to, encoding)


def clean(run: StrPath, out: StrPath, *, to: str = "doccano", top: int | None = None) -> list[Mapping[str, Any]]:
    """Do what `nersys clean` does. Gives each doubt's "text", "given" and "suggested" span, and "score"."""
    from nersys.labels import commands
    from nersys.storage import Folder

    return commands.clean(Folder.at(run), os.fspath(out), to, top)


def suggest(
    model: StrPath,
    titles: StrPath,
    out: StrPath,
    *,
    count: int = 200,
    exclude: StrPath | Sequence[StrPath] = (),
    to: str = "doccano",
    encoding: str = "utf-8",
    text_column: str | None = None,
) -> list[str]:
    """Do what `nersys suggest` does. Gives the chosen titles."""
    from nersys.labels import commands

    rows = _rows(titles, encoding, text_column)
    return commands.suggest(os.fspath(model), rows, count, _paths(exclude), os.fspath(out), to)


def predict(
    model: StrPath,
    titles: StrPath,
    out: StrPath,
    *,
    to: str | None = None,
    encoding: str = "utf-8",
    text_column: str | None = None,
) -> None:
    """Do what `nersys predict` does, from file to file."""
    from nersys.inference.predictor import Predictor
    from nersys.inference.streaming import write_tagged

    write_tagged(Predictor.load(model), _rows(titles, encoding, text_column), os.fspath(out), to)


def tag(
    model: StrPath,
    titles: StrPath,
    out: StrPath,
    *,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    accelerator: str | None = None,
    encoding: str = "utf-8",
    text_column: str | None = None,
) -> int:
    """Do what `nersys tag` does. Gives the number of titles."""
    from nersys.cluster.tagging import tag_catalogue
    from nersys.config.resources import ResourceConfig
    from nersys.storage import Folder

    rows, config = _rows(titles, encoding, text_column), ResourceConfig(device=device, accelerator=accelerator)
    return tag_catalogue(Folder.at(model), rows, Folder.at(out), config, progress=bool)


def build_kb(
    kb: StrPath | Sequence[StrPath],
    out: StrPath,
    *,
    synonyms: StrPath | Sequence[StrPath] = (),
    hypernyms: StrPath | Sequence[StrPath] = (),
    encoding: str = "utf-8",
) -> int:
    """Do what `nersys link kb` does. Gives the number of entities."""
    from nersys.inference.linking.linker import open_kb, write_kb

    return write_kb(
        os.fspath(out), partial(open_kb, _paths(kb), warnings.warn, _paths(synonyms), _paths(hypernyms), encoding)
    )


def convert(labelled: StrPath, out: StrPath, *, to: str | None = None, encoding: str = "utf-8") -> None:
    """Do what `nersys convert` does."""
    from nersys.formats.writing import write_rows

    write_rows(_rows(labelled, encoding, None, labelled=True), os.fspath(out), to)


def check(*files: StrPath, encoding: str = "utf-8", text_column: str | None = None) -> dict[str, Any]:
    """Give what `nersys check --json` prints."""
    from nersys.formats.reading import check_files
    from nersys.formats.source import ReadOptions

    return check_files(_paths(files), ReadOptions(encoding, text_column))


def evaluate(gold: StrPath, *systems: StrPath, encoding: str = "utf-8") -> dict[str, Any]:
    """Give what `nersys evaluate --json` prints, for one or two models' folders or files of predictions."""
    from nersys.formats.source import ReadOptions
    from nersys.inference.evaluation import score_systems
    from nersys.storage import Folder

    kinds = [("model" if Folder.at(system).has("model.json") else "pred", system) for system in _paths(systems)]
    return score_systems(os.fspath(gold), kinds, ReadOptions(encoding), warnings.warn)


def evaluate_links(gold: StrPath, system: StrPath, *, encoding: str = "utf-8") -> dict[str, Any]:
    """Give what `nersys link evaluate --json` prints, for a linker's folder or a file of predictions."""
    from nersys.inference.evaluation import score_linker
    from nersys.storage import Folder

    return score_linker(os.fspath(gold), os.fspath(system), Folder.at(system).has("model.json"), encoding)


def explain(run: StrPath, text: str, mentions: Sequence[str] = ()) -> str:
    """Give the page that `nersys explain` writes."""
    from nersys.commands import explain
    from nersys.report.pages import explanation_page

    return explanation_page(explain.explain(os.fspath(run), text, mentions))
