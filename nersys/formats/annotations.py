"""Lists of entities and of tags, known by their shape whatever their fields are called."""

from __future__ import annotations

import ast
import json
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from nersys.data.tokenizer import SURROGATE
from nersys.errors import NersysError
from nersys.formats.tags import are_plausible, are_tags, standard
from nersys.formats.tokens import split_tags

LABEL_NAME = re.compile(r"entities|entity_list|labels?|spans|annotations|mention_data|ner", re.IGNORECASE)
_TAGS_NAME = re.compile(r"(\w+[_ -])?(tags?|labels?|ner|bio)([_ -]\w+)?|标签|标注", re.IGNORECASE)
_GRAMMAR_NAME = re.compile(r"[ux]?(pos|chunk|dep)([_ -]\w+)?", re.IGNORECASE)
_NUMPY_LIST = re.compile(r"""\[(\s*('[^'\\]*'|"[^"\\]*"|\d++))+\s*\]""")  # as pandas writes an array into a cell
_WHOLE = re.compile(r"\s*-?\d{1,18}(\.0*)?\s*")
# The names of an entity's fields, in lower case and without separators. Earlier ones win.
_OF = ("", "char", "span", "entity", "mention", "offset", "token")
_UNIT = ("", "offset", "idx", "index", "pos", "position", "char", "token")
_STARTS, _ENDS = (
    [of + word + unit for of in _OF for unit in _UNIT for word in words] + more
    for words, more in (
        (("start", "begin"), ["from", "offset", "开始", "开始位置", "起始位置"]),
        (("end", "stop"), ["to", "结束", "结束位置"]),
    )
)
_PAIRS = ["span", "offset", "offsets", "position", "pos", "range", "location", "charspan", "index", "indices"]
_LABELS = ["labels", "label", "entitytype", "labeltype", "type", "tag", "category", "class", "entitygroup"]
_LABELS += ["entitylabel", "labelname", "enttype", "slot", "kind", "类型", "类别", "标签", "entity", "name"]
_QUOTES = ["text", "mention", "entity", "word", "span", "surface", "entitytext", "entityname", "name", "value", "实体"]


# What a list holds: [start, end, label], the objects of a tool or of nersys, other objects, or tags.
type Style = Literal["triples", "doccano", "label-studio", "own", "other", "tags"]


class Stated(NamedTuple):
    """An entity as a file states it, before it is known what its offsets count."""

    start: int
    end: int
    label: str
    quote: str | None = None


class _Keys(NamedTuple):
    start: str | None
    end: str | None
    length: str | None
    pair: str | None
    label: str | None
    quote: str | None


def decoded(value: Any) -> Any:
    """The list or object that a cell holds as JSON, or as Python prints it. Anything else stays as it is."""
    if not isinstance(value, str) or not (text := value.strip()).startswith(("[", "{")) or text[-1] not in "]}":
        return value
    with suppress(ValueError, RecursionError):
        return json.loads(text, strict=False)
    if _NUMPY_LIST.fullmatch(text):
        return [
            item[1:-1] if item[0] in "'\"" else int(item[:18]) for item in re.findall(r"""'[^']*'|"[^"]*"|\d+""", text)
        ]
    with (
        suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError),
        warnings.catch_warnings(action="ignore"),
    ):
        return json.loads(json.dumps(ast.literal_eval(text)))
    return value


def _is_offset(value: Any) -> bool:
    return type(value) is int or (isinstance(value, str | float) and bool(_WHOLE.fullmatch(str(value))))


@lru_cache(maxsize=4096)
def _name(label: str | int) -> str:
    return "" if SURROGATE.search(name := str(label).strip()) else name


def _stated(start: Any, end: Any, label: Any, quote: str | None = None) -> Stated:
    if type(start) is not int or type(end) is not int:
        if not (_is_offset(start) and _is_offset(end)):
            raise ValueError
        start, end = int(float(start)), int(float(end))
    if type(label) not in (str, int) or not (name := _name(label)):
        raise NersysError(f"the entity at {start}..{end} has the label {label!r:.40}, which is not a name")
    return Stated(start, end, name, quote)


@lru_cache(maxsize=256)
def _keys(names: tuple[str, ...], kinds: tuple[type, ...]) -> _Keys:
    fields = {re.sub(r"[_ -]", "", name.lower()): (name, kind) for name, kind in zip(names, kinds, strict=True)}

    def first(choices: Sequence[str], *wanted: type, but: str | None = None) -> str | None:
        found = (fields[choice] for choice in choices if choice in fields)
        return next((name for name, kind in found if kind in wanted and name != but), None)

    start, end, length = (first(choices, int, float, str) for choices in (_STARTS, _ENDS, ["length", "len"]))
    label = None if "kbid" in fields and "mention" in fields else first(_LABELS, str, int, list)
    # Beside Rasa's "entity", "value" is a synonym.
    quote = first([name for name in _QUOTES if (label, name) != ("entity", "value")], str, but=label)
    return _Keys(start, end, length, first(_PAIRS, list), label, quote)


def _keys_of(item: Mapping[str, Any]) -> _Keys:
    return _keys(tuple(item), tuple(map(type, item.values())))


def _from_object(item: Mapping[str, Any], label: str | None) -> list[Stated]:
    if (keys := _keys_of(item)).start is None:  # the offsets may be in an object of their own
        item = {**item, **{k: v for inner in item.values() if isinstance(inner, dict) for k, v in inner.items()}}
        keys = _keys_of(item)
    quote = item[keys.quote] if keys.quote else None
    if keys.start and keys.end:
        start, end = item[keys.start], item[keys.end]
    elif keys.start:
        start = item[keys.start]
        end = float(start) + (float(item[keys.length]) if keys.length else len(quote))  # type: ignore[arg-type]
    elif keys.pair and quote is None and keys.pair.lower() in ("index", "indices"):  # every position that it covers
        start, end = item[keys.pair][0], item[keys.pair][-1] + 1
        if end - start != len(item[keys.pair]):
            raise NersysError(f"the entity at {item[keys.pair]} has a gap, and a span cannot")
    elif keys.pair:
        start, end = item[keys.pair][0], item[keys.pair][-1]
    else:
        raise ValueError
    labels = item[keys.label] if keys.label else label or ("mention" if keys.quote == "mention" else None)
    return [_stated(start, end, name, quote) for name in (labels if isinstance(labels, list) else [labels])]


def _from_list(item: Sequence[Any], label: str | None, text: str) -> Stated:
    """Two offsets side by side, a label, and perhaps the entity's text or a score, in any order."""
    at = next(i for i in range(len(item) - 1) if _is_offset(item[i]) and _is_offset(item[i + 1]))
    rest = [*item[:at], *item[at + 2 :]]
    words = [value for value in rest if isinstance(value, str)]
    quote = next((word for word in reversed(words) if word and word in text), None) if len(words) > 1 else None
    if quote is not None:
        words.remove(quote)
    return _stated(item[at], item[at + 1], [*words, *rest, label][0], quote)


def entities_in(value: Any, label: str | None, text: str) -> Iterator[Stated]:
    if isinstance(value, dict):  # by type, and in CLUENER then by text
        for name, places in value.items():
            if isinstance(places, dict):
                yield from (_stated(a, b, name, quote) for quote, pairs in places.items() for a, b in pairs)
            else:
                yield from entities_in(places, None if LABEL_NAME.fullmatch(name) else name, text)
        return
    if not isinstance(value, list):
        raise TypeError
    for item in value:
        if isinstance(item, dict):
            yield from _from_object(item, label)
        elif isinstance(item, list):
            yield _from_list(item, label, text)
        else:
            raise TypeError


def stated_entities(value: Any, text: str = "", label: str | None = None) -> list[Stated]:
    """The entities in a field's value. `label` is for those that name none."""
    try:
        with suppress(KeyError, TypeError, NersysError):  # our own shape, the commonest by far, needs no search
            if type(value) is list and all(type(e["text"]) is str and "labels" not in e for e in value):
                return [_stated(e["start"], e["end"], e["label"], e["text"]) for e in value]
        return list(entities_in(value, label, text))
    except (AttributeError, LookupError, OverflowError, RuntimeError, TypeError, ValueError):
        raise NersysError(f"cannot read {str(value)[:80]}. Each entity needs a start, an end and a label") from None


def tags_in(value: Any) -> list[Any]:
    return split_tags(value) if isinstance(value, str) else value if isinstance(value, list) else [value]


def _holds_tags(name: str, value: Any, record: Mapping[str, Any]) -> bool:
    tags, named = tags_in(value), bool(_TAGS_NAME.fullmatch(name))
    if are_tags(tags):
        return (named and isinstance(value, list)) or (len(tags) > 1 and (named or are_plausible(map(standard, tags))))
    if not named or not isinstance(value, list) or not ("O" in tags or all(type(tag) is int for tag in tags)):
        return False
    # Integers, or bare types among O, are tags where there is one for each token.
    others = (decoded(other) for key, other in record.items() if key != name)
    return any(
        len(o) == len(tags) and isinstance(o[0], str) and (isinstance(o, list) or len(o) > 3)
        for o in others
        if isinstance(o, list | str) and o
    )


def style_of(name: str, value: Any, record: Mapping[str, Any]) -> Style | None:
    """What kind of labels the field `name` of a record holds, if any."""
    if not value or not isinstance(value, str | list | dict) or _GRAMMAR_NAME.fullmatch(name):
        return None
    if not isinstance(value, dict) and _holds_tags(name, value, record):
        return "tags"
    if isinstance(value, str):
        return None
    try:
        if not (found := stated_entities(value if isinstance(value, dict) else value[:1])):
            return None
    except NersysError:
        return None
    item = None if isinstance(value, dict) else value[0]
    if not LABEL_NAME.fullmatch(name) and not isinstance(item, dict):
        # Sizes and price steps are lists of numbers too.
        words = isinstance(item, list) and any(isinstance(part, str) for part in item)
        if not (words or found[0].quote):
            return None
    if not isinstance(item, dict):
        return "other" if item is None else "triples"
    keys = _keys_of(item)
    if keys.label == "labels" or "value" in item.keys() - {keys.quote}:
        return "label-studio" if keys.label != "label" else "own"
    if keys.start == "start_offset":
        return "doccano"
    return "own" if (keys.start, keys.end, keys.label) == ("start", "end", "label") else "other"


def resembles_labels(name: str, value: Any) -> bool:
    """Whether a value that `style_of` does not know was still meant as labels."""
    first = value[0] if isinstance(value, list) and value else value
    if LABEL_NAME.fullmatch(name):
        cell = isinstance(value, str) and value.lstrip().startswith(("[[", "[{", "[(", "{"))
        return cell or (bool(value) and (isinstance(first, list | dict) or (name == "entities" and first is not value)))
    keys = _keys_of(first) if isinstance(first, dict) and first is not value and name != "tokens" else None
    return bool(keys and keys.start and keys.end and _is_offset(first[keys.start]))
