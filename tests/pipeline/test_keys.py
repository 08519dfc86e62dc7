"""What makes the real stages run again. Making a plan starts no Ray and trains nothing."""

import os
import shutil

import pytest

import nersys
from nersys.fitting.fit import planner
from nersys.fitting.settings import Request
from tests.helpers import TITLES, write_jsonl

EXPORT = {"export", "test", "report"}
STUDENT = {"student", *EXPORT}
TEACHERS = {"tune", "folds", "labels", *STUDENT}


@pytest.fixture
def keys(files):
    def of(changes=None):
        given = {f"data.{name}": str(files[name]) for name in ("train", "test", "unlabeled")}
        request = Request("no-such-run", "export", "quick", str(files["config"]), {**given, **(changes or {})})
        with planner(config := request.resolve().config) as plan_for:
            plan = plan_for(config)
            return {stage.name: stage.key for stage in plan.until()}

    return of


def differing(before, after):
    return {name for name in after if before.get(name) != after[name]}


@pytest.mark.parametrize(
    ("changes", "wanted"),
    [
        ({"threshold": 0.9}, EXPORT),
        ({"export.max_loss": 0.01}, EXPORT),
        ({"student.epochs": 2}, STUDENT),
        ({"distill.gold_weight": 0.5}, STUDENT),
        ({"distill.min_prob": 0.1}, {"labels", *STUDENT}),
        ({"folds": 3}, TEACHERS - {"tune"}),
        ({"train.lr": 0.03}, TEACHERS),
        ({"pretrain.tapt.epochs": 2}, {"pretrain/tapt", *TEACHERS}),
        ({"resources.parallel": 1, "resources.checkpoint_minutes": 1, "tune.fewest_dev": 1}, set()),
    ],
)
def test_a_setting_reruns_what_depends_on_it_and_no_more(keys, changes, wanted):
    assert differing(keys(), keys(changes)) == wanted


def test_a_fine_tuned_teacher_joins_only_few_labels_and_leaves_the_folds_work_alone(keys):
    characters = sum(len(record.text) for record in TITLES[:300])  # of which a tenth becomes dev
    assert keys({"finetuned.most_characters": characters // 2}) == keys()
    joined, own = {"finetuned.most_characters": characters}, {"finetuned", "mixed-labels", *STUDENT}
    assert differing(keys(), keys(joined)) == own
    assert differing(keys(joined), keys({**joined, "finetuned.recipe.epochs": 2})) == own


def test_there_is_no_fine_tuned_teacher_where_word_lists_labelled_dev(keys, files, tmp_path):
    (tmp_path / "brands.txt").write_text("华为", "utf-8")
    nersys.label(files["train"], partial := tmp_path / "partial.jsonl", lists={"brand": tmp_path / "brands.txt"})
    found = keys({"data.train": str(partial), "data.holdout": 0.4, "finetuned.most_characters": 10**6})
    assert {"labels", "finetuned"} & found.keys() == {"labels"}


def test_keys_hash_content_and_neither_paths_nor_times(keys, files, tiny_encoder, tmp_path):
    encoder = shutil.copytree(tiny_encoder, tmp_path / "moved")
    os.utime(encoder / "model.safetensors", (0, 0))
    moved = {f"data.{name}": shutil.copy(files[name], tmp_path) for name in ("train", "test", "unlabeled")}
    assert keys({"encoder.name": str(encoder), **moved}) == keys()
    weights = bytearray((encoder / "model.safetensors").read_bytes())
    weights[-1] ^= 1
    (encoder / "model.safetensors").write_bytes(weights)
    assert differing(keys(), keys({"encoder.name": str(encoder)})) == keys().keys() - {"data"}


def test_one_changed_label_reruns_the_teachers_but_not_pretraining(keys, tmp_path):
    changed = [TITLES[0]._replace(spans=TITLES[0].spans[1:]), *TITLES[1:300]]
    after = keys({"data.train": write_jsonl(tmp_path / "train.jsonl", changed)})
    assert differing(keys(), after) == {"data", *TEACHERS}


def test_a_new_version_of_a_stage_reruns_it(keys, monkeypatch):
    from nersys.ner.stages.results import SpanExport

    before = keys()
    monkeypatch.setattr(SpanExport, "version", SpanExport.version + 1)
    assert differing(before, keys()) == EXPORT
