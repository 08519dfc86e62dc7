"""nersys turns product titles and some labels into one small, fast entity-extraction model."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from nersys.errors import NersysError

if TYPE_CHECKING:
    from _typeshed import StrPath

    from nersys.deploy.predictor import Predictor

__version__ = "0.1.0"
__all__ = ["NersysError", "fit", "load"]


def load(model: StrPath, device: str = "auto", threads: int | None = None) -> Predictor:
    """Open an exported model. This imports neither torch, transformers nor Ray."""
    from nersys.deploy.predictor import Predictor

    return Predictor.load(model, device, threads)


def fit(
    train: StrPath,
    out: StrPath,
    *,
    dev: StrPath | None = None,
    test: StrPath | None = None,
    unlabeled: StrPath | None = None,
    preset: str | None = None,
    config: StrPath | None = None,
    overrides: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> dict[str, Any]:
    """Do what `nersys fit` does, and give the results of each stage. `overrides` takes the keys of `--set`."""
    from nersys.pipeline.display import Display
    from nersys.pipeline.fit import execute
    from nersys.pipeline.settings import Request

    files = {"train": train, "dev": dev, "test": test, "unlabeled": unlabeled}
    changes = {**(overrides or {}), **{f"data.{name}": os.fspath(path) for name, path in files.items() if path}}
    request = Request(os.fspath(out), "export", preset, os.fspath(config) if config else None, changes)
    return execute(request.plan(), Display(quiet))
