"""From word lists to a model, then suggestions, a retraining on new labels, and the cleaning of those."""

import json

import pytest
import yaml

import nersys
from nersys.config.loading import override
from nersys.data.spans import Record, Span, SpanTable
from nersys.errors import NersysError
from nersys.formats.reading import read_records
from nersys.formats.source import Row
from nersys.labels.choosing import choose
from nersys.labels.doubts import rank_doubts
from nersys.ner.config import Config
from nersys.ner.inputs import load_inputs
from nersys.storage import Folder
from tests.helpers import TITLES, write_jsonl

TEACHER = {
    "body": {"type": "lstm", "vectors": "elmo", "size": 32, "dropout": 0.0},
    "head.type": "crf",
    "pseudo": {"titles": 50, "confidence": 0.5},
    "unmatched_weight": 0.5,
    **{"epochs": 8, "attack.type": "none", "awp.gate": "never"},
}
SPOILT = Record(TITLES[0].text, (TITLES[0].spans[0]._replace(label=TITLES[0].spans[1].label), *TITLES[0].spans[1:]))


@pytest.fixture(scope="module")
def first(ray_cluster, files, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lists")
    lists = {name: folder / f"{name}.txt" for name in ("brand", "product")}
    for name, file in lists.items():
        file.write_text(
            "\n".join(t[a:b] for t, spans, *_ in TITLES[:60] for a, b, label in spans if label == name), "utf-8"
        )
    nersys.label(files["train"], folder / "partial.jsonl", lists=lists)
    changes = {"train": TEACHER, "pretrain.dapt.epochs": 0, "pretrain.tapt.epochs": 0, "vectors.elmo.epochs": 1}
    more = {"unlabeled": files["unlabeled"], "config": files["config"], "overrides": changes, "quiet": True}
    return folder / "run", nersys.fit(folder / "partial.jsonl", folder / "run", preset="quick", **more)


@pytest.fixture(scope="module")
def second(first, files, tmp_path_factory):
    folder = tmp_path_factory.mktemp("second")
    gold, changes = write_jsonl(folder / "gold.jsonl", [SPOILT, *TITLES[1:340]]), {"train.pseudo.titles": 0}
    more = {
        "test": files["test"],
        "overrides": {**changes, "train.body.vectors": "random", "distill.fill": 1000, "data.shard_titles": 1000},
        "quiet": True,
    }
    return folder / "run", nersys.fit(None, folder / "run", add=gold, previous=first[0], **more)


def test_with_no_gold_there_is_no_search_and_scores_are_agreement(first, cli):
    out, results = first
    assert "tune" not in results and results["student"]["f1"] > 0.7
    assert results["pretrain/vectors-elmo"]["history"] and not list(out.rglob("round-1"))
    assert results["folds"]["folds"][0]["steps"] > 8 * -(-135 // 16)  # pseudo-labelled titles have joined
    assert "agreement with the lists" in (out / "report.html").read_text("utf-8")
    assert "only partly labelled" in cli("clean", out)[2]


def test_suggestions_are_new_prefilled_and_not_yet_labels(first, files, cli, tmp_path):
    (skipped := tmp_path / "done.txt").write_text("\n".join(record.text for record in TITLES[200:390]), "utf-8")
    command = ["suggest", first[0] / "model", files["unlabeled"], "--count", 5, "--exclude", skipped]
    chosen = [json.loads(line) for line in cli(*command)[1].splitlines()]
    assert len(chosen) == 5 and {line["text"] for line in chosen} < {record.text for record in TITLES[390:]}
    assert any(line["label"] for line in chosen)
    assert cli(*command, "--to", "label-studio", "--out", tmp_path / "tasks.json")[0] == 0
    assert all(task["predictions"] for task in json.loads((tmp_path / "tasks.json").read_text("utf-8")))
    with pytest.raises(NersysError, match="5 tasks have no annotation"):
        read_records(str(tmp_path / "tasks.json"))


def test_retraining_reuses_the_encoder_learns_new_types_and_compares(first, second, cli):
    out, results = second
    config = yaml.safe_load((out / "config.yaml").read_text("utf-8"))
    assert config["encoder"]["name"] == str(first[0] / "pretrain/base/encoder")
    assert config["train"]["head"]["type"] == "crf" and "agreement" not in results["data"]
    assert sum(results["labels"]["shards"].values()) > 600  # recombined titles make up for the few real ones
    assert len(nersys.load(out / "model").labels) > len(nersys.load(first[0] / "model").labels) == 2
    scores = {(found["split"], found["types"]): found for found in results["comparison"]["scores"]}
    assert scores["test", "all"]["new"] == results["test"]["f1"] and scores["test", "all"]["interval"][0] > 0
    assert scores["test", "the old ones"]["old"] > scores["test", "all"]["old"]
    assert "needs a new folder" in cli("fit", "--from", out, "--out", out)[2]


def test_clean_puts_the_wrong_label_first_and_loses_no_title(second, cli, tmp_path):
    assert cli("clean", second[0])[0] == 0
    reviewed = read_records(str(second[0] / "review.jsonl"))
    assert SPOILT in reviewed[:3] and sorted(reviewed) == sorted([SPOILT, *TITLES[1:340]])
    assert "may hold corrections" in cli("clean", second[0])[2]
    doubts = nersys.clean(second[0], tmp_path / "tasks.json", to="label-studio", top=3)
    assert read_records(str(tmp_path / "tasks.json")) == reviewed[:3]
    assert (SPOILT.spans[0], TITLES[0].spans[0]) in [(doubt["given"], doubt["suggested"]) for doubt in doubts[:5]]


def test_doubts_of_each_kind():
    records = [Record("甲乙丙丁戊己庚辛壬癸", (Span(0, 2, "a"), Span(2, 4, "a"), Span(5, 6, "b"), Span(6, 8, "b")))]
    guesses = SpanTable.of([(0, 0, 2, 1, 0.9), (0, 2, 5, 0, 0.8), (0, 6, 8, 1, 0.6), (0, 8, 10, 0, 0.7)])
    assert [doubt.describe(records[0].text) for doubt in rank_doubts(records, guesses, ["a", "b"])] == [
        "甲乙 [a] → 甲乙 [b]",
        "己 [b] → no entity",
        "丙丁 [a] → 丙丁戊 [a]",
        "no entity → 壬癸 [a]",
    ]


def test_the_chosen_titles_are_uncertain_and_unlike_each_other():
    scores = {"华为手机壳": 0.45, "华为手机壳子": 0.5, "华为 手机壳": 0.45, "海尔冰箱": 0.7, "李宁卫衣": 0.99}
    rows = [Row(t, (), {"entities": [{"start": 0, "end": len(t), "score": score}]}) for t, score in scores.items()]
    assert [row.text[:2] for row in choose(rows, 2)] == ["华为", "海尔"]
    assert len(choose(rows, 9)) == 4


def test_later_labels_replace_earlier_ones_but_partial_ones_never_replace_gold(tmp_path):
    def write(name, records, **fields):
        lines = [{"text": text, "label": spans, **fields} for text, spans, *_ in records]
        (tmp_path / name).write_text("".join(json.dumps(line) + "\n" for line in lines))
        return str(tmp_path / name)

    partial = write("partial.jsonl", [Record(text, spans[:1]) for text, spans, *_ in TITLES[:150]], partial=True)
    additions = [write("corrected.jsonl", TITLES[:1]), partial]
    settings = {"data.train": write("train.jsonl", [SPOILT, *TITLES[1:100]]), "data.additions": additions}
    inputs = load_inputs(override(Config(), settings), Folder.at(tmp_path))
    gold = [record for record in inputs.train + inputs.dev if not record.partial]
    assert sorted(gold) == sorted(TITLES[:100]) and len(inputs.train + inputs.dev) == 150
    assert len(inputs.dev) == 30 and set(inputs.dev) < set(gold)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("student.head.type=crf", "The student learns from soft labels"),
        ("train.body.type=flat", "needs word lists"),
        ("train.pseudo.titles=9", "needs titles to label"),
    ],
)
def test_recipes_that_cannot_run_are_refused(cli, files, tmp_path, setting, message):
    assert message in cli("fit", "--train", files["train"], "--preset", "quick", "--set", setting, "--out", tmp_path)[2]
