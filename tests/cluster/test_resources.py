from pathlib import Path

import pytest
import ray
import torch
import yaml

from nersys.cluster.doctor import _inspect, judge_node
from nersys.cluster.launch import run_jobs
from nersys.cluster.resources import Resources
from nersys.cluster.runtime import connect
from nersys.config.resources import ResourceConfig
from nersys.errors import NersysError

ROOT = Path(__file__).parents[2]
LAPTOP = {"CPU": 2, "memory": 2e10}


@pytest.mark.parametrize(
    ("nodes", "workers", "wanted"),
    [
        ([LAPTOP], 1, (0.4, 0, 1, 5)),
        ([{"CPU": 2, "memory": 4e9}], 1, (1, 0, 1, 2)),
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


@pytest.fixture
def launcher(monkeypatch):
    from ray.autoscaler._private.util import prepare_config, validate_config

    monkeypatch.chdir(ROOT)
    config = prepare_config(yaml.safe_load((ROOT / "cluster.yaml").read_text()))
    validate_config(config)
    return config


def test_cluster_yaml_is_valid_pinned_and_closed(launcher):
    (start,) = (command for command in launcher["head_start_ray_commands"] if "ray start" in command)
    assert "--dashboard-host=127.0.0.1" in start
    assert "0.0.0.0" not in str(launcher)
    assert "ray-wheels" not in str(launcher)
    # Ray's schema lets any key through under `provider`.
    assert launcher["provider"].keys() <= {"type", "region", "cache_stopped_nodes", "availability_zone"}
    pins = dict(line.split("==") for line in (ROOT / "constraints.txt").read_text().split() if "==" in line)
    assert all(f":{pins['ray']}-" in launcher["docker"][image] for image in ("image", "head_image"))


def test_that_cluster_trains_on_its_a10gs_and_exports_on_a_t4_while_only_its_head_is_up(launcher):
    kinds = launcher["available_node_types"].values()
    possible = [kind["resources"] for kind in kinds for _ in range(kind.get("max_workers", 0))]
    resources = Resources(ResourceConfig(accelerator="A10G", export_accelerator="T4"), [{"memory": 3e10}], possible)
    resources.check()
    assert (resources.gpus, resources.pretraining().workers, resources.share(24, 0).parallel) == (32, 4, 24)
    assert resources.for_export.share(1, 0).bundle == {"CPU": 1, "GPU": 1, "accelerator_type:T4": 0.001}


def test_the_doctor_names_a_fix_for_each_fault():
    healthy = _inspect(None)
    assert not any(finding.fix for finding in judge_node("node", False, healthy))
    versions = {**healthy["versions"], "torch": "1.0"}
    faulty = {**healthy, "versions": versions, "gpu": False, "providers": [], "storage": "No such file"}
    findings = list(judge_node("node", True, faulty))
    assert findings[0].found.startswith("torch 1.0 (driver")
    wanted = ["constraints.txt", "CUDA build", "onnxruntime-gpu", "s3://"]
    assert all(word in finding.fix for word, finding in zip(wanted, findings, strict=True))
    assert not any(finding.fix for finding in judge_node("mac", True, {**healthy, "apple": True}))


def test_a_gpu_counts_only_where_torch_can_use_it(tests_travel, monkeypatch):
    """Ray declares a GPU, as it does on Apple Silicon."""
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"GPU": 1}')
    with connect():
        assert ray.cluster_resources()["GPU"] == 1
        assert Resources.of_cluster(ResourceConfig(), lambda: True).gpus == 1
        resources = Resources.of_cluster(ResourceConfig())
        [device] = run_jobs([lambda worker: worker.device.type], resources.share(1, 0), None)
    assert (resources.gpus, device) == ((1, "cuda") if torch.cuda.is_available() else (0, "cpu"))
