"""`fit --from`: what a new run inherits from an earlier one, and how their models compare."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from nersys.config.loading import override, parse_yaml
from nersys.data.scoring import SpanLists, bootstrap, title_counts
from nersys.data.spans import Record
from nersys.data.splits import keys_of
from nersys.data.tokenizer import title_key
from nersys.errors import NersysError
from nersys.ner.config import Config
from nersys.results import Compared
from nersys.runs import CONFIG, MANIFEST, MODEL, Run
from nersys.storage import Folder, inside

if TYPE_CHECKING:
    from nersys.inference.predictor import Predictor


def inherit(location: str, new_files: bool) -> Config:
    """Its settings with the search's winner and its adapted encoder, so that neither is worked out again."""
    run = Run.open(Folder.at(location))
    if run.task != "ner" or not run.finished("export"):
        raise NersysError(f"--from needs a finished run of `nersys fit`, which {run.folder} is not.")
    config, search = override(Config(), parse_yaml(run.config() or b"", run.folder.file(CONFIG))), run.finished("tune")
    last = next(name for name in ("pretrain/tapt", "pretrain/dapt", "pretrain/base") if run.finished(name))
    changes = {
        **(search.read_json(MANIFEST)["result"]["params"] if search else {}),
        **{"previous": inside(location, ""), "encoder.name": inside(location, f"{last}/encoder")},
        **dict.fromkeys(("tune.trials", "pretrain.dapt.epochs", "pretrain.tapt.epochs"), 0),
    }
    # The old dev and test files would count entities of new types as errors.
    return override(
        config, changes | ({"data.additions": [], "data.dev": None, "data.test": None} if new_files else {})
    )


def compare(location: str, new: Predictor, held_out: Mapping[str, Sequence[Record]]) -> list[Compared]:
    """Both models on the held-out titles that the old one was not trained on: all types, then the old one's types."""
    from nersys.inference.predictor import Predictor

    run = Run.open(Folder.at(location))
    old, seen = Predictor.load(run.folder / MODEL, "cpu"), keys_of(run.titles("train"))
    rows: list[Compared] = []
    for split, records in held_out.items():
        fresh = [record for record in records if title_key(record.text) not in seen and not record.partial]
        texts = [record.text for record in fresh]
        found: list[SpanLists] = [[record.spans for record in fresh], old.spans(texts), new.spans(texts)]
        for only in ([None, old.labels] if set(new.labels) - set(old.labels) else [None]) if fresh else []:
            truth, *sides = ([[s for s in t if not only or s.label in only] for t in side] for side in found)
            before, after = (title_counts(truth, side) for side in sides)
            rows.append(
                Compared(
                    split=split,
                    titles=len(fresh),
                    types="the old ones" if only else "all",
                    old=bootstrap(before).value,
                    new=bootstrap(after).value,
                    interval=list(bootstrap(after, before)[1:]),
                )
            )
    return rows
