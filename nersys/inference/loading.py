"""Opening an exported model of either task."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from nersys.inference.bundle import read_description
from nersys.inference.extractor import Extractor
from nersys.storage import Folder

if TYPE_CHECKING:
    from _typeshed import StrPath


def load(
    model: StrPath,
    device: str = "auto",
    threads: int | None = None,
    *,
    kb: StrPath | Sequence[StrPath] | None = None,
    ner: StrPath | None = None,
) -> Any:
    """Open an exported model, as an `Extractor` or a `Linker`. This imports neither torch, transformers nor Ray.

    A linker can take a `kb` in place of its own, and an `ner` model that finds the mentions in plain text.
    """
    if read_description(Folder.at(model), "link" if kb or ner else None)["task"] == "ner":
        return Extractor.load(model, device, threads)
    from nersys.inference.linking.linker import Linker, open_kb

    knowledge = open_kb([kb] if isinstance(kb, str | os.PathLike) else kb, warnings.warn) if kb else None
    return Linker.load(model, device, threads, knowledge, Extractor.load(ner, device, threads) if ner else None)
