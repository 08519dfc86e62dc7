import json
import subprocess
import sys

import pytest
import yaml

import nersys
from nersys.commands.explain import explanations as explain
from nersys.config.loading import override
from nersys.data.spans import Span
from nersys.errors import NersysError
from nersys.inference.linking.mentions import duel_record
from nersys.linking.config import LinkConfig
from nersys.linking.inputs import load_link_inputs
from nersys.storage import Folder
from tests.linking.world import ENTRIES, TINY, document, make_documents, write_documents, write_lines
from tests.processes import open_in_browser
from tests.serving.client import request, served

TRAIN, TEST = make_documents(400, seed=1), make_documents(40, seed=2)
MISLABELLED = document("男士白色黑色热卖华为手机", ("华为", "NIL_Home"))


@pytest.fixture(scope="module")
def inputs(tiny_encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("link")
    recipe = {**TINY, "min_steps": 0, "epochs": 10, "batch_size": 16}
    settings = {"encoder.name": tiny_encoder, "other_encoders": [tiny_encoder], "student": recipe}
    settings |= {"train": recipe, "train.reader.frozen_layers": "auto"}
    settings["resources.precision"] = "fp32"  # so that CPUs with and without bf16 train the same tiny teachers
    (folder / "config.yaml").write_text(yaml.safe_dump({**settings, "folds": 2, "tune": {"trials": 2, "titles": 40}}))
    unlabelled = [d._replace(spans=(Span(*d.spans[0][:2], "?"),)) for d in make_documents(60, seed=3)]
    return {
        "kb": write_lines(folder / "kb.jsonl", (entry._asdict() for entry in ENTRIES)),
        "train": write_documents(folder / "train.json", [*TRAIN, MISLABELLED]),
        "test": write_documents(folder / "test.json", TEST),
        "unlabeled": write_documents(folder / "unlabeled.json", unlabelled),
        "config": folder / "config.yaml",
    }


@pytest.fixture(scope="module")
def run(ray_cluster, inputs, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    return out, nersys.fit(out=out, preset="quick", quiet=True, **inputs)


def test_fit_predict_evaluate(run, inputs, cli, tmp_path):
    out, results = run
    assert {"tune", "folds", "clean", "labels", "student", "export", "encoders/1-states-under-last"} < results.keys()
    assert results["test"]["f1"] > 0.9
    assert cli("link", "predict", out / "model", inputs["test"], "--out", tmp_path / "pred.json")[0] == 0
    scores = json.loads(cli("link", "evaluate", inputs["test"], "--pred", tmp_path / "pred.json", "--json")[1])
    assert scores["f1"] == results["test"]["f1"] == nersys.evaluate_links(inputs["test"], out / "model")["f1"]
    assert scores["candidate_recall"] == 1
    first = json.loads((tmp_path / "pred.json").read_text("utf-8").splitlines()[0])
    assert first["text_id"] == "0"
    assert first["mention_data"][0].keys() == {"mention", "offset", "kb_id", "candidates", "nil_score"}


def test_the_wrong_label_is_set_aside_for_review(run):
    removed = [json.loads(line) for line in (run[0] / "clean/removed.jsonl").read_text("utf-8").splitlines()]
    assert {record["text"]: record["mention_data"][0]["suggestion"] for record in removed}[MISLABELLED.text] == "0Phone"
    assert len(removed) <= 40


def test_the_report_compares_the_nil_strategies(run):
    page = (run[0] / "report.html").read_text("utf-8")
    assert all(name in page for name in ("threshold", "candidate", "classifier", "(in use)"))
    assert page.count(", AUC ") == 3


def test_a_second_run_skips_everything_and_an_extraction_run_is_refused(run, inputs, cli):
    code, _, messages = cli("link", "export", "--out", run[0])
    assert (code, "export: up to date" in messages, "folds: up to date" in messages) == (0, True, True)
    assert "is a run of `nersys link fit`" in cli("fit", "--train", inputs["train"], "--out", run[0])[2]


def test_linking_needs_no_torch(run):
    script = (
        "import nersys, sys; nersys.load(sys.argv[1]); assert not {'torch', 'ray', 'transformers'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", script, run[0] / "model"], check=True)


def test_the_deciding_word_explains_a_link(run, cli, tmp_path):
    [(_, answer, words)] = explain(str(run[0]), "包邮新款华为卫衣", ["华为"])
    assert answer == "0Wear (华为)"
    noise = dict(reversed(words))
    assert min(noise["卫"], noise["衣"]) < min(noise[char] for char in "包邮新款")
    page = tmp_path / "page.html"
    assert cli("explain", run[0] / "model", "--text", "<b>海尔冰箱", "--mention", "海尔", "--out", page)[0] == 0
    assert "海尔 → NIL_Home" in page.read_text("utf-8")


def test_serving_a_linker(run, tmp_path):
    records, wrong = (
        [duel_record(d) for d in TEST[:5]],
        {"text": "华为", "mention_data": [{"mention": "小米", "offset": 0}]},
    )
    with served(run[0] / "model", tmp_path) as server:
        reply = request(f"{server.url}/predict", {"texts": records})[1]
        assert reply["results"] == nersys.load(run[0] / "model").predict(records)
        assert request(f"{server.url}/predict", {"texts": [wrong]})[0] == 422
        assert "华为<small>" in open_in_browser(server.url, tmp_path)


def test_ids_that_the_kb_lacks_or_repeats_are_counted(inputs, tmp_path):
    def load(train, kb=(inputs["kb"],) * 2):
        settings = {"kb.files": list(map(str, kb)), "data.train": str(write_documents(tmp_path / "t.json", train))}
        return load_link_inputs(override(LinkConfig(), settings), Folder.at(tmp_path))

    found = load([*TRAIN, document("绿联手机", ("绿联", "404"))])
    assert "12 duplicate KB ids" in found.facts["notes"][0]
    assert found.facts["notes"][1] == "train: 1 gold ids are not in the KB, such as '404'; they are left out"
    assert len(found.train) + len(found.dev) == len(TRAIN)
    with pytest.raises(NersysError, match="None of the ids"):
        load([document("绿联手机", ("绿联", "404"))])
