"""A config is the defaults, then a preset, then a file, then dotted overrides."""

from __future__ import annotations

import difflib
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from nersys.config.schema import RunConfig
from nersys.errors import NersysError, redact

PACKAGE = Path(__file__).parents[1]
PRESETS = ("quick", "cpu", "gpu")


class _Loader(yaml.SafeLoader):
    """Reads `3e-5` as a number, as YAML 1.2 does, and refuses a key given twice."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for key, _ in node.value:
            if keys.count(key.value) > 1:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), "-+0123456789")


def parse_yaml(text: str | bytes, place: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise NersysError(f"{place} is not valid UTF-8 YAML: {' '.join(str(error).split())[:200]}") from None


def read_yaml(path: str | Path) -> dict[str, Any]:
    try:
        content = parse_yaml(Path(path).expanduser().read_bytes(), str(path)) or {}
    except OSError as error:
        raise NersysError(f"{path}: {error.strerror}.") from None
    if not isinstance(content, dict):
        raise NersysError(f"{path} must hold `key: value` pairs.")
    return content


def parse_override(assignment: str) -> tuple[str, Any]:
    key, equals, value = assignment.partition("=")
    if not equals:
        raise NersysError(f"--set {assignment}: expected key=value, such as train.epochs=3.")
    return key.strip(), parse_yaml(value, f"--set {assignment}")


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def lookup(tree: Any, key: str) -> Any:
    for part in key.split("."):
        tree = tree[int(part)] if isinstance(tree, list) else tree[part]
    return tree


def _assign(tree: dict[str, Any], key: str, value: Any) -> None:
    parent, _, name = key.rpartition(".")
    node: Any = None
    try:
        if (group := parent.rpartition("."))[0].endswith("body"):  # a group of settings that a new body has yet to get
            lookup(tree, group[0]).setdefault(group[2], {})
        node = lookup(tree, parent) if parent else tree
        if key.endswith("body.type") and node[name] != value:
            node.clear()  # another kind of body has other settings
        node[int(name) if isinstance(node, list) else name] = value
    except IndexError:
        raise NersysError(f"{key} is beyond the end of {parent}, which is {node}. Set the whole list first.") from None
    except (LookupError, TypeError, ValueError):
        raise NersysError(_unknown(key, tree)) from None


def _unknown(key: str, tree: dict[str, Any]) -> str:
    known = [name for name, _ in flatten(tree) if name != key]
    close = [name for name in known if name.endswith(f".{key}")] or difflib.get_close_matches(key, known, 1)
    return f"{key} is not a setting. " + (f"Did you mean {close[0]}?" if close else "--dry-run lists them all.")


def override[C: RunConfig](config: C, changes: Mapping[str, Any]) -> C:
    """A copy with `changes`, whose keys may be nested or dotted."""
    tree = config.model_dump()
    flat = dict(flatten(changes))
    for key in sorted(flat, key=lambda key: not key.endswith(".type")):
        _assign(tree, key, flat[key])
    try:
        return type(config).model_validate(tree)
    except ValidationError as invalid:
        problems = []
        for error in invalid.errors():
            key = re.sub(r"body\.\w+\.", "body.", ".".join(map(str, error["loc"])))
            unknown = error["type"] == "extra_forbidden"
            problems.append(_unknown(key, tree) if unknown else f"{key} is {error['input']!r}. {error['msg']}.")
        raise NersysError("\n".join(problems)) from None


def preset_config[C: RunConfig](name: str, defaults: C) -> C:
    if name not in PRESETS:
        raise NersysError(f"There is no preset {name!r}. Choose from {', '.join(PRESETS)}.")
    folder = PACKAGE / "presets" / defaults.task
    preset = read_yaml(folder / f"{name}.yaml")
    # A section that names another preset is that preset's section.
    borrowed = {key: read_yaml(folder / f"{other}.yaml")[key] for key, other in preset.items() if other in PRESETS}
    return override(defaults, preset | borrowed)


def dump(config: RunConfig) -> str:
    """As YAML, without the credentials that its URIs may hold."""
    return redact(yaml.safe_dump(config.model_dump(), sort_keys=False, allow_unicode=True, width=sys.maxsize))
