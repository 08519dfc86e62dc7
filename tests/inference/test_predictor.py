import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
import torch

import nersys
from nersys.data.calibration import calibration_error, outcomes
from nersys.data.decoding import Decoder
from nersys.data.scoring import micro_f1
from nersys.export import ladder
from nersys.export.products import Int8Product
from nersys.inference.bundle import publish, read_description
from nersys.inference.sessions import has_cuda
from nersys.ner import export as exporting
from nersys.ner import graphs as span_graphs
from nersys.storage import Folder
from tests.formats.helpers import random_record
from tests.helpers import TITLES

TEXTS = [record.text for record in TITLES]
NODE = Path(__file__).parents[2] / "examples/node"


@pytest.fixture(scope="module")
def predictor(model_dir):
    return nersys.load(model_dir)


def test_the_exported_model_is_accurate(predictor):
    assert micro_f1([record.spans for record in TITLES[340:]], predictor.spans(TEXTS[340:])) > 0.9


def test_an_export_calibrates_scores_on_dev_and_keeps_the_entities(student, predictor, tmp_path):
    """Labels of which a third are missing make the student overconfident."""
    rng = random.Random(0)
    gold = [record._replace(spans=tuple(s for s in record.spans if rng.random() < 0.67)) for record in TITLES]
    exporting.export(student, Decoder(0.4), gold[100:], TEXTS[:340], 0.02, Folder.at(tmp_path))
    calibrated, errors = nersys.load(tmp_path), []
    for model in (predictor, calibrated):
        entities, right = outcomes(model.find(TEXTS[:100]), gold, model.labels)
        errors.append(calibration_error(entities.prob, right))
    assert errors[1] < 0.07 < 0.25 < errors[0]
    assert calibrated.spans(TEXTS) == predictor.spans(TEXTS)


@pytest.mark.skipif(not (NODE / "node_modules").exists(), reason="needs `npm ci` in examples/node")
def test_the_node_example_agrees_with_python_on_every_vector(predictor, model_dir):
    vectors = json.loads(Path(model_dir, predictor.description["files"]["vectors"]).read_bytes())
    wanted = predictor.predict(vector["text"] for vector in vectors)
    assert [vector["entities"] for vector in vectors] == wanted
    assert any(max(v["text"][: e["start"]], default="") > "\uffff" for v in vectors for e in v["entities"])
    assert wanted[-1][-1]["end"] > 2 * predictor.description["window"]
    done = subprocess.run(["node", NODE / "check.mjs", model_dir], capture_output=True, text=True, check=False)
    assert (done.stderr, done.stdout) == ("", f"{len(wanted)} titles and {sum(map(len, wanted))} entities agree.\n")


def test_the_torch_model_is_scored_on_the_gpu_if_there_is_one(monkeypatch):
    model, visited = torch.nn.Linear(1, 1), []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(model, "to", lambda device: (visited.append(str(device)), model)[1])
    with ladder.reference(model):
        assert visited == ["cuda"]
    assert visited == ["cuda", "cpu"]


def test_entities_are_slices_of_the_users_own_text(predictor):
    rng = random.Random(0)
    texts = [random_record(rng).text + rng.choice(TEXTS) for _ in range(200)]
    texts += ["  华为   Mate60  手机壳 ", "İpek真丝围巾", "５㎏装™Ⅲ代大米", "[SEP][MASK]<script>=1+1华为手机"]
    results = predictor.predict(texts)
    assert sum(map(len, results)) > 400
    for text, entities in zip(texts, results, strict=True):
        assert all(e["text"] == text[e["start"] : e["end"]] != "" and 0.4 <= e["score"] <= 1 for e in entities)
        assert all(a["end"] <= b["start"] for a, b in zip(entities, entities[1:], strict=False))  # noqa: RUF007


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("HUAWEI蓝牙耳机", "huawei蓝牙耳机"),
        ("ＳＯＮＹ 音箱", "sony 音箱"),
        ("李宁\u3000卫衣\xa0黑色\tXL", "李宁 卫衣 黑色 XL"),
    ],
)
def test_case_width_and_kinds_of_space_give_the_same_entities(predictor, text, same):
    first, second = predictor.spans([text, same])
    assert first == second != []


def test_a_boundary_inside_a_word_piece(predictor):
    assert [e["text"] for e in predictor.predict(["iPhone14ProMax256G"])[0]] == ["iPhone", "14ProMax", "256G"]


def test_a_long_title_is_read_to_its_end(predictor):
    last = predictor.predict(["包邮" * 300 + "海尔冰箱"])[0][-1]
    assert (last["start"], last["text"]) == (602, "冰箱")


def test_company_in_the_batch_changes_nothing(predictor, model_dir):
    texts = ["", *TEXTS, "包邮" * 300, " ", ""]
    together = nersys.load(model_dir, threads=2).predict(texts)
    assert together == [predictor.predict([text])[0] for text in texts]
    assert together[0] == together[-1] == predictor.predict([]) == []


def test_a_bare_string_is_refused(predictor):
    with pytest.raises(TypeError, match="list of titles"):
        predictor.predict("华为手机")


def test_predicting_imports_nothing_heavy(model_dir):
    program = (
        f"import sys, nersys.cli.main as m; m.main(['predict', {model_dir!r}, '--text', '华为手机']);"
        "print({'torch', 'transformers', 'ray', 'onnx', 'pandas'} & set(sys.modules))"
    )
    lines = (
        subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout.decode().splitlines()
    )
    assert lines == ["[华为 brand][手机 product]", "set()"]


def test_the_folder_is_onnx_and_json_only(model_dir):
    description = read_description(Folder.at(model_dir))
    graphs, files = description["graphs"], description["files"]
    assert {path.name for path in Path(model_dir).iterdir()} == {"model.json", *graphs.values(), files["vectors"]}
    for target, kind in (("cpu", onnx.TensorProto.INT8), ("cuda", onnx.TensorProto.FLOAT16)):
        onnx.checker.check_model(model := onnx.load(Path(model_dir) / graphs[target]))
        assert {tensor.data_type for tensor in model.graph.initializer if tensor.dims == [3 * 48, 48]} == {kind}


def test_a_graph_that_loses_f1_gives_way(student, tmp_path, monkeypatch):
    monkeypatch.setattr(span_graphs, "Int8Product", lambda low, high: Int8Product(1000 * low, 1000 * high))
    cpu = exporting.export(student, Decoder(0.4), TITLES[340:], TEXTS[:50], 0.002, Folder.at(tmp_path))["graphs"]["cpu"]
    assert (cpu["precision"], cpu["agreement"], [graph["precision"] for graph in cpu["refused"]]) == (
        "fp32",
        1,
        ["int8"],
    )
    assert read_description(Folder.at(tmp_path))["graphs"]["cpu"].startswith("fp32-")


def test_publishing_leaves_a_whole_model_wherever_it_is_cut_off(student, model_dir, tmp_path, monkeypatch):
    new, target = Folder.at(tmp_path / "new"), Folder.at(tmp_path / "model")
    exporting.export(student, Decoder(0.7), TITLES[340:], TEXTS[:50], 1.0, new)
    write = Folder.write
    for allowed in range(4):
        shutil.rmtree(target.path, ignore_errors=True)
        shutil.copytree(model_dir, target.path)
        budget = iter(range(allowed))
        monkeypatch.setattr(Folder, "write", lambda *args, budget=budget: (next(budget), write(*args)))
        with pytest.raises(StopIteration):
            publish(new, target)
        assert nersys.load(target).predict(TEXTS[:5]) == nersys.load(model_dir).predict(TEXTS[:5])
    monkeypatch.undo()
    publish(new, target)
    assert target.names() == new.names()


def test_missing_damaged_and_newer_models_are_named(model_dir, tmp_path):
    with pytest.raises(nersys.NersysError, match="not a nersys model"):
        nersys.load(tmp_path)
    copy = shutil.copytree(model_dir, tmp_path / "model")
    next(copy.glob("int8-*")).write_bytes(b"half")
    with pytest.raises(nersys.NersysError, match="damaged"):
        nersys.load(copy, "cpu")
    (copy / "model.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(nersys.NersysError, match="Upgrade"):
        nersys.load(copy)


@pytest.mark.skipif(not has_cuda(), reason="needs ONNX Runtime's CUDA provider")
def test_the_fp16_graph_agrees_on_cuda(model_dir):
    assert micro_f1(nersys.load(model_dir, "cpu").spans(TEXTS), nersys.load(model_dir, "cuda").spans(TEXTS)) > 0.98
