"""Which words a run's student relies on, for an entity that it finds or for a link."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from nersys.data.decoding import Decoder
from nersys.data.spans import Span
from nersys.errors import NersysError
from nersys.inference.linking.documents import Document
from nersys.inference.linking.kb import KnowledgeBase
from nersys.inference.linking.layout import Passage
from nersys.inference.linking.verdicts import Verdict
from nersys.linking.model import LinkModel
from nersys.linking.task import KB_FILE
from nersys.ner.model import SpanModel
from nersys.nn.heads import band_mask
from nersys.nn.importance import tolerated_noise
from nersys.nn.losses import Targets
from nersys.runs import MANIFEST, run_at, task_of
from nersys.storage import Folder

_NOISE = 10  # the most noise, in standard deviations of the embeddings


class Explanation(NamedTuple):
    mention: str
    answer: str
    words: list[tuple[str, float]]  # each with the share of the most noise that it can take


def _noisy(module: nn.Module, noise: Tensor) -> torch.utils.hooks.RemovableHandle:
    return module.register_forward_hook(lambda _, __, embeddings: embeddings + noise)


def _network(run: Folder) -> Folder:
    if not run.has(f"student/{MANIFEST}"):
        raise NersysError(f"{run} has no finished student, whose weights an explanation needs.")
    return run / "student/network"


def _explain_span(model: SpanModel, text: str, span: Span) -> Explanation:
    offset = max(0, min((span.start + span.end - model.schema.window) // 2, len(text) - model.schema.window))
    text, start, width = text[offset : offset + model.schema.window], span.start - offset, span.end - span.start - 1
    tokens, (inputs, framed) = model.tokenizer.encode([text]), model.body.inputs
    label = model.schema.labels.index(span.label)

    def phi(noise: Tensor) -> Tensor:
        """The log-probability of this span with this label."""
        ids, lengths = (torch.from_numpy(array).repeat(len(noise), 1) for array in (tokens.ids, tokens.lengths))
        places = (torch.full((len(noise),), value) for value in (start, width, label, 1))
        with _noisy(inputs, nn.functional.pad(noise, (0, 0, framed, framed))):
            hidden = model.body(ids, lengths[:, 0])
        valid = band_mask(len(text), lengths[:, 0], model.schema.max_width)
        chosen: Tensor = model.head(hidden, valid, Targets(torch.arange(len(noise)), *places)).target
        return chosen

    table = model.embedding.weight
    shares = tolerated_noise(phi, len(text), table.shape[1], _NOISE * table.std().item())
    return Explanation(text[start : start + width + 1], span.label, list(zip(text, shares.tolist(), strict=True)))


def _explain_link(model: LinkModel, verdict: Verdict) -> Explanation:
    """The noise goes on the text and on the winning entity, if there is one."""
    question, linked = verdict.question, verdict.margin() <= 0
    layout = model.featurizer([question])
    option = 1 + int(np.argmax(verdict.logits)) if linked else 0
    row, *ends = layout.texts.views[layout.text_view[option]]
    passages = [list(layout.texts.rows)[row], *([layout.entities[option]] if layout.entities and linked else [])]
    with torch.no_grad():
        inputs = model.head_inputs(layout)

    def read(passage: Passage, noise: Tensor, entity: bool) -> Tensor:
        draws = len(noise)
        views = torch.tensor([[i, *ends] for i in range(draws)])
        sizes = (torch.full((draws,), size) for size in (len(passage.ids), passage.second))
        reader = model.entity_reader if entity and model.entity_reader else model.body
        with _noisy(reader.encoder.get_input_embeddings(), noise):
            vectors: Tensor = reader(torch.tensor([passage.ids] * draws), *sizes, views)
        return vectors

    def phi(noise: Tensor) -> Tensor:
        """The link's logit or, for a NIL, its logit and those of the types."""
        parts = noise.split([len(passage.ids) for passage in passages], dim=1)
        vectors = [read(passage, part, bool(i)) for i, (passage, part) in enumerate(zip(passages, parts, strict=True))]
        states = []
        for draw in range(len(noise)):
            changed = {
                name: inputs[name].index_copy(0, torch.tensor([option]), found[draw : draw + 1])
                for name, found in zip(("texts", "entities"), vectors, strict=False)
            }
            logits, _, types = model.heads(**inputs | changed)
            states.append(logits[option : option + 1] if linked else torch.cat([logits[:1], types[0]]))
        return torch.stack(states)

    ids, table = [i for passage in passages for i in passage.ids], model.embedding.weight
    shares = tolerated_noise(phi, len(ids), table.shape[1], _NOISE * table.std().item())
    name = f" ({question.candidates[option - 1].entry.name})" if linked else ""
    words = list(zip(model.featurizer.words(ids), shares.tolist(), strict=True))
    return Explanation(question.mention, verdict.answer + name, words)


def _places(text: str, mention: str) -> Iterator[int]:
    return (start for start in range(len(text)) if mention and text.startswith(mention, start))


def explain(location: str, text: str, mentions: Sequence[str] = ()) -> list[Explanation]:
    """For an extraction run, each entity in `text` or those among `mentions`; for a linking run, each of `mentions`."""
    run = run_at(location)
    for mention in mentions:
        if next(_places(text, mention), None) is None:
            raise NersysError(f"The mention {mention!r} is not in the text.")
    if task_of(run) == "link":
        if not mentions:
            raise NersysError("Name the mention to link with --mention.")
        linker = LinkModel.load(_network(run), KnowledgeBase.open(run / "data", KB_FILE)).requires_grad_(False)
        spans = tuple(Span(start, start + len(m), "") for m in mentions for start in _places(text, m))
        [verdicts] = linker.decide([Document(text, spans, (None,) * len(spans))])
        return [_explain_link(linker, verdict) for verdict in verdicts]
    model = SpanModel.load(_network(run)).requires_grad_(False)
    decoder = Decoder(**(run / "folds").read_json(MANIFEST)["result"]["decoder"])
    [found] = decoder(model.find([text], decoder.threshold)).to_spans(1, model.schema.labels)
    if not (chosen := [span for span in found if not mentions or text[span.start : span.end] in mentions]):
        names = ", ".join(repr(text[span.start : span.end]) for span in found)
        raise NersysError(f"The model finds {f'only {names}' if found else 'no entity'} in this text.")
    return [_explain_span(model, text, span) for span in chosen]
