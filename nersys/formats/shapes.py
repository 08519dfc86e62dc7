"""JSON records in the shapes of annotation tools and data sets, brought to one: a flat object."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from nersys.errors import NersysError
from nersys.formats.annotations import stated_entities, style_of
from nersys.formats.fields import names_a_title
from nersys.formats.jsonl import as_object, json_values
from nersys.formats.labels import LABEL_STUDIO, UNANNOTATED, Item
from nersys.formats.source import Source, peek
from nersys.formats.tags import are_tags

_CONTEXT = ("left_context", "mention", "right_context")  # how English linking sets state a mention


def join_context(record: dict[str, Any]) -> dict[str, Any] | None:
    """Give a record that has a mention between its contexts a "text" in their place. Gives that mention."""
    if "text" in record or not all(isinstance(record.get(key), str) for key in _CONTEXT):
        return None
    left, mention, right = (record.pop(key) for key in _CONTEXT)
    record["text"] = left + mention + right
    return {"mention": mention, "offset": len(left)}


def _flat(value: Any, place: str) -> dict[str, Any]:
    match value:
        case str():
            return {"text": value}
        case [str() as text, dict() as fields]:  # spaCy
            return {"text": text, **fields}
        case [str() as text, list() as entities]:
            return {"text": text, "entities": entities}
        case [[str(), *_, str()], *_] if all(isinstance(pair, list) and are_tags(pair[1:][-1:]) for pair in value):
            return {"tokens": [pair[0] for pair in value], "tags": [pair[-1] for pair in value]}
    return as_object(value, place)


def _unwrapped(source: Source) -> Iterable[tuple[str, Any]]:
    """The values of a file, or the records inside its only object, as in {"data": [...]}."""
    first, values = peek(json_values(source), 2)
    if len(first) != 1 or not isinstance(whole := first[0][1], dict) or any(map(names_a_title, whole)):
        return values

    def holds_records(name: str, value: Any) -> bool:
        match value:
            case [[str(), dict()], *_]:
                return True
            case [dict() as record, *_] if name != "tokens" and not style_of(name, value, whole):
                return any(names_a_title(key) or key in ("data", "tokens", "sentence") for key in record)
        return False

    lists = [value for name, value in whole.items() if holds_records(name, value)]
    if len(lists) > 1:
        raise NersysError(f"{source.name} holds {len(lists)} lists of records. Put each in a file of its own.")
    return [(f"{source.name}, record {i}", v) for i, v in enumerate(lists[0], start=1) if v] if lists else values


def _regions(annotation: dict[str, Any], source: Source) -> list[Any]:
    """The labelled stretches of text in a Label Studio annotation, of every group unless one is asked for."""
    results = [result for result in annotation.get("result") or () if "start" in result.get("value", {})]
    if wanted := [result for result in results if result.get("from_name", "") == source.options.label_column]:
        results = wanted
    regions, labelled, bare = [], set[object](), set[object]()
    for number, result in enumerate(results):
        value = result["value"]
        labels = [name for key, names in value.items() if key.endswith("labels") for name in names]
        labels += ["/".join(path) for path in value.get("taxonomy", ())]
        (labelled if labels else bare).add(result.get("id", number))
        regions += [{key: value.get(key) for key in ("start", "end", "text")} | {"labels": labels}] if labels else []
    source.notes["regions have no label, and were left out"] += len(bare - labelled)
    return regions


def _task(place: str, task: dict[str, Any], source: Source) -> Item:
    """A Label Studio task. Its predictions are no labels."""
    fields = {**({"id": task["id"]} if "id" in task else {}), **task["data"]}
    if not source.labelled:
        return Item(place, fields)
    source.tool = LABEL_STUDIO
    annotations = task.get("annotations") or task.get("completions") or []
    try:
        done = [a for a in annotations if not (a.get("was_cancelled") or a.get("skipped"))]
        if not done:
            return Item(place, fields, undone=UNANNOTATED)
        source.notes["tasks have several annotations; the ground truth, or else the last, was read"] += len(done) > 1
        chosen = max(reversed(done), key=lambda annotation: bool(annotation.get("ground_truth")))
        return Item(place, {**fields, "annotations": _regions(chosen, source)}, labels="annotations")
    except (AttributeError, TypeError):
        raise NersysError(
            f"{place}: cannot read the annotations {str(annotations)[:80]}. Export the tasks again as JSON."
        ) from None


def _prompted(items: Iterable[Item], source: Source) -> Iterator[Item]:
    """UIE's records ask about one type each, so those of a title are joined."""
    titles: dict[str, Item] = {}
    for place, fields, *_ in items:
        text, prompt = fields.get("content"), fields.get("prompt")
        if not isinstance(text, str) or not isinstance(prompt, str):
            raise NersysError(f'{place}: expected "content", "prompt" and "result_list", as in the first record.')
        item = titles.setdefault(text, Item(place, {"text": text, "result_list": []}, labels="result_list"))
        if (subject := prompt.rpartition("的")[0]) and subject in text:
            source.notes["prompts ask for a relation, and were left out"] += 1
            continue
        try:
            found = stated_entities(fields.get("result_list"), text, prompt)
        except NersysError as error:
            raise NersysError(f"{place}: {error}.") from None
        item.fields["result_list"] += [{"start": a, "end": b, "label": label, "text": q} for a, b, label, q in found]
    source.tool = "UIE"
    yield from titles.values()


def _item(place: str, value: Any, source: Source) -> Item:
    record = _flat(value, place)
    if "text" in record:
        return Item(place, record, paired=record is not value)
    if (mention := join_context(record)) and source.labelled:
        return Item(place, {**record, "mention_data": [mention]}, labels="mention_data")
    match record:
        case {"task": {"data": dict()} as task, "result": list()}:  # one annotation, as cloud storage receives it
            return _task(place, {**task, "annotations": [record]}, source)
        case {"data": dict()}:
            return _task(place, record, source)
    return Item(place, record)


def json_items(source: Source) -> Iterator[Item]:
    first, items = peek((_item(place, value, source) for place, value in _unwrapped(source)), 1)
    return (
        _prompted(items, source) if first and {"content", "prompt", "result_list"} <= first[0].fields.keys() else items
    )
