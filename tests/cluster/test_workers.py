import copy
import itertools
import os
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import psutil
import pytest
import torch

from nersys.cluster.corpus import build_corpus
from nersys.cluster.launch import run_jobs
from nersys.cluster.resources import Slot
from nersys.cluster.zero import ZeroEngine
from nersys.config.schema import PretrainConfig, PretrainPhase
from nersys.data.batching import Examples, Shards
from nersys.data.corpus import Corpus
from nersys.data.tokenizer import title_key
from nersys.ner.inputs import RawTitles
from nersys.pretrain.task import MaskedLm, MlmTask
from nersys.storage import Folder
from nersys.training.checkpoints import Checkpoints
from nersys.training.engine import TorchEngine
from nersys.training.loop import Trainer
from tests.cluster.jobs import train
from tests.helpers import TITLES
from tests.processes import listeners
from tests.training.reference import full_recipe, reference_gradients, relative_error, step_gradients

TEXTS = [record.text for record in TITLES]
DDP_CASES = {"fgm": full_recipe(micro_batch=2), "pgd": full_recipe("pgd"), "idle worker": full_recipe(batch_size=1)}
PHASE = PretrainPhase(epochs=2, batch_size=9, micro_batch=3, encoder_lr=1e-3, evaluations=1)


def mlm_trainer(pretrained, engine, checkpoints=None):
    shards = Shards.of(Examples(pretrained.tokenizer().encode(TEXTS[:63])))
    task = MlmTask(MaskedLm(pretrained), shards, TEXTS[300:], PretrainConfig(), PHASE.batch_size, 64, seed=0)
    return Trainer(task, engine(task.model, PHASE), PHASE, 0, checkpoints=checkpoints)


def on_two_workers(pretrained, folder, worker):
    """Everything that needs a group of workers, in one job because a group is slow to start."""
    found = {name: step_gradients(pretrained, settings) for name, settings in DDP_CASES.items()}
    found["out of memory"] = train(pretrained, folder / "small", most=5)
    for stage, dtype in [(1, torch.float32), (2, torch.float32), (1, torch.bfloat16)]:
        engine = partial(ZeroEngine, dtype=dtype, stage=stage)
        checkpoints = Checkpoints(folder / f"{stage}-{dtype}", minutes=0)
        trainer = mlm_trainer(pretrained, engine, checkpoints)
        list(trainer.run())
        found[stage, dtype] = copy.deepcopy(trainer.engine.full_weights())
        resumed = mlm_trainer(pretrained, engine, checkpoints)
        found["resumed", stage, dtype] = len(list(resumed.run())), resumed.engine.full_weights()
    from deepspeed.comm.torch import build_shm_op

    return {**found, "folder": folder, "listeners": listeners(psutil.Process()), "compiled": build_shm_op()}


@pytest.fixture(scope="module")
def group(ray_cluster, pretrained, tmp_path_factory):
    folder = Folder.at(tmp_path_factory.mktemp("group"))
    return run_jobs([partial(on_two_workers, pretrained, folder)], Slot(1, 0, 2, 1, "fp32"), folder)[0]


@pytest.mark.parametrize("case", DDP_CASES)
def test_two_workers_give_the_reference_gradient(group, pretrained, case):
    assert relative_error(group[case], reference_gradients(pretrained, DDP_CASES[case])) < 1e-4


@pytest.mark.parametrize(
    ("stage", "dtype", "tolerance"), [(1, torch.float32, 0.01), (2, torch.float32, 0.01), (1, torch.bfloat16, 0.2)]
)
def test_deepspeed_on_two_workers_trains_like_one_device_and_resumes(group, pretrained, stage, dtype, tolerance):
    trainer = mlm_trainer(pretrained, partial(TorchEngine, dtype=torch.float32))
    start = {name: parameter.detach().clone() for name, parameter in trainer.task.model.named_parameters()}
    list(trainer.run())
    wanted = {name: parameter.detach() - start[name] for name, parameter in trainer.task.model.named_parameters()}
    weights = group[stage, dtype]
    assert relative_error({name: weights[name] - start[name].to(dtype) for name in start}, wanted) < tolerance
    steps, resumed = group["resumed", stage, dtype]
    assert steps == 4
    torch.testing.assert_close(resumed, weights, rtol=0, atol=0)


def test_a_checkpoint_of_two_workers_resumes_on_one(group, pretrained):
    def on_one_worker(worker):
        checkpoints = Checkpoints(group["folder"] / f"1-{torch.float32}", minutes=5)
        trainer = mlm_trainer(pretrained, partial(ZeroEngine, dtype=torch.float32, stage=1), checkpoints)
        return len(list(trainer.run())), trainer.engine.full_weights()

    steps, weights = run_jobs([on_one_worker], Slot(1, 0, 1, 1, "fp32"), group["folder"])[0]
    assert steps == 4
    torch.testing.assert_close(weights, group[1, torch.float32], rtol=0, atol=2e-5)


def test_out_of_memory_on_two_workers_shrinks_the_micro_batch_and_not_the_batch(group, pretrained, tmp_path):
    _, micro_batch, weights = group["out of memory"]
    assert micro_batch == 4
    torch.testing.assert_close(weights, train(pretrained, Folder.at(tmp_path))[2], rtol=0, atol=1e-4)


def test_deepspeed_compiles_nothing(group):
    assert group["compiled"] is None


def test_an_embedded_ray_and_its_workers_listen_on_loopback_only(group):
    assert listeners(psutil.Process()) | group["listeners"] == {"127.0.0.1"}


@pytest.mark.skipif(sys.platform != "linux", reason="It asks GNU's OpenMP.")
def test_a_workers_threads_hardly_spin_while_they_wait(ray_cluster, tmp_path):
    def settings(_):
        command = [sys.executable, "-c", "import torch"]
        return subprocess.run(command, env={**os.environ, "OMP_DISPLAY_ENV": "VERBOSE"}, capture_output=True).stderr

    [shown] = run_jobs([settings], Slot(1, 0, 1, 1, "fp32"), Folder.at(tmp_path))
    assert int(re.search(rb"GOMP_SPINCOUNT = '(\d+)'", shown)[1]) <= 1000  # OpenMP's own default is 300,000


def test_ray_gets_a_home_that_stops_its_metadata_requests(ray_cluster):
    (raylet,) = (process for process in psutil.Process().children() if process.name() == "raylet")
    environment = raylet.environ()
    assert (Path(environment["HOME"]) / "ray_bootstrap_config.yaml").read_text() == "{}"
    assert Path(environment["HOME"]) != Path.home()
    assert (environment["RAY_USAGE_STATS_ENABLED"], environment["RAY_USAGE_STATS_REPORT_URL"]) == ("0", "disabled")


def test_the_corpus_holds_each_allowed_title_once(ray_cluster, pretrained, tmp_path):
    folder, tokenizer = Folder.at(tmp_path), pretrained.tokenizer()
    titles = [*TEXTS, "", *(text.upper() + " " for text in TEXTS[:100])]
    raw = RawTitles.write(titles, {title_key(TEXTS[0])}, folder / "raw")
    corpus = Corpus(folder / "out", build_corpus(raw.folder, raw.count, 150, tokenizer, folder / "out"))
    texts = [corpus.texts(name) for name in corpus.sizes]
    assert len(texts) == 4
    assert sorted(map(title_key, itertools.chain(*texts))) == sorted(set(map(title_key, TEXTS[1:])))
    assert corpus.shards().load(2).tokens.ids.tolist() == tokenizer.encode(texts[2]).ids.tolist()
