"""What is in labelled files, and what in them would mislead training or a score."""

from __future__ import annotations

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from nersys.data.spans import Record, count_overlaps
from nersys.data.tokenizer import title_key

RARE = 10
_SHOWN, _JUDGED = 3, 1000  # how many records are shown as read, and from how many a misreading is judged
_MISREAD = {
    "a digit follows each character of the titles, which is probably its position in a word": r"(?=.*\D)(.\d){3,}",
    "a space follows each character of the titles, so they are probably tokens": r"(\S ){3,}\S ?",
    "the titles look like ids; name their column with --text-column": r"[A-Za-z_]{0,8}[\d\W_]+|[\da-fA-F-]{16,}",
}


class FileLayout(NamedTuple):
    """How a file was read."""

    format: str
    title_field: str | None = None
    label_fields: tuple[str, ...] = ()


class Contents(NamedTuple):
    records: Sequence[Record]
    notes: Mapping[str, int]  # what reading repaired or skipped
    labelled: bool = True
    layouts: Sequence[FileLayout] = ()  # a folder may have several


def too_many_empty(empty: int, titles: int) -> bool:
    """Whether so many titles lack entities that some may not have been labelled. Of shopping queries, a seventh do."""
    return empty >= 8 and empty > 0.4 * titles


def _stop_short(records: Sequence[Record]) -> bool:
    """Whether entities keep ending one character before the next, or before the end, and never reach either."""
    gaps = Counter[int]()
    for text, spans, *_ in records:
        for span, limit in zip(spans, [*(s.start for s in spans[1:]), len(text)], strict=False):
            gaps[limit - span.end] += limit == span.end or text[span.end : span.end + 1].isalnum()
    return gaps[0] == 0 and gaps[1] >= max(5, gaps.total() / 4)


def _implausible(contents: Contents) -> Iterator[str]:
    """Signs that the file was misread, or is not what the user takes it for."""
    records = [record for record in contents.records if record.text.strip()]
    if not records:
        yield "it holds no title at all"
        return
    for sign, pattern in _MISREAD.items():
        texts = [record.text[:60] for record in records[:_JUDGED]]
        if sum(bool(re.fullmatch(pattern, text)) for text in texts) >= 0.8 * len(texts):
            yield sign
    whole = [record for record in records if not record.partial]
    if not contents.labelled:
        yield "no labels were found, so it can be given to `predict` or as --unlabeled, but not as --train"
    elif not any(record.spans for record in records):
        yield "no title has an entity"
    elif all(s.end - s.start >= len(record.text.strip()) for record in records for s in record.spans):
        yield "every entity is a whole title"
    elif _stop_short(records[:_JUDGED]):
        yield "entities keep stopping one character short; if their ends are inclusive, pass --offsets inclusive"
    elif too_many_empty(empty := sum(not record.spans for record in whole), len(whole)):
        yield f"{empty:,} of {len(whole):,} titles have no entities; --empty-titles skip leaves out unlabelled ones"


def _shown(record: Record) -> dict[str, Any]:
    text = record.text
    return {"text": text, "entities": [{**s._asdict(), "text": text[s.start : s.end]} for s in record.spans]}


def _describe(name: str, contents: Contents, keys: list[str]) -> dict[str, Any]:
    records = contents.records
    types = Counter(span.label for record in records for span in record.spans)
    # Copies may differ in spacing, so their labels are compared by what they cover.
    versions: dict[str, set[tuple[tuple[str, str], ...]]] = defaultdict(set)
    copies = Counter(keys)
    for key, (text, spans, *_) in zip(keys, records, strict=True):
        if copies[key] > 1:
            versions[key].add(tuple((title_key(text[s.start : s.end]), s.label) for s in sorted(spans)))
    conflicts = {key: r.text for key, r in zip(keys, records, strict=True) if len(versions.get(key, ())) > 1}
    return {
        "file": name,
        "labelled": contents.labelled,
        "format": ", ".join(dict.fromkeys(layout.format for layout in contents.layouts)),
        "title_field": next((layout.title_field for layout in contents.layouts if layout.title_field), None),
        "label_fields": list(dict.fromkeys(name for layout in contents.layouts for name in layout.label_fields)),
        "sample": [_shown(record) for record in records[:_SHOWN]],
        "implausible": list(_implausible(contents)),
        "partial": sum(record.partial for record in records),
        "without_entities": sum(not record.spans for record in records),
        "records": len(records),
        "entities": types.total(),
        "types": dict(types.most_common()),
        "rare_types": [label for label, count in types.most_common() if count < RARE],
        "text_lengths": dict(sorted(Counter(len(record.text) for record in records).items())),
        "entity_lengths": dict(sorted(Counter(s.end - s.start for r in records for s in r.spans).items())),
        "empty": copies[""],
        "duplicates": len(keys) - len(copies),
        "conflicting_duplicates": len(conflicts),
        "conflict_examples": list(conflicts.values())[:10],
        "overlapping_entities": sum(count_overlaps(record.spans) for record in records),
        "notes": dict(contents.notes),
    }


def _warnings(files: list[dict[str, Any]], overlaps: list[dict[str, Any]]) -> list[str]:
    found = []
    for file in files:
        found += [f"{file['file']}: {sign}" for sign in file["implausible"]]
        counts = {
            **file["notes"],
            "titles are empty": file["empty"],
            "titles have copies with conflicting labels": file["conflicting_duplicates"],
            "entities overlap another; predictions never overlap, so some count as missed": file[
                "overlapping_entities"
            ],
        }
        found += [f"{file['file']}: {count:,} {what}" for what, count in counts.items() if count]
    labelled = [file for file in files if file["labelled"]]
    if labelled and (rare := labelled[0]["rare_types"]):
        found.append(f"{labelled[0]['file']}: types with fewer than {RARE} entities: {', '.join(rare)}")
    for file in labelled[1:]:
        if new := [label for label in file["types"] if label not in labelled[0]["types"]]:
            found.append(f"{file['file']}: types that {labelled[0]['file']} lacks: {', '.join(new)}")
    found += [
        f"{pair['file']}: {pair['records']:,} titles ({pair['share']:.0%}) are also in {pair['also_in']}"
        for pair in overlaps
        if pair["records"]
    ]
    return found


def check(contents: Mapping[str, Contents]) -> dict[str, Any]:
    """Counts, histograms and warnings. Each file is compared with those before it, so the training file comes first."""
    keys = {name: [title_key(record.text) for record in file.records] for name, file in contents.items()}
    files = [_describe(name, file, keys[name]) for name, file in contents.items()]
    overlaps = []
    for earlier, later in itertools.combinations(keys, 2):
        known = set(keys[earlier]) - {""}
        shared = sum(key in known for key in keys[later])
        share = shared / max(len(keys[later]), 1)
        overlaps.append({"file": later, "also_in": earlier, "records": shared, "share": share})
    totals = {name: sum(file[name] for file in files) for name in ("records", "entities")}
    return {**totals, "files": files, "overlap": overlaps, "warnings": _warnings(files, overlaps)}
