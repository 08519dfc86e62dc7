"""What stands around a network in the graph, against the same steps in numpy."""

import random

import numpy as np
import pytest

import nersys
from nersys.data.decoding import Decoder
from nersys.data.spans import SpanTable
from nersys.data.tokenizer import Tokenizer, fold
from nersys.data.windows import find_spans, from_candidates
from nersys.graph.builder import Graph
from nersys.graph.decoding import Candidates, decode
from nersys.graph.titles import FOLDABLE
from nersys.inference import bundle
from nersys.inference.predictor import entities_of
from nersys.inference.sessions import open_session
from nersys.storage import Folder
from tests.formats.helpers import random_record

DECODERS = [Decoder(0.3), Decoder(0.3, [0], [1]), Decoder(0.3, triples=True), Decoder(0.5, [0, 2], [1, 2], True)]
TOKENIZER = Tokenizer({char: i for i, char in enumerate("华为手机壳ab5 i🔥", start=1)} | {"華": 1}, unknown=0)
LABELS, WINDOW, BAND = ["a", "b", "c"], 12, 4


@pytest.mark.parametrize("decoder", DECODERS)
def test_decoding_equals_the_decoder_even_in_ties(decoder):
    graph, kinds = Graph(), dict(zip(Candidates._fields, [*3 * [np.int64], np.float32], strict=True))
    columns = Candidates(*(graph.input(name, kind, ["n"]) for name, kind in kinds.items()))
    graph.output("kept", decode(columns, decoder, 3), np.int64, None)
    session, rng = open_session(graph.finish(), "cpu"), random.Random(0)
    for _ in range(400):
        spans = {(s := rng.randrange(40), s + rng.randint(1, 5), rng.randrange(3)) for _ in range(rng.randrange(40))}
        table = SpanTable.of([(0, *span, rng.randint(2, 10) / 10) for span in sorted(spans)])
        (kept,) = session.run(None, dict(zip(kinds, table.columns[1:], strict=True)))
        assert list(table[kept].entries()) == list(decoder(table).entries())


def test_no_code_point_outside_the_listed_ranges_is_folded():
    others = np.ones(0x110000, bool)
    for codes in FOLDABLE:
        others[codes.start : codes.stop] = False
    assert [code for code in np.flatnonzero(others).tolist() if fold(chr(code)) != chr(code)] == []


def format_1_graph():
    """Its probabilities depend on a span's first character, its place in the window and the window's length."""
    graph, table = Graph(), (np.random.default_rng(0).random((101, 3)) ** 6).astype(np.float32)
    ids, lengths = graph.input("ids", np.int64, ["batch", "length"]), graph.input("lengths", np.int64, ["batch"])
    ends = graph.arange(ids.op("Shape")[1]).column() + np.arange(BAND)
    spans = (ends < lengths.column().column()).op("NonZero")
    first = ids.op("GatherND", spans[:2].op("Transpose"))
    graph.output("spans", spans.op("Transpose"), np.int64, ["n", 3])
    key = (first * 31 + spans[1] * 17 + spans[2] * 7 + lengths[spans[0]]) % len(table)
    graph.output("probs", graph.constant(table)[key], np.float32, ["n", 3])
    return graph.finish()


def stored_model(path, decoder):
    folder, settings = Folder.at(path), {"format": 1, "labels": LABELS, "window": WINDOW, "max_width": BAND}
    graphs = dict.fromkeys(["cpu", "cuda"], bundle.store(folder, "fp32.onnx", format_1_graph()))
    parts = {"decoder": decoder.to_json(), "tokenizer": TOKENIZER.to_json(), "graphs": graphs}
    folder.write_json("model.json", settings | parts)
    return folder


def candidates_in_numpy(texts, floor):
    """How releases up to 0.3.1 ran such a graph."""
    session = open_session(format_1_graph(), "cpu")

    def score(ids, lengths):
        return from_candidates(*session.run(None, {"ids": ids, "lengths": lengths}), floor)

    return find_spans(TOKENIZER.encode(texts), score, WINDOW, BAND, 512)


@pytest.mark.parametrize("decoder", DECODERS[::3])
def test_a_format_1_model_gives_the_entities_and_scores_that_it_always_gave(tmp_path, decoder):
    rng, model = random.Random(1), nersys.load(stored_model(tmp_path, decoder))
    texts = ["", *(random_record(rng).text for _ in range(300)), "", "華Ａ\ud83d手" * 400, "壳", ""]
    candidates = candidates_in_numpy(texts, 0.1)
    wanted = entities_of(texts, decoder(candidates), LABELS)
    assert model.predict(texts) == wanted
    assert [model.predict([text])[0] for text in texts[-12:]] == wanted[-12:]
    found = [entities_of(texts, table, LABELS) for table in model.analyse(texts, 0.1)]
    assert found == [wanted, entities_of(texts, candidates, LABELS)]
    assert sum(map(len, wanted)) > 1000


def test_a_model_derived_from_format_1_is_current_and_gives_the_same(tmp_path):
    folder, texts = stored_model(tmp_path, DECODERS[3]), ["华为手机壳AB5" * 3]
    before = nersys.load(folder)
    for content in (b"1", b"2"):
        bundle.derive(folder, folder, {"history.json": content})
    after, description = nersys.load(folder), bundle.read_description(folder)
    assert after.predict(texts) == before.predict(texts) != [[]]
    assert (description["format"], bundle.read_stored(folder, description["files"]["history"])) == (3, b"2")
    assert after.id != before.id
    assert len(folder.names()) == len(dict(bundle.contents(folder)))


def test_rows_count_on_through_more_titles_than_one_call_takes(tmp_path):
    model, texts = nersys.load(stored_model(tmp_path, DECODERS[0])), ["", "华为手机", "壳ab"] * 900
    assert entities_of(texts, model.find(texts), LABELS) == model.predict(texts[:3]) * 900
