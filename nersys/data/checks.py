"""What is in labelled files, and what in them would mislead training or a score."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from nersys.data.spans import Record, count_overlaps
from nersys.data.tokenizer import title_key

RARE = 10


class Contents(NamedTuple):
    records: Sequence[Record]
    notes: Mapping[str, int]  # what reading repaired or skipped
    labelled: bool = True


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
