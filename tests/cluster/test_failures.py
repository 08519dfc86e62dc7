import os
import signal
from functools import partial
from pathlib import Path

import pytest
import torch

from nersys.cluster.launch import run_jobs
from nersys.cluster.resources import Slot
from nersys.storage import Folder
from tests.cluster.jobs import train

ONE = Slot(1, 0, 1, 1, "fp32")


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


def test_out_of_memory_shrinks_the_micro_batch_and_not_the_batch(ray_cluster, pretrained, tmp_path, unbroken):
    folder = Folder.at(tmp_path)
    _, found, weights = run_jobs([partial(train, pretrained, folder, most=5)], ONE, folder)[0]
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
