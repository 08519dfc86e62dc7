"""Which words a linking run's student relies on, for a link."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from nersys.data.spans import Span
from nersys.errors import NersysError
from nersys.inference.linking.documents import Document
from nersys.inference.linking.kb import KnowledgeBase
from nersys.inference.linking.layout import Passage
from nersys.inference.linking.verdicts import Verdict
from nersys.linking.inputs import KB_FILE
from nersys.linking.model import LinkModel
from nersys.nn.importance import NOISE, Explanation, noisy, tolerated_noise
from nersys.runs import Run
from nersys.storage import Folder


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
        with noisy(reader.encoder.get_input_embeddings(), noise):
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
    shares = tolerated_noise(phi, len(ids), table.shape[1], NOISE * table.std().item())
    name = f" ({question.candidates[option - 1].entry.name})" if linked else ""
    words = list(zip(model.featurizer.words(ids), shares.tolist(), strict=True))
    return Explanation(question.mention, verdict.answer + name, words)


def explain_links(run: Run, student: Folder, text: str, mentions: Sequence[str]) -> list[Explanation]:
    """One for each place where one of `mentions` stands in `text`."""
    if not mentions:
        raise NersysError("Name the mention to link with --mention.")
    kb = KnowledgeBase.open(run.locate("data", run.marker["stages"]["data"]), KB_FILE)
    linker = LinkModel.load(student / "network", kb).requires_grad_(False)
    spans = tuple(Span(i, i + len(m), "") for m in mentions for i in range(len(text)) if text.startswith(m, i))
    [verdicts] = linker.decide([Document(text, spans, (None,) * len(spans))])
    return [_explain_link(linker, verdict) for verdict in verdicts]
