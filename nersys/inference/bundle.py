"""The exported model folder: `model.json` and the files that it names."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import orjson

from nersys.errors import NersysError
from nersys.storage import Folder

FORMAT = 3  # of extraction models. Linkers are still written as format 2, so that older releases open them.
DESCRIPTION = "model.json"
_STORED = re.compile(r"(int8|fp16|fp32|attributes|entities|history|tokenizer|vectors)-[0-9a-f]{12}\.(onnx|kb|json)")
_KINDS = {"ner": "an extraction model, for `nersys predict`", "link": "a linker, for `nersys link predict`"}


def stored_name(name: str, content: bytes) -> str:
    """Named by content, so that a new file never overwrites one that a description still points to."""
    kind, _, suffix = name.partition(".")
    return f"{kind}-{hashlib.sha256(content).hexdigest()[:12]}.{suffix}"


def _plain(stored: str) -> str:
    return re.sub(r"-[0-9a-f]+", "", stored)


def store(folder: Folder, name: str, content: bytes) -> str:
    folder.write(name := stored_name(name, content), content)
    return name


def read_description(folder: Folder, task: str | None = None) -> dict[str, Any]:
    if not folder.has(DESCRIPTION):
        hint = f"Did you mean {folder / 'model'}?" if folder.has("model") else "`nersys fit` writes one to RUN/model."
        raise NersysError(f"{folder} is not a nersys model: it has no {DESCRIPTION}. {hint}")
    try:
        description: dict[str, Any] = {"task": "ner", **folder.read_json(DESCRIPTION)}
        newer = description["format"] > FORMAT
    except (orjson.JSONDecodeError, KeyError, TypeError):
        raise NersysError(f"{folder.file(DESCRIPTION)} is damaged. Copy or export the model again.") from None
    if newer:
        raise NersysError(f"{folder} has model format {description['format']}; this nersys reads {FORMAT}. Upgrade it.")
    if task and description["task"] != task:
        raise NersysError(f"{folder} is {_KINDS[description['task']]}. What is needed here is {_KINDS[task]}.")
    return description


def model_id(description: Mapping[str, Any]) -> str:
    """It changes with any part of the model, because a description names each file by its content."""
    return hashlib.sha256(orjson.dumps(description, option=orjson.OPT_SORT_KEYS)).hexdigest()[:12]


def read_stored(folder: Folder, name: str) -> bytes:
    content = folder.read(name) if folder.has(name) else b""
    if stored_name(_plain(name), content) != name:
        raise NersysError(f"{folder.file(name)} is missing or damaged. Copy or export the model again.")
    return content


def read_graph(folder: Folder, description: Mapping[str, Any], device: str) -> bytes:
    """An extraction model's graph for that device, in the current format."""
    graph = read_stored(folder, description["graphs"][device])
    if description["format"] == 1:
        from nersys.migrations.models import upgrade_graph  # it imports `onnx`, which current models do not need

        return upgrade_graph(description, graph, device)
    return graph


def _names(tree: Any) -> Iterator[str]:
    if isinstance(tree, str):
        yield tree
    else:
        yield from (name for branch in tree.values() for name in _names(branch))


def contents(folder: Folder) -> Iterator[tuple[str, bytes]]:
    """All that a model consists of, the description last."""
    description = read_description(folder)
    for name in sorted({*_names(description["graphs"]), *_names(description.get("files", {}))}):
        yield name, read_stored(folder, name)
    yield DESCRIPTION, folder.read(DESCRIPTION)


def _replace(target: Folder, files: Iterable[tuple[str, bytes]]) -> None:
    names = set()
    for name, content in files:
        names.add(name)
        if not target.has(name) or target.read(name) != content:
            target.write(name, content)
    for name in target.names():
        if _STORED.fullmatch(name) and name not in names:
            target.delete(name)


def publish(source: Folder, target: Folder) -> None:
    """Copy a model so that `target` holds a whole one at every moment."""
    _replace(target, contents(source))


def derive(source: Folder, target: Folder, added: Mapping[str, bytes]) -> None:
    """As `publish`, for an extraction model with further files. "x.json" is listed under "files" as "x"."""
    description, files = read_description(source, "ner"), {}

    def keep(name: str, content: bytes) -> str:
        files[name := stored_name(name, content)] = content
        return name

    graphs = {on: keep(_plain(name), read_graph(source, description, on)) for on, name in description["graphs"].items()}
    others = {_plain(name): read_stored(source, name) for name in description.get("files", {}).values()}
    names = {name.partition(".")[0]: keep(name, content) for name, content in {**others, **added}.items()}
    description |= {"format": FORMAT, "graphs": graphs, "files": names}
    _replace(target, [*files.items(), (DESCRIPTION, orjson.dumps(description))])
