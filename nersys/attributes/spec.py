"""`attributes.yaml`, and the lists that it names."""

from __future__ import annotations

import difflib
import posixpath
from collections.abc import Sequence
from typing import Literal

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from nersys.config.loading import parse_yaml
from nersys.data.lexicon import Listed
from nersys.errors import NersysError
from nersys.formats.wordlists import read_listed
from nersys.storage import Folder, resolve

_LIST_SUFFIXES = (".txt", ".csv", ".tsv", ".xlsx", ".gz")
_EXAMPLE = "brand: {type: brand, values: brands.csv, single: true}"


class Spec(BaseModel):
    """One attribute. In its lists, an item is a name, or a file of them."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    type: str
    values: list[str] = []
    single: bool = False
    unlisted: Literal["keep", "drop"] | None = None  # by default, dropped if there are `values`
    always: list[str] = []
    never: list[str] = []
    precision: float | None = Field(None, gt=0, lt=1)
    threshold: float | None = Field(None, ge=0, le=1)

    @property
    def keeps_unlisted(self) -> bool:
        return self.unlisted == "keep" if self.unlisted else not self.values

    @property
    def files(self) -> list[str]:
        return [item for item in (*self.values, *self.always, *self.never) if _is_file(item)]


def _is_file(item: str) -> bool:
    return item.lower().endswith(_LIST_SUFFIXES)


def _beside(location: str, item: str) -> str:
    absolute = "://" in item or item.startswith(("/", "~"))
    return posixpath.join(posixpath.dirname(location), item) if _is_file(item) and not absolute else item


def _parse(settings: object, location: str, labels: Sequence[str]) -> Spec:
    if not isinstance(settings, dict):
        raise NersysError(f"expected its settings, such as `{_EXAMPLE}`")
    for key in settings.keys() & {"values", "always", "never"}:
        if isinstance(settings[key], str):
            if key == "values" and settings[key] and not _is_file(settings[key]):
                raise NersysError(
                    f"values is {settings[key]!r}. Name a file ({', '.join(_LIST_SUFFIXES)}) or give a list"
                )
            settings[key] = [settings[key]] if settings[key] else []
    try:
        spec = Spec.model_validate(settings)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        key = str(error["loc"][0])
        if error["type"] == "extra_forbidden":
            close = difflib.get_close_matches(key, Spec.model_fields, 1)
            raise NersysError(f"{key} is not a setting. Use {' or '.join(close or Spec.model_fields)}") from None
        found = "missing" if error["type"] == "missing" else repr(error["input"])
        raise NersysError(f"{key} is {found}. {error['msg']}") from None
    if spec.type not in labels:
        raise NersysError(f"the model has no type {spec.type!r}, only {', '.join(labels)}")
    if spec.precision is not None and spec.threshold is not None:
        raise NersysError("give either precision or threshold, not both")
    lists = {key: [_beside(location, item) for item in getattr(spec, key)] for key in ("values", "always", "never")}
    return spec.model_copy(update=lists)


def read_specs(location: str, labels: Sequence[str]) -> dict[str, Spec]:
    fs, path = resolve(location)
    folder, name = Folder(fs, posixpath.dirname(path)), posixpath.basename(path)
    if not fs.get_file_info(path).is_file:
        raise NersysError(f"{location}: no such file.")
    if not isinstance(parse_yaml(content := folder.read(name), location), dict):
        raise NersysError(f"{location} must hold a line for each attribute, such as `{_EXAMPLE}`.")
    specs = {}
    # This loader keeps every scalar as text, so the brands 007 and NO stay as they are written.
    for attribute, settings in yaml.load(content, yaml.BaseLoader).items():
        try:
            specs[attribute] = _parse(settings, location, labels)
        except NersysError as error:
            raise NersysError(f"{location}, attribute {attribute}: {error}.") from None
    if not specs:
        raise NersysError(f"{location} names no attribute.")
    return specs


def read_items(items: Sequence[str], attribute: str, encoding: str) -> list[Listed]:
    return [
        listed
        for item in items
        for listed in (read_listed(item, encoding, attribute) if _is_file(item) else [Listed(item.strip())])
    ]
