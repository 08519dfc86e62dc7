"""Export a span model at the lowest precision that keeps its accuracy, for CPUs and for CUDA."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import torch

import nersys
from nersys.data.decoding import Decoder
from nersys.data.scoring import micro_f1
from nersys.data.spans import Record, SpanTable
from nersys.deploy import bundle
from nersys.deploy.graphs import Feed, fp16_graph, fp32_graph, int8_graph
from nersys.deploy.predictor import Predictor, has_cuda
from nersys.errors import NersysError
from nersys.ner.model import SpanModel
from nersys.storage import Folder
from nersys.training.device import inference

_LADDERS = {"cpu": ("int8", "fp32"), "cuda": ("fp16", "fp32")}
_SMALL_DEV = 2000  # titles; unlabelled ones fill the sample up to this
_CALIBRATION_TITLES = 256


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
        self.f1 = self._dev_f1(self.reference)

    def _dev_f1(self, entities: SpanTable) -> float:
        return micro_f1(self.gold, entities.to_spans(len(self.texts), self.labels)[: len(self.gold)])

    def __call__(self, predictor: Predictor) -> dict[str, float]:
        entities = predictor.find(self.texts)
        f1 = self._dev_f1(entities)
        losses = [self.f1 - f1]
        if len(self.gold) < _SMALL_DEV:
            losses.append(expected_f1(self.reference, self.beliefs) - expected_f1(entities, self.beliefs))
        agreement = micro_f1(*(table.to_spans(len(self.texts), self.labels) for table in (self.reference, entities)))
        return {"f1": f1, "loss": max(losses), "agreement": agreement}


def _feeds(model: SpanModel, texts: Sequence[str]) -> Iterator[Feed]:
    for text in texts[:_CALIBRATION_TITLES]:
        tokens = model.tokenizer.encode([text[: model.schema.window]])
        yield {"ids": tokens.ids[None], "lengths": tokens.lengths}


def _titles_a_second(predictor: Predictor, texts: Sequence[str]) -> float:
    """Text in to entities out, for about a second."""
    started, count, size = time.perf_counter(), 0, 16
    while (elapsed := time.perf_counter() - started) < 1:
        count += len(predictor.predict(itertools.islice(itertools.cycle(texts), size)))
        size = min(4 * size, _SMALL_DEV)
    return count / elapsed


def export(
    model: SpanModel, decoder: Decoder, dev: Sequence[Record], unlabelled: Sequence[str], max_loss: float, out: Folder
) -> dict[str, Any]:
    """Write a model folder to `out`. `unlabelled` calibrates int8, so it must hold no dev or test titles."""
    description: dict[str, Any] = {
        "format": bundle.FORMAT,
        "nersys": nersys.__version__,
        **vars(model.schema),
        "decoder": decoder.to_json(),
        "tokenizer": model.tokenizer.to_json(),
        "graphs": {},
    }
    judge = _Judge(model, decoder, dev, unlabelled)
    fp32 = fp32_graph(model, decoder.threshold)
    builders = {
        "fp32": lambda: fp32,
        "fp16": lambda: fp16_graph(fp32),
        "int8": lambda: int8_graph(fp32, _feeds(model, unlabelled)),
    }

    @cache
    def attempt(precision: str, device: str) -> tuple[bytes, dict[str, Any]]:
        graph = builders[precision]()
        predictor = Predictor(description, graph, device)
        return graph, {"precision": precision, "bytes": len(graph), "scored_on": predictor.device, **judge(predictor)}

    chosen: dict[str, Any] = {}
    for target, ladder in _LADDERS.items():
        refused = []
        for precision in ladder:
            graph, scores = attempt(precision, "cuda" if target == "cuda" and has_cuda() else "cpu")
            if scores["loss"] <= max_loss or precision == "fp32":
                break
            refused.append(scores)
        if scores["loss"] > max(max_loss, 0.02):
            raise NersysError(
                f"Even the fp32 graph loses {scores['loss']:.3f} F1: this encoder does not export to ONNX."
            )
        description["graphs"][target] = bundle.graph_name(precision, graph)
        out.write(description["graphs"][target], graph)
        chosen[target] = {**scores, "refused": refused}
        if scores["scored_on"] == target:
            chosen[target]["titles_a_second"] = _titles_a_second(Predictor(description, graph, target, 1), judge.texts)
    out.write_json(bundle.DESCRIPTION, description)
    return {"torch_f1": judge.f1, "graphs": chosen}
