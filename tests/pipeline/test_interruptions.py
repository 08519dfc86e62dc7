import os
import signal
import subprocess

import pytest

import nersys
from nersys.errors import NersysError
from nersys.pipeline.lock import exclusive
from nersys.storage import Folder
from tests.helpers import flags
from tests.processes import NERSYS, family, running, started, wait_for


def test_a_driver_killed_in_each_stage_finishes_repeats_nothing_and_leaves_nothing(files, tmp_path):
    out, log = tmp_path / "run", tmp_path / "log"
    settings = ["pretrain.dapt.epochs=0", "pretrain.tapt.epochs=0", "tune.trials=3", "train.epochs=3"]
    settings += ["resources.parallel=1", "resources.checkpoint_minutes=0", "student.epochs=20", "data.shard_titles=999"]
    command = [*NERSYS, "fit", *flags(files), "--out", out, *(f"--set={setting}" for setting in settings)]
    finished = {}
    for stage, done, how in [
        ("tune", "trials/0000.json", signal.SIGTERM),
        ("folds", "fold-0/result.json", signal.SIGINT),
        ("student", "checkpoints/step-*/state.json", signal.SIGKILL),
    ]:
        with started(command, log) as driver:
            wait_for(lambda: driver.poll() is not None or any((out / stage).glob(done)))  # noqa: B023
            assert driver.poll() is None, log.read_text()
            processes = family(driver)
            # Ctrl-C reaches the whole group, as in a terminal; the others reach the driver alone.
            (os.killpg if how == signal.SIGINT else os.kill)(driver.pid, how)
            assert driver.wait(60) == (-how if how == signal.SIGKILL else 128 + how)
            wait_for(lambda: not running(processes), 30)  # noqa: B023
        assert not (out / stage / "manifest.json").exists()
        assert "Traceback" not in log.read_text()
        assert how == signal.SIGKILL or not any(out.glob(".leases/*"))
        for path in [
            *out.glob("tune/trials/*.json"),
            *out.glob("folds/*/result.json"),
            *out.glob("labels/shards/*.parquet"),
        ]:
            finished.setdefault(path, path.stat().st_mtime_ns)
    subprocess.run(command, check=True, capture_output=True)
    assert {path: path.stat().st_mtime_ns for path in finished} == finished
    assert nersys.load(out / "model").predict(["华为手机"])[0]


def test_a_second_run_on_one_folder_is_refused(files, tmp_path, cli):
    with exclusive(Folder.at(tmp_path)):
        code, _, message = cli("fit", *flags(files), "--out", tmp_path)
    assert code == 2
    assert f"Another run (process {os.getpid()}" in message
    assert Folder.at(tmp_path / ".leases").names() == []


def test_the_lease_of_another_machine_holds_until_it_expires(tmp_path):
    folder = Folder.at(tmp_path)
    folder.write_json(".leases/other.json", {"host": "elsewhere", "pid": 1})
    with pytest.raises(NersysError, match="on elsewhere"), exclusive(folder):
        pass
    os.utime(tmp_path / ".leases/other.json", (0, 0))
    with exclusive(folder):
        assert not folder.has(".leases/other.json")
