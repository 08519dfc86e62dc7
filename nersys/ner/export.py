"""Export a span model: calibrate its scores, choose its graphs, and write its folder."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import nersys
from nersys.data.calibration import calibrate, outcomes
from nersys.data.decoding import Decoder
from nersys.data.scoring import bootstrap, micro_f1, title_counts
from nersys.data.spans import Ints, Record, Span, SpanTable, judged
from nersys.export.ladder import Judgement, choose_graphs, reference
from nersys.graph.titles import TitleGraph
from nersys.inference import bundle
from nersys.inference.drift import Profile
from nersys.inference.predictor import Predictor
from nersys.inference.vectors import vectors_file
from nersys.ner.graphs import SpanGraphs
from nersys.ner.model import SpanModel
from nersys.results import ExportResult
from nersys.storage import Folder

_SMALL_DEV = 2000  # titles; unlabelled ones fill the sample up to this
_TINY_DEV = 500  # on fewer titles, a few close calls that flip by chance would outweigh `max_loss`


def expected_f1(entities: SpanTable, beliefs: SpanTable) -> float:
    """F1 if each span were right with its probability in `beliefs`. Flipping a close call costs next to nothing."""
    chance = dict(zip(beliefs.entries(), beliefs.prob.tolist(), strict=True))
    right = sum(chance.get(key, 0.0) for key in entities.entries())
    return 2 * right / max(len(entities) + float(beliefs.prob.sum()), 1)


class _Judge:
    """Scores graphs against the torch model: on dev and, where dev is small, by agreement on unlabelled titles."""

    def __init__(self, model: SpanModel, decoder: Decoder, dev: Sequence[Record], unlabelled: Sequence[str]) -> None:
        self.labels, self.dev = model.schema.labels, dev
        self.texts = [*(record.text for record in dev), *unlabelled[: max(0, _SMALL_DEV - len(dev))]]
        with reference(model):
            self.beliefs = model.find(self.texts, floor=0.01)
        self.reference = decoder(self.beliefs)
        self.spans = self.reference.to_spans(len(self.texts), self.labels)
        self.counts = self._dev_counts(self.spans)
        self.f1 = bootstrap(self.counts).value

    def _dev_counts(self, spans: Sequence[Sequence[Span]]) -> Ints:
        return title_counts([record.spans for record in self.dev], judged(self.dev, spans[: len(self.dev)]))

    def __call__(self, predictor: Predictor) -> Judgement:
        counts = self._dev_counts(spans := predictor.spans(self.texts))
        f1, drop = bootstrap(counts).value, bootstrap(self.counts, counts)
        losses = [drop.low if len(self.dev) < _TINY_DEV else drop.value]
        if len(self.dev) < _SMALL_DEV:
            entities = SpanTable.from_records([Record("", tuple(found)) for found in spans], self.labels)
            losses.append(expected_f1(self.reference, self.beliefs) - expected_f1(entities, self.beliefs))
        return Judgement(f1, max(losses), micro_f1(self.spans, spans))


def export(
    model: SpanModel, decoder: Decoder, dev: Sequence[Record], unlabelled: Sequence[str], max_loss: float, out: Folder
) -> ExportResult:
    """Write a model folder to `out`. `unlabelled` sets the scales of int8, so it must hold no dev or test titles."""
    description: dict[str, Any] = {
        "format": bundle.FORMAT,
        "nersys": nersys.__version__,
        **vars(model.schema),
        "decoder": decoder.to_json(),
        "tokenizer": model.tokenizer.to_json(),
    }
    schema, judge = model.schema, _Judge(model, decoder, dev, unlabelled)
    scores = calibrate(*outcomes(judge.reference, dev, schema.labels), decoder.threshold)
    titles = TitleGraph(model.tokenizer, decoder, len(schema.labels), schema.window, schema.max_width, scores)
    graph_at = SpanGraphs(model, titles, unlabelled)
    names, chosen = choose_graphs(
        lambda precision: {"spans": graph_at(precision)},
        lambda graphs, device, threads: Predictor(description, graphs["spans"], device, threads),
        judge,
        judge.texts,
        max_loss,
        out,
    )
    description["graphs"] = {on: parts["spans"] for on, parts in names.items()}
    predictor = Predictor(description, bundle.read_graph(out, description, "cpu"))
    description["profile"] = Profile.of(predictor, [record.text for record in dev]).to_json()
    description["files"] = {"vectors": bundle.store(out, "vectors.json", vectors_file(predictor))}
    out.write_json(bundle.DESCRIPTION, description)
    return {"torch_f1": judge.f1, "graphs": chosen}
