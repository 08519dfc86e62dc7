"""What users have stored must open in every later release. If one of these fails, write a migration."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from onnx import TensorProto, helper, numpy_helper

import nersys
from nersys.config.loading import dump, override
from nersys.data.splits import key_hash
from nersys.data.tokenizer import Tokenizer
from nersys.errors import NersysError
from nersys.fitting.fit import describe, planner
from nersys.fitting.settings import Settings
from nersys.inference.linking.candidates import Candidate, Question
from nersys.inference.linking.kb import KnowledgeBase, Origin
from nersys.inference.linking.kb_files import Entry
from nersys.inference.linking.layout import Featurizer, InputSpec
from nersys.linking.config import LinkConfig
from nersys.migrations.stage_keys import adopt
from nersys.migrations.stage_keys import old_digest as digest
from nersys.ner.bodies.ngram import NgramBody
from nersys.ner.bodies.ngram.network import NgramNetwork
from nersys.ner.config import Config
from nersys.ner.model import SpanModel
from nersys.pipeline.runner import is_done
from nersys.pretrain.vectors import Vectors
from nersys.runs import Run
from nersys.storage import Folder
from tests.helpers import TITLES, write_jsonl
from tests.linking.world import DOCUMENTS, ENTRIES, write_documents, write_lines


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


# What release 0.3.1 stored for the settings of `plan_of`.
FORMAT_2_KEYS = {
    "ner": {
        "data": "d6bad052f04fcbf7c66b39b5",
        "pretrain/base": "ade31f886c5409af22237290",
        "pretrain/unlabeled": "90cca7407778bc287a64a02b",
        "pretrain/dapt": "3dacf21d87721a90f077c673",
        "pretrain/train": "a84b63f61889087df41d6f83",
        "pretrain/tapt": "406350af140a2a58cc3ca3c7",
        "pretrain/vectors-ngrams": "fa84927a29613a522f0241e4",
        "tune": "72b2823985045eefe2f2cea3",
        "folds": "46d706e74daf6e57a69ad135",
        "pretrain/recombined": "df79520262462a2fe8c27ce2",
        "labels": "2ac2c05da615ce44c8f7e198",
        "pretrain/vectors-characters": "c584472a7692b0892521754f",
        "pretrain/vectors-words": "c584472a7692b0892521754f",
        "pretrain/vectors-elmo": "49f8f0bc468e019a10a1eddf",
        "student": "bd14f22158c22ae44097c5e0",
    },
    "link": {
        "data": "452f6d201d36abaa0e410781",
        "encoders/0": "2708aa57f17f69aa95de1c79",
        "tune": "329b1bd9fdb473ec524453ea",
        "folds": "04c59f6c3d4d9bd7a7163841",
        "clean": "c7d87a1d67c13edfb8597c11",
        "labels": "479ea9db0b28c93e445f4028",
        "student": "c94a369a8fe0fc5b575bf39b",
    },
}
SETTINGS = {
    "ner": {
        "data.train": "train.jsonl",
        "data.unlabeled": "more.jsonl",
        "train.body.type": "ngram",
        "student.body": {"type": "lstm", "vectors": "elmo"},
        "distill.fill": 200,
    },
    "link": {"data.train": "mentions.json", "data.unlabeled": "mentions.json", "kb.files": ["kb.jsonl"]},
}


@pytest.fixture
def plan_of(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_jsonl(Path("train.jsonl"), TITLES[:60]), write_jsonl(Path("more.jsonl"), TITLES[60:90])
    (
        write_documents(Path("mentions.json"), DOCUMENTS[:60]),
        write_lines(Path("kb.jsonl"), (e._asdict() for e in ENTRIES)),
    )

    def of(task, changes=None):
        config = override(Config() if task == "ner" else LinkConfig(), {**SETTINGS[task], **(changes or {})})
        settings = Settings(config, "", Folder.at("run"), "export", None)
        with planner(settings.config) as plan_for:
            return settings, plan_for(config).until()

    return of


@pytest.mark.parametrize(
    ("task", "wanted"), [("ner", "126e17d80fd504b7a35ccd01"), ("link", "2638de3fd09c854a31146e49")]
)
def test_the_keys_of_real_stages_stay_as_they_are(plan_of, task, wanted):
    """Another key would make a finished stage run again, and another hash would move titles between splits."""
    assert next(stage.key for stage in plan_of(task)[1] if stage.name == "student") == wanted
    assert key_hash("华为") == 4675235929406049529


@pytest.mark.parametrize("marker", [{"format": 1}, {"format": 2, "task": "ner"}, {"format": 2, "task": "link"}])
def test_an_earlier_run_keeps_every_trained_stage_even_under_a_new_threshold(plan_of, marker):
    task, folder = marker.get("task", "ner"), Folder.at("run")
    folder.write_json("run.json", marker)
    folder.write("config.yaml", dump(plan_of(task)[0].config).encode())
    for name, key in FORMAT_2_KEYS[task].items():
        folder.write_json(f"{name}/started.json", key)
        folder.write_json(
            f"{name}/manifest.json", {"key": key, "result": {"shards": {"0.parquet": 9}, "params": {"train.lr": 0.002}}}
        )
    folder.write_json("pretrain/base/encoder/characters.json", {"vocabulary": {"a": 1}, "unknown": 0})
    settings, stages = plan_of(task, {"threshold": 0.9} if task == "ner" else {})
    trained = FORMAT_2_KEYS[task].keys() - {"data"}
    assert {line.split()[1] for line in describe(settings) if line.endswith(" done")} == trained
    assert folder.read_json("run.json") == marker
    adopt(Run.open(folder), stages, settings.config, write=True)
    assert {stage.name for stage in stages if is_done(Run.open(folder), stage)} == trained
    other, stages = plan_of(task, {"folds": 3})
    assert not any(is_done(adopt(Run.open(folder), stages, other.config, True), s) for s in stages if s.name == "folds")


def test_a_run_from_a_later_release_is_refused(tmp_path):
    (tmp_path / "run.json").write_text('{"format": 4}')
    with pytest.raises(NersysError, match="Upgrade"):
        Run.open(Folder.at(tmp_path))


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
