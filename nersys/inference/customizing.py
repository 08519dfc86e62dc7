"""Writing a customized model."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from nersys.attributes.building import Report, build
from nersys.attributes.customization import FILE
from nersys.attributes.known import Known, read_known
from nersys.attributes.spec import read_specs
from nersys.data.spans import SpanTable
from nersys.data.splits import key_hash, keys_of
from nersys.data.tokenizer import title_key
from nersys.errors import NersysError
from nersys.formats.source import ReadOptions
from nersys.inference.bundle import DESCRIPTION, derive, read_description
from nersys.inference.predictor import Predictor
from nersys.inference.sessions import in_threads
from nersys.storage import Folder

_MOST_TITLES = 200_000  # of examples or dev, which are all held in memory


def _analyse(predictor: Predictor, texts: Sequence[str]) -> tuple[SpanTable, SpanTable]:
    parts = in_threads(lambda own: [(len(own), predictor.analyse(own))], texts, predictor.threads)
    firsts = np.cumsum([0, *(size for size, _ in parts)]).tolist()
    entities, candidates = (
        SpanTable.concat([own[i].moved(own[i].row + first) for first, (_, own) in zip(firsts, parts, strict=False)])
        for i in range(2)
    )
    return entities, candidates


def _check_target(out: Folder) -> None:
    if out.has(DESCRIPTION):
        if FILE.partition(".")[0] not in read_description(out).get("files", {}):
            raise NersysError(f"{out} holds a model that has not been customized. Choose another --out.")
    elif out.fs.get_file_info(out.path).is_file or out.names():
        raise NersysError(f"{out} already holds other files. Choose a new or empty --out.")


def customize(
    model: Folder,
    attributes: str,
    out: Folder,
    examples: str | None,
    dev: str | None,
    options: ReadOptions,
    say: Callable[[str], None],
) -> dict[str, Report]:
    """What an earlier `customize` added to `model` is replaced."""
    predictor = Predictor.load(model)
    specs = read_specs(attributes, predictor.labels)
    _check_target(out)

    def read(location: str | None) -> list[Known]:
        types = {name: spec.type for name, spec in specs.items()}
        known = read_known(location, options, types, say) if location else []
        if len(known) > _MOST_TITLES:
            say(f"{location}: a sample of {_MOST_TITLES:,} of its {len(known):,} titles is used")
            return sorted(known, key=lambda title: key_hash(title.text))[:_MOST_TITLES]
        return known

    taught, held_out = read(examples), read(dev)
    forbidden = keys_of(held_out)
    kept = [title for title in taught if title_key(title.text) not in forbidden] if forbidden else taught
    if len(kept) < len(taught):
        say(f"{examples}: {len(taught) - len(kept):,} titles are also in {dev}, and count only there")
    customization, reports = build(
        specs, predictor.labels, lambda texts: _analyse(predictor, texts), kept, held_out, options.encoding
    )
    derive(model, out, {FILE: customization.to_bytes()})
    return reports
