import pytest
import ray
import torch

from nersys.cluster.doctor import _inspect, judge_node
from nersys.cluster.launch import run_jobs
from nersys.cluster.resources import Resources
from nersys.cluster.runtime import connect
from nersys.config.resources import ResourceConfig
from nersys.errors import NersysError
from nersys.storage import Folder

A10GS = {"CPU": 48, "GPU": 4, "accelerator_type:A10G": 1, "memory": 2e11}
LAPTOP = {"CPU": 2, "memory": 2e10}


@pytest.mark.parametrize(
    ("nodes", "workers", "wanted"),
    [
        ([LAPTOP], 1, (0.4, 0, 1, 5)),
        ([{"CPU": 2, "memory": 5e9}], 1, (1, 0, 1, 2)),
        ([{"CPU": 2, "memory": 4e9}], 1, (2, 0, 1, 1)),
        ([{"CPU": 16, "memory": 1e11}], 1, (3, 0, 1, 5)),
        ([{"CPU": 8, "memory": 1e11}] * 2, 1, (2, 0, 1, 5)),
        ([{"CPU": 32, "GPU": 4}], 2, (1, 1, 2, 2)),
    ],
)
def test_five_folds_share_what_there_is(nodes, workers, wanted):
    assert Resources(ResourceConfig(), nodes).share(5, 10**6, workers)[:4] == wanted


@pytest.mark.parametrize("settings", [{"device": "cuda"}, {"pretrain_workers": 3}, {"export_accelerator": "T4"}])
def test_a_request_that_can_never_be_met_is_an_error(settings):
    with pytest.raises(NersysError, match="but Ray has"):
        Resources(ResourceConfig(**settings), [LAPTOP]).check()


@pytest.mark.parametrize(
    ("settings", "nodes", "wanted"),
    [
        ({"device": "cuda"}, [], ({"CPU": 1, "GPU": 1}, 24)),
        ({"accelerator": "T4", "parallel": 3}, [A10GS], ({"CPU": 1, "GPU": 1, "accelerator_type:T4": 0.001}, 3)),
        ({}, [A10GS], ({"CPU": 1, "GPU": 1}, 24)),
        ({}, [LAPTOP], ({"CPU": 2}, 24)),
        ({"device": "cpu", "train_workers": 99}, [A10GS], ({"CPU": 4}, 24)),
    ],
)
def test_a_cluster_that_can_grow_is_asked_for_all_and_refuses_nothing(settings, nodes, wanted):
    resources = Resources(ResourceConfig(**settings), [{"memory": 3e10}, *nodes], can_grow=True)
    resources.check()
    slot = resources.share(24, 10**8)
    assert (slot.bundle, slot.parallel) == wanted


def test_a_fold_on_several_workers_may_go_on_with_fewer():
    elastic = [Resources(ResourceConfig(), [A10GS] * count).share(5, 0, 2).elastic for count in (1, 2)]
    assert elastic == [False, True]


def test_the_doctor_names_a_fix_for_each_fault(tmp_path, monkeypatch):
    (tmp_path / "probe").touch()
    healthy = _inspect(Folder.at(tmp_path))
    assert not any(finding.fix for finding in judge_node("node", False, healthy))
    # A build that lists the provider, and cannot run on it.
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr("nersys.inference.sessions.device_in_use", lambda _: "cpu")
    faulty = _inspect(Folder.at(tmp_path / "elsewhere"))._replace(versions={**healthy.versions, "torch": "1"}, gpu=None)
    findings = list(judge_node("node", True, faulty))
    assert findings[0].found.startswith("torch 1 (driver")
    wanted = ["constraints.txt", "CUDA build", "ONNX Runtime", "s3://"]
    assert all(word in finding.fix for word, finding in zip(wanted, findings, strict=True))
    assert not any(finding.fix for finding in judge_node("mac", True, healthy._replace(apple=True)))


def test_a_gpu_counts_only_where_torch_can_use_it(tests_travel, monkeypatch):
    """Ray declares a GPU, as it does on Apple Silicon."""
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"GPU": 1}')
    with connect():
        assert ray.cluster_resources()["GPU"] == 1
        assert Resources.of_cluster(ResourceConfig(), lambda: True).gpus == 1
        resources = Resources.of_cluster(ResourceConfig())
        assert not resources.can_grow
        [device] = run_jobs([lambda worker: worker.device.type], resources.share(1, 0), None)
    assert (resources.gpus, device) == ((1, "cuda") if torch.cuda.is_available() else (0, "cpu"))
