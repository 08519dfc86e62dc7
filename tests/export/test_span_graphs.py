"""The graphs that are written operator by operator, against the torch modules that they mirror."""

import random
from dataclasses import replace
from functools import cache

import numpy as np
import onnx
import pytest
import torch

from nersys.data.decoding import Decoder
from nersys.data.tokenizer import Tokenizer
from nersys.export.products import FP32, FloatProduct, Int8Product
from nersys.graph.batch import Batch
from nersys.graph.builder import Graph
from nersys.graph.titles import TitleGraph
from nersys.inference.predictor import Predictor
from nersys.inference.sessions import open_session
from nersys.ner.bodies.compact import graph as compact_graph
from nersys.ner.bodies.ngram import graph as ngram_graph
from nersys.ner.bodies.ngram.network import Ngrams
from nersys.ner.graphs import SpanGraphs
from nersys.ner.model import SpanModel
from nersys.ner.schema import Schema
from tests.helpers import recipe

ALPHABET, RNG = "甲乙丙丁戊", random.Random(0)
TOKENIZER, SCHEMA, DECODER = Tokenizer.from_texts([2 * ALPHABET]), Schema(list("abc"), 40, 5), Decoder(0.3, [0], [1])
TEXTS = ["", *("".join(RNG.choices(f"{ALPHABET}己", k=k)) for k in [1, 2, 3, 16, 17, 40, 41, 130, *range(4, 50)]), ""]
WORDS = [["甲乙", "丙丁", "戊甲"], ["乙丙丁", "戊戊", "甲", "丁丁丙", *(text[:8] for text in TEXTS[4:9])]]
BODIES = {
    "compact": {"type": "compact", "bigram_buckets": 64, "bigram_size": 4},
    "ngram": {"type": "ngram", "vector_size": 4, "lstm": False},
    "ngram+lstm": {"type": "ngram", "vector_size": 4, "lstm": True},
}
each_network = pytest.mark.parametrize(
    "kind", [*((body, "two_step") for body in BODIES), ("compact", "global_pointer")], ids="/".join
)


@cache
def model_of(body, head):
    """With every weight random, so that none can be left out unnoticed."""
    torch.manual_seed(0)
    settings = recipe(
        {"body": {**BODIES[body], "width": 16, "dilations": [1, 4, 2]}, "head": {"type": head, "size": 8}}
    )
    network = settings.body.network().blank(settings.body, TOKENIZER, WORDS, None)
    model = SpanModel(settings, SCHEMA, network, TOKENIZER, WORDS).eval().requires_grad_(False)
    for name, weight in model.named_parameters():
        weight.normal_(float("norm.weight" in name or "before_lstm.weight" in name), 0.25)
    return model


@cache
def graph_of(kind, precision):
    titles = TitleGraph(TOKENIZER, DECODER, len(SCHEMA.labels), SCHEMA.window, SCHEMA.max_width)
    return SpanGraphs(model_of(*kind), titles, TEXTS)(precision)


def predictor_of(kind, precision):
    return Predictor({"labels": SCHEMA.labels, "decoder": DECODER.to_json()}, graph_of(kind, precision))


def differences(predictor, model, texts):
    """Of the probability of every span and label."""
    found, wanted = predictor.analyse(texts, 0)[1], model.find(texts, 0)
    probs = dict(zip(found.entries(), found.prob, strict=True))
    assert list(probs) == [entry for entry in wanted.entries() if entry in probs]
    return abs([probs.get(entry, 0) for entry in wanted.entries()] - wanted.prob)


def errors(kind, precision, texts):
    return differences(predictor_of(kind, precision), model_of(*kind), texts)


@each_network
@pytest.mark.parametrize("texts", [TEXTS, TEXTS[:7], TEXTS[1:2]], ids=["batches", "one batch", "one character"])
def test_fp32_equals_torch(kind, texts):
    assert errors(kind, "fp32", texts).max() < 1e-4


@each_network
def test_fp16_and_int8_are_close_to_torch(kind):
    assert errors(kind, "fp16", TEXTS).max() < 0.003
    assert errors(kind, "int8", TEXTS).mean() < 0.01


@each_network
def test_int8_gives_a_title_the_same_scores_in_any_company(kind):
    predictor = predictor_of(kind, "int8")
    alone = [predictor.predict([text])[0] for text in TEXTS]
    assert predictor.predict(TEXTS) == alone
    assert predictor.predict(TEXTS[:7]) == alone[:7]
    assert sum(map(len, alone)) > 50


def nodes_of(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


def test_only_the_products_of_the_body_are_in_fp16():
    model = onnx.load_from_string(graph_of(("ngram", "two_step"), "fp16"))
    halves = {t.name for t in model.graph.initializer if t.data_type == onnx.TensorProto.FLOAT16}
    readers = set()
    for node in nodes_of(model.graph):
        if node.op_type == "Cast":
            halves.update(node.output if node.attribute[0].i == onnx.TensorProto.FLOAT16 else [])
        elif halves.intersection(node.input):
            readers.add(node.op_type)
            halves.update(node.output)
    assert readers == {"MatMul", "Gather", "Concat", "Reshape"}
    assert sum(node.op_type == "MatMul" and node.output[0] not in halves for node in nodes_of(model.graph)) == 4


class LateRounding(FloatProduct):
    """The plain way: floats all along, and rounding just before the product."""

    def rounded(self, x):
        step, zero = np.float32(16 / 255), np.uint8(96)
        return (x.op("QuantizeLinear", step, zero).cast(np.float32) - np.float32(zero)) * step

    def __call__(self, x, weight, bias):
        scales = abs(weight).max(axis=1, keepdims=True) / 63
        return super().__call__(self.rounded(x), (weight / scales).round() * scales, bias)

    def sums(self, x, members):
        return super().sums(self.rounded(x), members)


@pytest.mark.parametrize(("body", "module"), [("compact", compact_graph), ("ngram", ngram_graph)])
def test_int8_equals_rounding_the_input_of_each_product(body, module):
    graph, tokens = Graph(), TOKENIZER.encode(TEXTS[:7])
    ids, lengths = graph.input("ids", np.int64, ["tokens"]), graph.input("lengths", np.int64, ["titles"])
    for name, product in {"fast": Int8Product(-6, 10), "plain": LateRounding(), "exact": FloatProduct()}.items():
        precision = replace(FP32, product=lambda _, product=product: product)
        states = module.states(model_of(body, "two_step").body, ids, Batch(lengths, SCHEMA.window), precision)
        graph.output(name, states, np.float32, None)
    fast, plain, exact = open_session(graph.finish(), "cpu").run(None, {"ids": tokens.ids, "lengths": tokens.lengths})
    # A value on the edge between two levels may fall either way, so a few states differ.
    assert np.median(abs(fast - plain)) < 1e-5 < np.median(abs(fast - exact)) / 10


def test_a_hash_collision_at_the_end_of_a_title_does_not_reach_the_next():
    graph, tokens, table = Graph(), TOKENIZER.encode(["为", "华"]), Ngrams(TOKENIZER, ["华为"], 1)
    # The last hash is that of the first title's character and what lies beyond its end.
    hashes = graph.constant(np.array([[0, 0], [int(table.hashes[1]), 0]], np.int64))
    batch = Batch(graph.input("lengths", np.int64, ["titles"]), SCHEMA.window)
    graph.output("rows", ngram_graph._rows(table, hashes, batch), np.int64, None)
    [rows] = open_session(graph.finish(), "cpu").run(None, {"lengths": tokens.lengths})
    assert rows.tolist() == [[1, 0], [0, 0]]
