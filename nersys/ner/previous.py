"""`fit --from`: what a new run inherits from an earlier one, and how their models compare."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from nersys.config.loading import override, parse_yaml
from nersys.data.scoring import SpanLists, bootstrap, title_counts
from nersys.data.spans import Record
from nersys.data.splits import keys_of
from nersys.data.tokenizer import title_key
from nersys.errors import NersysError
from nersys.inference.predictor import Predictor
from nersys.ner.config import Config
from nersys.runs import CONFIG, SUMMARY, task_of, titles_of
from nersys.storage import Folder, inside


def inherit(location: str, new_files: bool) -> Config:
    """Its settings with the search's winner and its adapted encoder, so that neither is worked out again."""
    run = Folder.at(location)
    if task_of(run) != "ner" or not run.has(SUMMARY):
        raise NersysError(f"--from needs a finished run of `nersys fit`, which {run} is not.")
    results, config = run.read_json(SUMMARY), override(Config(), parse_yaml(run.read(CONFIG), run.file(CONFIG)))
    last = next(name for name in ("pretrain/tapt", "pretrain/dapt", "pretrain/base") if name in results)
    changes = {
        **results.get("tune", {}).get("params", {}),
        **{"previous": inside(location, ""), "encoder.name": inside(location, f"{last}/encoder")},
        **dict.fromkeys(("tune.trials", "pretrain.dapt.epochs", "pretrain.tapt.epochs"), 0),
    }
    # The old dev and test files would count entities of new types as errors.
    return override(
        config, changes | ({"data.additions": [], "data.dev": None, "data.test": None} if new_files else {})
    )


def compare(location: str, new: Predictor, held_out: Mapping[str, Sequence[Record]]) -> list[dict[str, Any]]:
    """Both models on the held-out titles that the old one was not trained on: all types, then the old one's types."""
    run = Folder.at(location)
    old, seen = Predictor.load(run / "model", "cpu"), keys_of(titles_of(run, "train"))
    rows = []
    for split, records in held_out.items():
        fresh = [record for record in records if title_key(record.text) not in seen and not record.partial]
        texts = [record.text for record in fresh]
        found: list[SpanLists] = [[record.spans for record in fresh], old.spans(texts), new.spans(texts)]
        for only in ([None, old.labels] if set(new.labels) - set(old.labels) else [None]) if fresh else []:
            truth, *sides = ([[s for s in t if not only or s.label in only] for t in side] for side in found)
            before, after = (title_counts(truth, side) for side in sides)
            scores = {"old": bootstrap(before).value, "new": bootstrap(after).value}
            scope = {"split": split, "titles": len(fresh), "types": "the old ones" if only else "all"}
            rows.append({**scope, **scores, "interval": list(bootstrap(after, before)[1:])})
    return rows
