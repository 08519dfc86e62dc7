"""Export a linker: a graph that reads texts, one that reads entities if they are read apart, and the heads."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np
import orjson
import torch

import nersys
from nersys.data.scoring import bootstrap
from nersys.export.graphs import fp16_graph, to_onnx
from nersys.export.int8 import row_int8_graph
from nersys.export.ladder import Graphs, Judgement, choose_graphs, reference
from nersys.inference import bundle
from nersys.inference.linking.documents import Document
from nersys.inference.linking.features import FEATURES, TYPES
from nersys.inference.linking.linker import Linker
from nersys.inference.linking.mentions import duel_record
from nersys.inference.linking.scoring import answer_counts
from nersys.inference.sessions import in_threads
from nersys.linking.model import TOKENIZER, LinkModel
from nersys.results import ExportResult
from nersys.storage import Folder


def fp32_graphs(model: LinkModel) -> Graphs:
    shared, width = model.featurizer.spec.shared, model.body.width
    passages = {
        "ids": torch.full((3, 7), 2),
        "lengths": torch.tensor([7, 5, 4]),
        "seconds": torch.tensor([3, 3, 4]),
        "views": torch.tensor([[0, 1, 2], [2, 1, 1]]),
    }
    options = {
        "texts": torch.zeros(7, 3 * width),
        "features": torch.zeros(7, FEATURES, dtype=torch.int64),
        "types": torch.zeros(7, TYPES, dtype=torch.int64),
        "owner": torch.tensor([0, 0, 0, 0, 0, 1, 1]),
        "grid": torch.tensor([[0, 1, 2, 3, 4], [5, 6, -1, -1, -1]]),
        **({"entities": torch.zeros(7, width)} if shared else {}),
    }
    readers = {"texts": model.body, **({"entities": model.entity_reader} if model.entity_reader else {})}
    graphs = {part: to_onnx(body, passages, ["vectors"], "ids") for part, body in readers.items()}
    return graphs | {"heads": to_onnx(model.heads, options, ["logits", "nil_logits", "type_logits"], "grid")}


class _Judge:
    """Scores graphs against the torch model on dev."""

    def __init__(self, model: LinkModel, dev: Sequence[Document]) -> None:
        with reference(model):
            verdicts = model.decide(dev)
        self.dev, self.reference = dev, [verdict for text in verdicts for verdict in text]
        self.counts = answer_counts(dev, ([verdict.answer for verdict in text] for text in verdicts))

    def __call__(self, linker: Linker) -> Judgement:
        """The loss is what the torch model's own probabilities expect, or what dev shows beyond doubt."""
        answers = [[verdict.answer for verdict in text] for text in in_threads(linker.decide, self.dev, linker.threads)]
        pairs = list(zip(self.reference, (answer for text in answers for answer in text), strict=True))
        expected = np.mean([v.belief.get(v.answer, 0) - v.belief.get(answer, 0) for v, answer in pairs])
        counts = answer_counts(self.dev, answers)
        return Judgement(
            f1=bootstrap(counts).value,
            loss=max(float(expected), bootstrap(self.counts, counts).low),
            agreement=float(np.mean([verdict.answer == answer for verdict, answer in pairs])),
        )


def export(model: LinkModel, dev: Sequence[Document], max_loss: float, out: Folder) -> ExportResult:
    """Write a model folder to `out`."""
    judge, fp32, strategy = _Judge(model, dev), fp32_graphs(model), model.recipe.nil.type

    def build(precision: str) -> Graphs:
        convert = {"int8": row_int8_graph, "fp16": fp16_graph}.get(precision)
        return {part: convert(graph) if convert and part != "heads" else graph for part, graph in fp32.items()}

    load = partial(Linker, model.featurizer, model.finder, strategy)
    graphs, chosen = choose_graphs(build, load, judge, [duel_record(d) for d in dev], max_loss, out)
    files = {
        "entities": bundle.store(out, "entities.kb", model.finder.kb.content),
        "history": bundle.store(out, "history.json", orjson.dumps(model.finder.history)),
        "tokenizer": bundle.store(out, TOKENIZER, model.featurizer.tokenizer_json.encode()),
    }
    description = {"format": 2, "task": "link", "nersys": nersys.__version__, "nil": strategy, **model.description()}
    out.write_json(bundle.DESCRIPTION, description | {"files": files, "graphs": graphs})
    return {"torch_f1": bootstrap(judge.counts).value, "graphs": chosen}
