"""The names of integer tags, as Hugging Face's data sets have them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from nersys.errors import NersysError
from nersys.formats.annotations import decoded
from nersys.formats.source import Source
from nersys.formats.tags import are_tags, standard

_DESCRIPTIONS = ("dataset_info.json", "dataset_infos.json", "label.json", "labels.json", "label2id.json")
_LISTS = ("labels.txt", "tags.txt", "label.txt", "label_list.txt")


def _names_in(description: Any, field: str, inside: bool = False) -> Iterator[list[str]]:
    """The lists of names under `field`, at any depth."""
    if isinstance(description, dict) and inside and isinstance(names := description.get("names"), list):
        yield list(map(str, names))
    elif isinstance(description, dict | list):
        for key, value in description.items() if isinstance(description, dict) else enumerate(description):
            yield from _names_in(value, field, inside or key == field)


def is_tag_list(source: Source) -> bool:
    return source.path.rpartition("/")[2] in _DESCRIPTIONS + _LISTS and bool(_listed(source))


def _listed(source: Source) -> list[str]:
    """The tags of a file that has nothing else: one a line, a JSON list, or a JSON object of their numbers."""
    value = decoded(source.head)
    if isinstance(value, dict) and list(value.values()) == list(range(len(value))):
        value = list(value)
    names = [line.strip() for line in source.sample if line.strip()] if isinstance(value, str) else value
    return names if isinstance(names, list) and are_tags(names) and len(set(names)) == len(names) else []


class TagNames:
    def __init__(self, source: Source, features: Any) -> None:
        self.source, self.features = source, features
        self._names: dict[str, list[str]] = {}

    def _find(self, field: str) -> Iterator[list[str]]:
        yield from _names_in(self.features, field)
        if given := self.source.options.tag_names:
            yield [name.strip() for name in given.split(",")]
        for file in filter(None, map(self.source.beside, _DESCRIPTIONS + _LISTS)):
            yield from _names_in(decoded(file.head), field)
            yield _listed(file)

    def named(self, field: str, tags: Sequence[Any], place: str) -> list[str]:
        """Integers get their names. Bare types, as Few-NERD has, become tags that begin wherever the type changes."""
        if any(type(tag) is int for tag in tags):
            if not (names := self._names.get(field) or next(filter(None, self._find(field)), None)):
                raise NersysError(
                    f"{place}: the tags in {field!r} are integers, and the file does not name them. "
                    "Give their names in order, as in --tag-names O,B-brand,I-brand."
                )
            self._names[field] = names
            if wrong := [tag for tag in tags if type(tag) is not int or not 0 <= tag < len(names)]:
                raise NersysError(f"{place}: the tag {wrong[0]!r:.40} has no name; there are {len(names)}, from 0.")
            tags = [names[tag] for tag in tags]
        tags = list(map(str, tags))
        if any(standard(tag) not in (None, "O") for tag in tags):
            return tags
        return [
            t if standard(t) else f"{'I' if t == before else 'B'}-{t}"
            for before, t in zip(["", *tags], tags, strict=False)
        ]
