"""Which characters an extraction run's student relies on, for an entity that it finds."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from nersys.data.decoding import Decoder
from nersys.data.spans import Span
from nersys.errors import NersysError
from nersys.inference.bundle import read_description
from nersys.ner.model import SpanModel
from nersys.ner.stages.training import TRAINING_THRESHOLD
from nersys.nn.heads import band_mask
from nersys.nn.importance import NOISE, Explanation, noisy, tolerated_noise
from nersys.nn.losses import Targets
from nersys.runs import Run
from nersys.storage import Folder


def _explain_span(model: SpanModel, text: str, span: Span) -> Explanation:
    offset = max(0, min((span.start + span.end - model.schema.window) // 2, len(text) - model.schema.window))
    text, start, width = text[offset : offset + model.schema.window], span.start - offset, span.end - span.start - 1
    tokens, (inputs, framed) = model.tokenizer.encode([text]), model.body.inputs
    label = model.schema.labels.index(span.label)

    def phi(noise: Tensor) -> Tensor:
        """The log-probability of this span with this label."""
        ids, lengths = (torch.from_numpy(array).repeat(len(noise), 1) for array in (tokens.ids, tokens.lengths))
        places = (torch.full((len(noise),), value) for value in (start, width, label, 1))
        with noisy(inputs, nn.functional.pad(noise, (0, 0, framed, framed))):
            hidden = model.body(ids, lengths[:, 0])
        valid = band_mask(len(text), lengths[:, 0], model.schema.max_width)
        chosen: Tensor = model.head(hidden, valid, Targets(torch.arange(len(noise)), *places)).target
        return chosen

    table = model.embedding.weight
    shares = tolerated_noise(phi, len(text), table.shape[1], NOISE * table.std().item())
    return Explanation(text[start : start + width + 1], span.label, list(zip(text, shares.tolist(), strict=True)))


def explain_entities(run: Run, student: Folder, text: str, mentions: Sequence[str]) -> list[Explanation]:
    """One for each entity in `text`, or for those among `mentions`."""
    model = SpanModel.load(student / "network").requires_grad_(False)
    exported = run.finished("export")
    decoder = Decoder(**read_description(exported)["decoder"]) if exported else Decoder(TRAINING_THRESHOLD)
    [found] = decoder(model.find([text], decoder.threshold)).to_spans(1, model.schema.labels)
    if not (chosen := [span for span in found if not mentions or text[span.start : span.end] in mentions]):
        names = ", ".join(repr(text[span.start : span.end]) for span in found)
        raise NersysError(f"The model finds {f'only {names}' if found else 'no entity'} in this text.")
    return [_explain_span(model, text, span) for span in chosen]
