"""nersys turns product titles and some labels into one small, fast entity-extraction model."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from nersys.errors import NersysError

if TYPE_CHECKING:
    from _typeshed import StrPath

__version__ = "0.1.0"
__all__ = ["NersysError", "fit", "load"]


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
    from nersys.deploy.bundle import read_description
    from nersys.deploy.predictor import Predictor
    from nersys.storage import Folder

    if read_description(Folder.at(model), "link" if kb or ner else None)["task"] == "ner":
        return Predictor.load(model, device, threads)
    from nersys.deploy.linker import Linker, open_kb

    knowledge, notes = open_kb(_paths(kb)) if kb else (None, [])
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return Linker.load(model, device, threads, knowledge, Predictor.load(ner, device, threads) if ner else None)


def _paths(files: StrPath | Sequence[StrPath]) -> list[str]:
    return [os.fspath(file) for file in ([files] if isinstance(files, str | os.PathLike) else files)]


def fit(
    train: StrPath,
    out: StrPath,
    *,
    dev: StrPath | None = None,
    test: StrPath | None = None,
    unlabeled: StrPath | None = None,
    kb: StrPath | Sequence[StrPath] | None = None,
    preset: str | None = None,
    config: StrPath | None = None,
    overrides: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> dict[str, Any]:
    """Do what `nersys fit` does or, given a `kb`, `nersys link fit`. Gives the results of each stage.

    `overrides` takes the keys of `--set`.
    """
    from nersys.pipeline.display import Display
    from nersys.pipeline.fit import execute
    from nersys.pipeline.settings import Request

    files = {"train": train, "dev": dev, "test": test, "unlabeled": unlabeled}
    changes = {**(overrides or {}), **{f"data.{name}": os.fspath(path) for name, path in files.items() if path}}
    changes |= {"kb.files": _paths(kb)} if kb else {}
    settings = os.fspath(config) if config else None
    request = Request(os.fspath(out), "export", preset, settings, changes, "link" if kb else "ner")
    return execute(request.plan(), Display(quiet))
