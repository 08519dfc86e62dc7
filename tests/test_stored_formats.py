"""What users have stored must open in every later release. If one of these fails, write a migration."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from nersys.pipeline.stages import digest
from onnx import TensorProto, helper, numpy_helper

import nersys
from nersys.data.spans import Record, Span
from nersys.data.splits import key_hash
from nersys.data.tokenizer import Tokenizer
from nersys.errors import NersysError
from nersys.inference.linking.candidates import Candidate, Question
from nersys.inference.linking.kb import KnowledgeBase, Origin
from nersys.inference.linking.kb_files import Entry
from nersys.inference.linking.layout import Featurizer, InputSpec
from nersys.ner.bodies.ngram import NgramBody
from nersys.ner.bodies.ngram.network import NgramNetwork
from nersys.ner.config import Config
from nersys.ner.model import SpanModel
from nersys.pretrain.vectors import Vectors
from nersys.runs import task_of
from nersys.storage import Folder


def test_a_format_1_model_opens(tmp_path):
    """Its graph finds one span at the start of the first title, as long as that title's first id, plus one."""
    constants = {"zero": np.zeros(2, np.int64), "one": np.ones(2, np.int64), "origin": np.zeros((1, 2), np.int64)}
    nodes = [
        helper.make_node("Slice", ["ids", "zero", "one"], ["first"]),
        helper.make_node("Concat", ["origin", "first"], ["spans"], axis=1),
        helper.make_node("Constant", [], ["probs"], value=numpy_helper.from_array(np.float32([[0.25, 0.75]]))),
    ]
    kinds = {
        "ids": TensorProto.INT64,
        "lengths": TensorProto.INT64,
        "spans": TensorProto.INT64,
        "probs": TensorProto.FLOAT,
    }
    values = [helper.make_tensor_value_info(name, kind, None) for name, kind in kinds.items()]
    tensors = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "stored", values[:2], values[2:], tensors)
    content = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 20)]).SerializeToString()
    name = f"fp32-{hashlib.sha256(content).hexdigest()[:12]}.onnx"
    (tmp_path / name).write_bytes(content)
    description = {
        "format": 1,
        "labels": ["product", "brand"],
        "window": 128,
        "max_width": 16,
        "decoder": {"threshold": 0.4, "longer": [], "shorter": [1], "triples": False},
        "tokenizer": {"vocabulary": {"s": 3}, "unknown": 0},
        "graphs": {"cpu": name, "cuda": name},
    }
    (tmp_path / "model.json").write_text(json.dumps(description))
    wanted = {"start": 0, "end": 4, "label": "brand", "text": "ＳＯＮＹ", "score": 0.75}
    assert nersys.load(tmp_path).predict(["ＳＯＮＹ耳机"]) == [[wanted]]


def test_the_stage_keys_of_format_1_runs_still_match():
    """Another key would make a finished stage run again, and another hash would move titles between splits."""
    config = Config()
    settings = [
        config.encoder,
        config.pretrain,
        config.train,
        config.tune,
        config.distill,
        config.student,
        config.export,
    ]
    assert digest([settings, Record("华为", (Span(0, 2, "brand"),))[:2]]) == "d677ac3cbb3fcaf76b7b6bba"
    assert key_hash("华为") == 4675235929406049529


def test_a_format_1_run_folder_is_an_extraction_run(tmp_path):
    (tmp_path / "run.json").write_text('{"format": 1}')
    assert task_of(Folder.at(tmp_path)) == "ner"
    (tmp_path / "run.json").write_text('{"format": 3}')
    with pytest.raises(NersysError, match="Upgrade"):
        task_of(Folder.at(tmp_path))


def test_a_format_1_network_opens_and_its_weights_keep_their_names(student, tmp_path):
    student.save(folder := Folder.at(tmp_path))
    saved = folder.read_json("network.json")
    recipe = {k: v for k, v in saved["recipe"].items() if k not in ("decay", "augment", "pseudo", "unmatched_weight")}
    folder.write_json(
        "network.json", {"recipe": recipe, **{k: saved[k] for k in ("schema", "tokenizer", "transformer")}}
    )
    assert digest(sorted(SpanModel.load(folder).state_dict())) == "3e51c6160491d647aa602547"


def test_a_format_1_knowledge_base_opens():
    entity = {"id": ["7"], "name": ["华为"], "types": [["Brand"]], "description": ["手机"], "aliases": [["HW"]]}
    postings = sorted([(key_hash("华为", 0), 0, 1), (key_hash("hw", 0), 0, 2), (key_hash("7", 1), 0, 7)])
    columns = {
        **entity,
        "synonyms": [],
        "hypernyms": [],
        **dict(zip(("hash", "row", "origin"), zip(*postings, strict=True), strict=True)),
    }
    table, sink = pa.table({k: [v] for k, v in columns.items()}, metadata={"nersys.kb": "1"}), pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)
    kb = KnowledgeBase(sink.getvalue())
    assert kb.named("hw") == [(kb.get("7"), Origin.ALIAS)]
    assert kb.get("7") == ("7", "华为", ("Brand",), "手机", ("HW",))


def test_a_format_2_linker_is_fed_what_it_was_trained_on(tiny_encoder):
    """Its graphs are its own, but their inputs come from this code."""
    entry = Entry("7", "华为(手机)", ("Brand",), "华为手机正品")
    question = Question("新款华为手机", 2, 4, [Candidate(entry, Origin.ALIAS)], {"7": 3, "NIL_Brand": 1})
    tokenizer, found = Path(tiny_encoder, "tokenizer.json").read_text("utf-8"), []
    for shared in (False, True):
        layout = Featurizer(InputSpec(shared, 16, 16, [3, 4], ["Brand"], ["Brand"]), tokenizer)([question])
        feeds = [*(feed for _, feed in layout.texts.feeds(512)), layout.options]
        found += [layout.entities, *({name: array.tolist() for name, array in feed.items()} for feed in feeds)]
    assert digest(found) == "8d986c63881d68fe91acab5d"


def test_a_stored_ngram_network_keeps_its_shapes():
    body = NgramNetwork(NgramBody(), Tokenizer.from_texts(["华为手机"] * 2), [["华为", "为手"], ["手机", "华为手机"]])
    assert (
        digest({name: list(tensor.shape) for name, tensor in body.state_dict().items()}) == "a5523423f0e3804580207c8b"
    )


def test_vectors_stored_as_lists_of_any_length_open(tmp_path):
    values = np.arange(256, dtype=np.float32).reshape(2, 128)
    Folder.at(tmp_path).write_table("vectors.parquet", pa.table({"token": ["华", "为"], "vector": list(values)}))
    assert np.array_equal(Vectors.load(Folder.at(tmp_path)).values, values)
