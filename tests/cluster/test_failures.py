import os
import signal
from functools import partial
from pathlib import Path

import pytest
import torch

from nersys.cluster.launch import run_jobs
from nersys.cluster.resources import Slot
from nersys.storage import Folder
from nersys.training.checkpoints import Checkpoints
from tests.helpers import ENCODER, PLAIN, recipe, span_task

ONE = Slot(1, 0, 1, 1, "fp32")


def train(pretrained, folder, worker=None, most=None, at_step_15=None):
    """28 steps, with a checkpoint every 10. More than `most` windows at once do not fit in memory."""
    task = span_task(pretrained, recipe(PLAIN, ENCODER, {"epochs": 7, "evaluations": 1}))

    def allocate(module, inputs):
        if most and len(inputs[0]) > most:
            raise torch.OutOfMemoryError

    task.model.register_forward_pre_hook(allocate)
    trainer = task.trainer(torch.float32, Checkpoints(folder, minutes=0))
    first = trainer.state.step
    for _ in trainer.run():
        if trainer.state.step == 15 and at_step_15 and not first:
            at_step_15()
    return first, trainer.micro_batch, task.model.head.project.weight.detach()


@pytest.fixture(scope="module")
def unbroken(pretrained, tmp_path_factory):
    return train(pretrained, Folder.at(tmp_path_factory.mktemp("unbroken")))[2]


def test_a_killed_worker_goes_on_from_its_checkpoint(ray_cluster, pretrained, tmp_path, unbroken):
    folder = Folder.at(tmp_path)
    first, _, weights = run_jobs(
        [partial(train, pretrained, folder, at_step_15=lambda: os.kill(os.getpid(), signal.SIGKILL))], ONE, folder
    )[0]
    assert first == 10
    assert torch.equal(weights, unbroken)


@pytest.mark.parametrize("workers", [1, 2])
def test_out_of_memory_shrinks_the_micro_batch_and_not_the_batch(ray_cluster, pretrained, tmp_path, unbroken, workers):
    folder = Folder.at(tmp_path)
    _, found, weights = run_jobs([partial(train, pretrained, folder, most=5)], ONE._replace(workers=workers), folder)[0]
    assert found == 4
    torch.testing.assert_close(weights, unbroken, rtol=0, atol=1e-4)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_leaves_the_last_checkpoint_usable(ray_cluster, pretrained, tmp_path, unbroken):
    folder, part = Folder.at(tmp_path), tmp_path / "step-000000020/engine.safetensors.part"

    def fill_the_disk():
        part.parent.mkdir()
        part.symlink_to("/dev/full")

    with pytest.raises(OSError, match="No space left"):
        run_jobs([partial(train, pretrained, folder, at_step_15=fill_the_disk)], ONE, folder)
    first, _, weights = train(pretrained, folder)
    assert first == 10
    assert torch.equal(weights, unbroken)
