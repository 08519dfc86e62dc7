"""The exported model folder: `model.json` and the ONNX graphs that it names."""

from __future__ import annotations

import hashlib
from typing import Any

import orjson

from nersys.errors import NersysError
from nersys.storage import Folder

FORMAT = 1
DESCRIPTION = "model.json"


def graph_name(precision: str, graph: bytes) -> str:
    """Named by content, so that a new graph never overwrites one that a description still points to."""
    return f"{precision}-{hashlib.sha256(graph).hexdigest()[:12]}.onnx"


def read_description(folder: Folder) -> dict[str, Any]:
    if not folder.has(DESCRIPTION):
        hint = f"Did you mean {folder / 'model'}?" if folder.has("model") else "`nersys fit` writes one to RUN/model."
        raise NersysError(f"{folder} is not a nersys model: it has no {DESCRIPTION}. {hint}")
    try:
        description: dict[str, Any] = folder.read_json(DESCRIPTION)
        newer = description["format"] > FORMAT
    except (orjson.JSONDecodeError, KeyError, TypeError):
        raise NersysError(f"{folder.file(DESCRIPTION)} is damaged. Copy or export the model again.") from None
    if newer:
        raise NersysError(f"{folder} has model format {description['format']}; this nersys reads {FORMAT}. Upgrade it.")
    return description


def read_graph(folder: Folder, name: str) -> bytes:
    graph = folder.read(name) if folder.has(name) else b""
    if graph_name(name.partition("-")[0], graph) != name:
        raise NersysError(f"{folder.file(name)} is missing or damaged. Copy or export the model again.")
    return graph


def publish(source: Folder, target: Folder) -> None:
    """Copy a model so that `target` holds a whole one at every moment: graphs first, and the description last."""
    graphs = set(read_description(source)["graphs"].values())
    for name in [*graphs, DESCRIPTION]:
        content = source.read(name)
        if not target.has(name) or target.read(name) != content:
            target.write(name, content)
    for name in target.names():
        if name.endswith(".onnx") and name.startswith(("int8-", "fp16-", "fp32-")) and name not in graphs:
            target.delete(name)
