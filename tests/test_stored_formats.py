"""What users have stored must open in every later release. If one of these fails, write a migration."""

import hashlib
import json

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import nersys
from nersys.config.schema import Config
from nersys.data.spans import Record, Span
from nersys.data.splits import key_hash
from nersys.pipeline.stages import digest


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
    assert digest([settings, Record("华为", (Span(0, 2, "brand"),))]) == "d677ac3cbb3fcaf76b7b6bba"
    assert key_hash("华为") == 4675235929406049529
