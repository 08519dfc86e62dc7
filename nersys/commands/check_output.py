"""What `nersys check` prints."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from nersys.terminal import say, show_table

_WIDTH = 160


def _as_read(file: dict[str, Any]) -> Iterator[str]:
    facts = [f"read as {file['format'] or 'nothing'}"]
    facts += [f"titles from {file['title_field']!r}"] if file["title_field"] else []
    if file["labelled"]:
        fields = " and ".join(map(repr, file["label_fields"]))
        facts += [f"labels from {fields}" if fields else "with labels"]
        facts += [f"{file['without_entities']:,} titles without entities"] if file["without_entities"] else []
        facts += [f"{file['partial']:,} titles partly labelled"] if file["partial"] else []
    else:
        facts += ["without labels"]
    yield f"{file['file']}: {'; '.join(facts)}"
    for record in file["sample"]:
        yield f"  {record['text'][:_WIDTH]}"
        if entities := record["entities"]:
            yield "    " + " ".join(f"[{entity['text']} {entity['label']}]" for entity in entities)[:_WIDTH]


def show_check(found: dict[str, Any]) -> None:
    from nersys.report.summary import check_rows

    for file in found["files"]:
        say(*_as_read(file))
    show_table(check_rows(found))
    say(*found["warnings"] or ["No problems found."])
