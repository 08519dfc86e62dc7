"""Export a span model. Its graph takes `ids` [batch, length] and `lengths`, and gives `spans` [n, 3] and `probs`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

import nersys
from nersys.data.decoding import Decoder
from nersys.data.scoring import bootstrap, micro_f1, title_counts
from nersys.data.spans import Ints, Record, SpanTable
from nersys.export.graphs import fp16_graph, to_onnx
from nersys.export.int8 import Feed, int8_graph
from nersys.export.ladder import choose_graphs
from nersys.inference import bundle
from nersys.inference.predictor import Predictor
from nersys.ner.model import SpanModel
from nersys.storage import Folder
from nersys.training.device import inference

_SMALL_DEV = 2000  # titles; unlabelled ones fill the sample up to this
_TINY_DEV = 500  # on fewer titles, a few close calls that flip by chance would outweigh `max_loss`
_CALIBRATION_TITLES = 256


class _Candidates(nn.Module):
    def __init__(self, model: SpanModel, floor: float) -> None:
        super().__init__()
        self.model, self.body, self.floor = model, model.body, floor

    def forward(self, ids: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return self.model.candidates(ids, lengths, self.floor)


def fp32_graph(model: SpanModel, floor: float) -> bytes:
    example = {"ids": torch.ones(3, 7, dtype=torch.int64), "lengths": torch.tensor([7, 5, 2])}
    return to_onnx(_Candidates(model, floor), example, ["spans", "probs"], "ids")


def expected_f1(entities: SpanTable, beliefs: SpanTable) -> float:
    """F1 if each span were right with its probability in `beliefs`. Flipping a close call costs next to nothing."""
    chance = dict(zip(beliefs.entries(), beliefs.prob.tolist(), strict=True))
    right = sum(chance.get(key, 0.0) for key in entities.entries())
    return 2 * right / max(len(entities) + float(beliefs.prob.sum()), 1)


class _Judge:
    """Scores graphs against the torch model: on dev and, where dev is small, by agreement on unlabelled titles."""

    def __init__(self, model: SpanModel, decoder: Decoder, dev: Sequence[Record], unlabelled: Sequence[str]) -> None:
        self.labels, self.gold = model.schema.labels, [record.spans for record in dev]
        self.texts = [*(record.text for record in dev), *unlabelled[: max(0, _SMALL_DEV - len(dev))]]
        with inference(model, torch.float32):
            self.beliefs = model.find(self.texts, floor=0.01)
        self.reference = decoder(self.beliefs)
        self.counts = self._dev_counts(self.reference)
        self.f1 = bootstrap(self.counts).value

    def _dev_counts(self, entities: SpanTable) -> Ints:
        return title_counts(self.gold, entities.to_spans(len(self.texts), self.labels)[: len(self.gold)])

    def __call__(self, predictor: Predictor) -> dict[str, float]:
        entities = predictor.find(self.texts)
        counts = self._dev_counts(entities)
        f1, drop = bootstrap(counts).value, bootstrap(self.counts, counts)
        losses = [drop.low if len(self.gold) < _TINY_DEV else drop.value]
        if len(self.gold) < _SMALL_DEV:
            losses.append(expected_f1(self.reference, self.beliefs) - expected_f1(entities, self.beliefs))
        agreement = micro_f1(*(table.to_spans(len(self.texts), self.labels) for table in (self.reference, entities)))
        return {"f1": f1, "loss": max(losses), "agreement": agreement}


def _feeds(model: SpanModel, texts: Sequence[str]) -> Iterator[Feed]:
    for text in texts[:_CALIBRATION_TITLES]:
        tokens = model.tokenizer.encode([text[: model.schema.window]])
        yield {"ids": tokens.ids[None], "lengths": tokens.lengths}


def export(
    model: SpanModel, decoder: Decoder, dev: Sequence[Record], unlabelled: Sequence[str], max_loss: float, out: Folder
) -> dict[str, Any]:
    """Write a model folder to `out`. `unlabelled` calibrates int8, so it must hold no dev or test titles."""
    description: dict[str, Any] = {
        "format": 1,
        "nersys": nersys.__version__,
        **vars(model.schema),
        "decoder": decoder.to_json(),
        "tokenizer": model.tokenizer.to_json(),
    }
    judge = _Judge(model, decoder, dev, unlabelled)
    fp32 = fp32_graph(model, decoder.threshold)
    builders = {
        "fp32": lambda: fp32,
        "fp16": lambda: fp16_graph(fp32),
        "int8": lambda: int8_graph(fp32, _feeds(model, unlabelled)),
    }
    names, chosen = choose_graphs(
        lambda precision: {"spans": builders[precision]()},
        lambda graphs, device, threads: Predictor(description, graphs["spans"], device, threads),
        judge,
        judge.texts,
        max_loss,
        out,
    )
    out.write_json(bundle.DESCRIPTION, description | {"graphs": {on: parts["spans"] for on, parts in names.items()}})
    return {"torch_f1": judge.f1, "graphs": chosen}
