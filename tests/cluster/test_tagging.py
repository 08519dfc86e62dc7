"""`tag` on one machine. test_two_nodes.py has it on a cluster."""

import shutil
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

import nersys
from nersys.cores import usable_cores
from nersys.inference.sessions import cuda_fault
from tests.helpers import TITLES

TEXTS = [record.text for record in TITLES]
no_gpu = pytest.mark.skipif(cuda_fault() is None, reason="needs a machine without a GPU")


@pytest.fixture
def titles(tmp_path, monkeypatch):
    monkeypatch.setattr("nersys.cluster.tagging._PART_ROWS", 64)
    (tmp_path / "titles.txt").write_text("\n".join(TEXTS), "utf-8")
    return tmp_path / "titles.txt"


def tagged(folder):
    return pq.read_table(sorted(folder.glob("part-0*.parquet"))).to_pylist()


@no_gpu
def test_one_machine_tags_on_all_its_cores_without_ray(model_dir, titles, tmp_path):
    program = (
        "import sys; from nersys.cli.main import main; main(sys.argv[1:]); print({'ray', 'torch'} & {*sys.modules})"
    )
    command = [sys.executable, "-c", program, "tag", model_dir, titles, "--out", tmp_path / "out"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stdout.endswith("set()\n")
    assert f"this machine's {usable_cores()} CPU cores" in result.stderr
    assert [row["entities"] for row in tagged(tmp_path / "out")] == nersys.load(model_dir).predict(TEXTS)


def test_tagging_again_replaces_only_its_own_files(model_dir, titles, tmp_path):
    out = tmp_path / "out"
    assert nersys.tag(model_dir, titles, out) == 400
    for name in ("part-list.txt", "part-1.parquet"):
        (out / name).write_text("mine")
    titles.write_text(TEXTS[0], "utf-8")
    assert nersys.tag(model_dir, titles, out) == 1
    names = ["_SUCCESS", "_nersys", "part-000000.parquet", "part-1.parquet", "part-list.txt"]
    assert sorted(path.name for path in out.iterdir()) == names


@no_gpu
def test_a_gpu_that_cannot_be_used_is_an_error_that_loses_nothing(model_dir, titles, tmp_path, cli):
    nersys.tag(model_dir, titles, tmp_path / "out")
    code, _, message = cli("tag", model_dir, titles, "--out", tmp_path / "out", "--device", "cuda")
    assert code and "cannot use a GPU" in message
    assert len(tagged(tmp_path / "out")) == 400
    assert (tmp_path / "out/_SUCCESS").exists()


@no_gpu
def test_a_gpu_host_is_told_why_its_gpu_is_unused(model_dir, titles, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: f"/usr/bin/{name}")
    assert "onnxruntime-gpu" in cli("tag", model_dir, titles, "--out", tmp_path / "out")[2]
