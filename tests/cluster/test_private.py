"""What nersys relies on inside Ray and DeepSpeed. An upgrade that moves one of these fails here, by name.

The tests on a real Ray cover their effects: listeners and resuming in test_workers.py, `nodes_are_managed` in
test_autoscaling.py and test_resources.py, and `patient_start` in test_starting.py.
"""

import ast
import inspect
import re
import time
from unittest import mock

import pytest
from ray._private import node, ray_constants, services

from nersys.cluster import private
from nersys.config.loading import PACKAGE


def test_no_other_module_names_anything_private_of_theirs():
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "cluster/private.py"}:
        names = []
        for part in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(part, ast.ImportFrom):
                names += [f"{part.module}.{alias.name}" for alias in part.names]
            elif isinstance(part, ast.Attribute | ast.alias):
                names.append(ast.unparse(part))
        assert not [name for name in names if re.match(r"(ray|deepspeed)\b[\w.]*\._(?!_file__)", name)], path


def test_ray_keeps_a_loopback_address_when_told_to(monkeypatch):
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    private.stay_on_loopback()
    assert "ray_constants.ENABLE_RAY_CLUSTER" in inspect.getsource(services.get_node_ip_address)
    assert ray_constants.ENABLE_RAY_CLUSTER is False


def test_a_containers_limit_counts(monkeypatch):
    monkeypatch.setattr("ray._private.utils._get_docker_cpus", lambda: 1.5)
    monkeypatch.setenv("RAY_DISABLE_DOCKER_CPU_WARNING", "1")
    assert private.container_cpus() == 1


def test_auto_is_resolved_to_an_address(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "auto")
    monkeypatch.setattr(services, "find_gcs_addresses", lambda: {"127.0.0.1:1"})
    assert private.address_in_environment() == "127.0.0.1:1"


def test_a_slow_node_is_waited_for_within_one_of_rays_looks(monkeypatch):
    assert "ray._private.services.get_node(" in inspect.getsource(node.Node.__init__)
    monkeypatch.setattr(services, "get_node", mock.Mock(side_effect=[RuntimeError] * 400 + ["up"]))
    monkeypatch.setattr(time, "sleep", lambda _: None)
    with private.patient_start(60):
        assert services.get_node("address", "id") == "up"


def test_train_takes_our_backend():
    from ray.train.torch import config

    assert issubclass(private.torch_config("gloo", "VARIABLE").backend_cls, config._TorchBackend)
    assert "_set_torch_distributed_env_vars" in inspect.getsource(config._TorchBackend)


def test_a_replica_binds_its_nodes_address(monkeypatch):
    from ray.serve._private import replica

    assert "add_port_to_grpc_server(" in inspect.getsource(replica)
    monkeypatch.setattr(replica, "add_port_to_grpc_server", lambda _, address: address)
    monkeypatch.setattr("ray.util.get_node_ip_address", lambda: "127.0.0.1")
    private.confine_serve_port()
    assert replica.add_port_to_grpc_server(None, "[::]:0") == "127.0.0.1:0"


def test_deepspeed_has_the_switches_that_we_set(monkeypatch):
    monkeypatch.setenv("DS_ACCELERATOR", "cpu")
    deepspeed = pytest.importorskip("deepspeed")
    from deepspeed.comm.torch import build_shm_op
    from deepspeed.runtime.zero import stage_1_and_2

    private.import_deepspeed("cpu")
    assert "__compatible_ops__" in inspect.getsource(build_shm_op)
    assert all(hasattr(type(deepspeed.get_accelerator()), f"is_{kind}_supported") for kind in ("fp16", "fp64"))
    assert hasattr(stage_1_and_2.DeepSpeedZeroOptimizer, "_relink_hp_params_optimizer_state")
