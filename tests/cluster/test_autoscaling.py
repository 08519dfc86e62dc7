"""The documented AWS command with the `gpu` preset, on a cluster like cluster.yaml's that starts with no worker."""

import contextlib
import io
import json
import re
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

import nersys
from nersys.cli.main import main
from nersys.cluster import private, resources
from nersys.config.loading import PACKAGE, preset_config, read_yaml
from nersys.ner.config import Config
from tests.cluster.autoscaler import autoscaling_cluster, slot_on_cpus
from tests.processes import listeners

ROOT = PACKAGE.parent
LENGTHS = {
    "data.shard_titles": 1500,
    "pretrain.dapt.epochs": 1,
    "pretrain.tapt.epochs": 1,
    "train.epochs": 0.1,
    "train.min_steps": 12,
    "train.evaluations": 3,
    "tune.trials": 3,
    "student.epochs": 0.1,
    "student.min_steps": 20,
    "student.evaluations": 1,
    "resources.checkpoint_minutes": 0,
}


def documented_settings():
    command = re.search(r"-- nersys fit (.*?)```", (ROOT / "docs/cluster.md").read_text(), re.DOTALL)[1]
    assert "--preset gpu" in command
    return re.findall(r"--set (\S+)", command)


@pytest.fixture(scope="module")
def run(tests_travel, files, tiny_encoder, tmp_path_factory):
    folder, declared = tmp_path_factory.mktemp("autoscaled"), read_yaml(ROOT / "cluster.yaml")["available_node_types"]
    small = {"CPU": 2, "GPU": 1}
    node_types = {name: (declared[name]["resources"] | small, most) for name, most in (("train", 2), ("t4", 1))}
    settings = [*documented_settings(), f"encoder.name={tiny_encoder}", "resources.precision=fp16"]
    command = ["fit", "--preset", "gpu", "--train", files["train"], "--unlabeled", str(files["unlabeled"])]
    command += [f"--set={setting}" for setting in (*settings, *(f"{key}={value}" for key, value in LENGTHS.items()))]
    with (
        tempfile.TemporaryDirectory() as short,  # a socket's path has at most 107 bytes
        autoscaling_cluster(node_types, 12, Path(short)) as (address, head),
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("RAY_ADDRESS", address)
        patch.setattr(resources, "Slot", slot_on_cpus(folder / "workers.jsonl", lost_in="fold-1"))
        with contextlib.redirect_stdout(said := io.StringIO()), contextlib.redirect_stderr(said):
            code = main([*command, "--out", str(folder / "run")])
        assert code == 0, said.getvalue()
        with nersys.cluster.runtime.connect():
            managed, open_to = private.nodes_are_managed(), listeners(head)
    lines = [json.loads(line) for line in (folder / "workers.jsonl").read_text().splitlines()]
    summary = json.loads((folder / "run/summary.json").read_text())
    return SimpleNamespace(
        folder=folder / "run",
        said=said.getvalue(),
        summary=summary,
        managed=managed,
        open_to=open_to,
        workers=[line for line in lines if "job" not in line],
        trainers=[line for line in lines if "job" in line],
    )


def test_it_asks_for_nodes_and_says_what_for(run):
    assert run.managed
    assert re.findall("start a node with a GPU of type (\\w+)", run.said)[0] == "A10G"
    assert run.open_to == {"127.0.0.1"}


def test_each_stage_gets_an_a10g_and_export_a_t4(run):
    *training, export = (worker["given"] for worker in run.workers)
    assert len(training) >= 2 + 3 + 5 + 1 + 1  # DAPT and TAPT, trials, folds, a labeller, the student
    assert all(given == {"CPU": 1, "GPU": 1, "accelerator_type:A10G": 0.001} for given in training)
    assert export == {"CPU": 1, "GPU": 1, "accelerator_type:T4": 0.001}


def test_the_cluster_grows_for_the_folds_and_the_run_outlasts_an_idle_node(run):
    def a10gs(line):
        return sum("accelerator_type:A10G" in names for names in line["up"])

    assert a10gs(run.trainers[0]) == 1
    assert max(a10gs(line) for line in run.trainers if line["job"].startswith("fold")) == 2
    assert any("idle" in reason for reason in run.workers[-1]["ended"])  # as export began


def test_a_fold_goes_on_from_its_checkpoint_on_another_node(run):
    first, second = (line for line in run.trainers if line["job"] == "fold-1")
    assert (first["step"], second["step"]) == (0, 10)
    assert first["node"] != second["node"]


def test_the_whole_gpu_preset_ran_in_fp16(run):
    engines = {line["job"]: (line["engine"], line["dtype"]) for line in run.trainers}
    assert engines == {
        **dict.fromkeys(["dapt", "tapt"], ("ZeroEngine", "torch.float16")),
        **dict.fromkeys([*(f"fold-{i}" for i in range(5)), "student"], ("TorchEngine", "torch.float16")),
    }
    for phase in ("pretrain/dapt", "pretrain/tapt"):
        assert run.summary[phase]["mlm_loss"] < run.summary[phase]["mlm_loss_before"]
    trials, space = run.summary["tune"]["trials"], read_yaml(ROOT / "tune_spaces/recipe.yaml")
    assert [trial["params"].keys() for trial in trials] == [set(), space.keys(), space.keys()]  # the default is first
    assert "FAIL" not in {trial["state"] for trial in trials}
    assert all(fold["awp_step"] is not None for fold in run.summary["folds"]["folds"])
    recipe = yaml.safe_load((run.folder / "config.yaml").read_text())["train"]
    assert (recipe["body"]["type"], recipe["head"]["type"]) == ("encoder", "global_pointer")
    assert run.summary["export"]["graphs"].keys() == {"cpu", "cuda"}
    assert len(nersys.load(run.folder / "model").predict(["华为手机"])) == 1


def test_its_student_is_the_cpu_presets():
    assert preset_config("gpu", Config()).student == preset_config("cpu", Config()).student
