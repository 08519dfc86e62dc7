import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers import AutoModelForMaskedLM, AutoTokenizer

import nersys
from nersys.commands.explain import explanations as explain
from nersys.formats.reading import read_rows
from nersys.formats.writing import write_table
from nersys.ner.model import SpanModel
from nersys.storage import Folder
from tests.helpers import NGRAM, TITLES, flags

ROOT = Path(__file__).parents[2]
BRANDED = next(record.text for record in TITLES if record.text.startswith("华为"))


@pytest.fixture(scope="module")
def run(ray_cluster, files, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    return out, nersys.fit(out=out, preset="quick", **files)


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copytree(run[0], tmp_path / "run")


def finished(out):
    """The run's own stages, and not those that it has set aside."""
    found = {str(path.parent.relative_to(out)): path.stat().st_mtime_ns for path in out.rglob("manifest.json")}
    return {stage: time for stage, time in found.items() if not stage.startswith("aside/")}


def rerun(before, out):
    return {stage for stage, time in finished(out).items() if before.get(stage) != time}


def soft_labels(stage):
    rows = pq.read_table(stage / "shards").to_pylist()
    return {row["text"]: {(s["start"], s["end"], s["label"]): s["prob"] for s in row["spans"]} for row in rows}


def test_every_stage_learns_something(run, files, cli):
    out, results = run
    assert results["pretrain/dapt"]["mlm_loss"] < results["pretrain/dapt"]["mlm_loss_before"] - 0.2
    assert len(results["tune"]["trials"]) == 2
    assert results["folds"]["out_of_fold_f1"] > 0.6
    assert all(0 < fold["awp_step"] < fold["steps"] for fold in results["folds"]["folds"])
    assert results["test"]["f1"] > 0.8
    assert (
        json.loads(cli("evaluate", files["test"], "--model", out / "model", "--json")[1])["f1"] == results["test"]["f1"]
    )


def test_one_part_is_tagged_as_predict_would(run, files, tmp_path):
    texts = files["unlabeled"].read_text("utf-8").splitlines()
    assert nersys.tag(run[0] / "model", files["unlabeled"], tmp_path) == len(texts)
    assert pq.read_table(tmp_path)["entities"].to_pylist() == nersys.load(run[0] / "model").predict(texts)


def test_the_cpu_preset_pretrains_once_and_gives_its_fine_tuned_teacher_the_vote_that_it_earns(
    ray_cluster, files, tiny_encoder, tmp_path, capsys
):
    small = {**NGRAM, "epochs": 5, "min_steps": 0, "lr": 1e-2, "batch_size": 16, "evaluations": 2}
    teacher = {**small, "body": {**NGRAM["body"], "type": "contextual", "mlm": {"epochs": 14, "batch_size": 16}}}
    changes = {"encoder.name": tiny_encoder, "train": teacher, "student": small, "folds": 2, "distill.fill": 0}
    changes["finetuned.recipe"] = {"encoder_lr": 1e-2, "lr": 2e-2, "batch_size": 16, "head.size": 16}
    given = {name: files[name] for name in ("train", "test", "unlabeled")}
    results = nersys.fit(out=tmp_path, preset="cpu", overrides=changes, time_budget="9h", **given)
    assert re.search(r"Estimate: about \d+ .*Sized to the budget: ", capsys.readouterr().err, re.S)
    assert results["test"]["f1"] > 0.8
    assert "tune" not in results  # dev is too small for it
    mlm = results["pretrain/mlm-32-8-1-2-lstm"]
    assert mlm["mlm_loss"] < mlm["mlm_loss_before"] - 1
    [(mention, label, words)] = explain(str(tmp_path), BRANDED, ["华为"])
    assert (mention, label, "".join(char for char, _ in words)) == ("华为", "brand", BRANDED)
    assert results["finetuned"]["f1"] > 0.8
    weight, teacher = results["finetuned"]["weight"], SpanModel.load(Folder.at(tmp_path / "finetuned/network"))
    folds, mixed = (soft_labels(tmp_path / name) for name in ("labels", "mixed-labels"))
    assert weight > 0 and mixed.keys() == folds.keys()
    for text in list(mixed)[:20]:
        found, labels = teacher.find([text], 0.02), teacher.schema.labels
        own = {(a, b, labels[i]): prob for (_, a, b, i), prob in zip(found.entries(), found.prob, strict=True)}
        for span in folds[text] | own | mixed[text]:
            wanted = (1 - weight) * folds[text].get(span, 0) + weight * own.get(span, 0)
            assert mixed[text].get(span, 0) == pytest.approx(wanted, abs=0.05)  # it may have labelled in bf16

    before = finished(tmp_path)
    nersys.fit(None, tmp_path, overrides={"student.epochs": 1}, until="distill")
    assert rerun(before, tmp_path) == {"student"}

    before, untrained = finished(tmp_path), {"epochs": 0.1, "min_steps": 0, "lr": 1e-9, "encoder_lr": 1e-9}
    results = nersys.fit(None, tmp_path, overrides={"finetuned.recipe": untrained}, until="distill")
    assert rerun(before, tmp_path) == {"finetuned", "mixed-labels", "student"}
    assert (results["finetuned"]["weight"], soft_labels(tmp_path / "mixed-labels")) == (0, folds)


def test_an_entity_rests_on_its_own_characters(run):
    [(mention, label, words)] = explain(str(run[0]), BRANDED, ["华为"])
    assert (mention, label) == ("华为", "brand")
    assert min(words, key=lambda word: word[1])[0] in "华为"
    assert "&lt;" in nersys.explain(run[0], f"{BRANDED} <b>", ["华为"])


def test_what_the_stages_leave_opens_in_other_tools(run):
    out, _ = run
    encoder = out / "pretrain/tapt/encoder"
    model, report = AutoModelForMaskedLM.from_pretrained(encoder, output_loading_info=True)
    assert not report["missing_keys"]
    assert model(**AutoTokenizer.from_pretrained(encoder)("华为", return_tensors="pt")).logits.shape[1] == 4
    soft = pq.read_table(out / "labels/shards").to_pylist()
    assert not {row["text"] for row in soft} & {record.text for record in TITLES[360:]}
    assert {key for row in soft for span in row["spans"] for key in span} == {"start", "end", "label", "prob"}
    assert len(EventAccumulator(str(out / "tensorboard/folds/fold-0")).Reload().Scalars("f1")) == 3
    assert not list(out.rglob("checkpoints"))


def test_the_same_command_skips_every_stage_without_ray_or_torch_and_ends_with_the_table(run, files, copy):
    before = finished(copy)
    shutil.rmtree(copy / "model")
    script = "import sys, nersys.cli.main as m; sys.exit(m.main() or bool({'ray', 'torch'} & {*sys.modules}))"
    done = subprocess.run(
        [sys.executable, "-c", script, "fit", *flags(files), "--out", copy], capture_output=True, text=True
    )
    assert (done.returncode, rerun(before, copy)) == (0, set())
    assert all(row in done.stdout for row in ("Folds", "Ensemble", "Student", "Exported", "MB", "Titles/s"))
    assert nersys.load(copy / "model").predict(["华为手机"]) == nersys.load(run[0] / "model").predict(["华为手机"])


def test_a_changed_setting_reruns_only_what_depends_on_it_and_the_old_one_comes_back_free(files, copy, cli):
    before, model = finished(copy), (copy / "model/model.json").read_bytes()
    assert cli("distill", "--out", copy, "--set", "student.epochs=2")[0] == 0
    assert rerun(before, copy) == {"student"}
    assert (copy / "model/model.json").read_bytes() == model
    before_export = finished(copy)
    assert cli("export", "--out", copy, "--set", "threshold=0.9")[0] == 0
    assert rerun(before_export, copy) == {"export", "test", "report"}
    assert (copy / "model/model.json").read_bytes() != model
    assert [path.read_bytes() for path in copy.glob("aside/model/*/model.json")] == [model]

    code, _, messages = cli("fit", *flags(files), "--out", copy)  # which forgets both settings
    assert (code, finished(copy), (copy / "model/model.json").read_bytes()) == (0, before, model)
    assert "threshold was 0.9, and is now 0.4" in messages
    assert "Deleted student" in cli("prune", copy)[1]
    assert (finished(copy), (copy / "aside").exists()) == (before, False)


def test_a_dry_run_prints_the_settings_and_the_plan(copy, cli):
    before = sorted(copy.rglob("*"))
    code, printed, _ = cli("export", "--out", copy, "--set", "folds=3", "--dry-run")
    assert (code, yaml.safe_load(printed)["folds"], sorted(copy.rglob("*"))) == (0, 3, before)
    assert re.search(r"tune +done\n.* folds +will run again, for a change in its count\n", printed)


def test_a_setting_that_the_runs_release_lacked_is_named_when_it_changes(copy, cli):
    stored = yaml.safe_load((copy / "config.yaml").read_text())
    del stored["finetuned"]
    (copy / "config.yaml").write_text(yaml.safe_dump(stored))
    printed = cli("export", "--out", copy, "--set", "finetuned.most_characters=99999", "--dry-run")[1]
    assert re.findall(r"\S+ was .*, and is now .*", printed) == ["finetuned.most_characters was 0, and is now 99999"]


def test_an_interrupted_stage_repeats_no_finished_fold(copy, cli):
    for name in ("manifest.json", "fold-1/result.json"):
        (copy / "folds" / name).unlink()
    kept = (copy / "folds/fold-0/result.json").stat().st_mtime_ns
    code, _, messages = cli("train", "--out", copy)
    assert (code, (copy / "folds/fold-0/result.json").stat().st_mtime_ns) == (0, kept)
    assert "fold-1: out-of-fold F1" in messages
    assert "AWP began at step" in messages


def test_it_works_with_no_unlabelled_file_and_an_encoder_as_the_student(ray_cluster, files, tmp_path):
    student = {"body": {"type": "encoder", "layers": 1, "lstm_layers": 1, "dropout": 0.0}, "encoder_lr": 1e-2}
    changes = {"pretrain.tapt.epochs": 0, "tune.trials": 0, "student": student}
    results = nersys.fit(
        files["train"], tmp_path, preset="quick", config=files["config"], overrides=changes, quiet=True
    )
    assert set(results) == {"pretrain/base", "data", "folds", "student", "export", "report"}
    assert results["export"]["graphs"]["cpu"]["f1"] > 0.6


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (["--unlabeled", "missing.txt"], "missing.txt: no such file"),
        (["--set", "student.lr=0"], "student.lr is 0"),
        (["--set", "tune.space=nope"], "tune.space is 'nope'"),
        (["--set", "encoder.name=/no/such/folder"], "encoder.name: cannot load"),
        (["--set", "resources.train_workers=999", "--set", "folds=3"], "resources.train_workers is 999"),
    ],
)
def test_a_mistake_fails_before_any_training_and_harms_nothing(files, copy, cli, extra, message):
    before = finished(copy)
    code, _, messages = cli("fit", *flags(files), "--out", copy, *extra)
    assert code == 2
    assert message in messages
    assert finished(copy) == before


def test_the_readmes_commands_and_snippets_run(files, run, tmp_path, cli, monkeypatch):
    """Each `fit` gets tiny settings. The run `first` starts as a finished one."""
    readme = (ROOT / "README.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    shutil.copytree(run[0], "runs/first")
    for name in ("train", "test", "unlabeled"):
        shutil.copy(files[name], ".")
    brands = [next((text[a:b] for a, b, label in spans if label == "brand"), "") for text, spans, *_ in TITLES]
    known = [brand * (i % 4 > 0) for i, brand in enumerate(brands)]
    for name in ("catalogue.xlsx", "catalogue.csv"):
        write_table(["标题", "品牌"], ([r.text, cell] for r, cell in zip(TITLES, known, strict=True)), name)
    Path("brands.csv").write_text("\n".join(sorted(set(brands) - {""})), "utf-8")
    Path("attributes.yaml").write_text(re.search(r"```yaml\n(.*?)```", readme, re.S)[1], "utf-8")
    short = {"pretrain.dapt.epochs": 0, "pretrain.tapt.epochs": 0, "tune.trials": 0, "train.epochs": 3}
    for command in (shlex.split(line, comments=True) for line in re.findall(r"^nersys (\w+ \S*[-./].*)", readme, re.M)):
        tiny = ["--preset", "quick", "--config", files["config"]]
        tiny += [f"--set={key}={value}" for key, value in short.items() if "runs/brands" in command]
        code, _, messages = cli(*command, *tiny * (command[0] == "fit"))
        assert code == 0, messages
        if command[:2] == ["predict", "runs/brands/customized"]:
            filled = [row.columns["品牌"] for row in read_rows("filled.xlsx")]
            assert sum(map(str.__eq__, filled[::4], brands[::4])) >= 90
    assert all(Path(name).stat().st_size for name in ("tagged.jsonl", "filled.xlsx", "review.jsonl", "next.jsonl"))
    for snippet in re.findall(r"```python\n(.*?)```", readme, re.S):
        exec(snippet)
