"""Every private name of Ray and DeepSpeed that nersys uses. tests/cluster/test_private.py pins each of them."""

from __future__ import annotations

import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from unittest import mock

import ray
from ray._private import ray_constants, services, utils


def stay_on_loopback() -> None:
    """RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 for this process, which read that variable when it imported Ray."""
    ray_constants.ENABLE_RAY_CLUSTER = False


def container_cpus() -> int:
    """The CPUs of this machine, or a container's limit."""
    return int(utils.get_num_cpus())


def address_in_environment() -> str:
    """RAY_ADDRESS, with `auto` resolved as `ray.init` resolves it."""
    return str(services.get_ray_address_from_environment("auto", None))


@contextmanager
def patient_start(seconds: float) -> Iterator[None]:
    """Ray gives a new node 30 seconds to register, and has no setting for that."""
    get_node = services.get_node

    def get_node_patiently(*args: Any, **kwargs: Any) -> Any:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            with suppress(RuntimeError):
                return get_node(*args, **kwargs)
            time.sleep(0.1)
        raise TimeoutError(f"Its node was not up after {seconds:.0f} seconds.")

    with mock.patch.object(services, "get_node", get_node_patiently):
        yield


def nodes_are_managed() -> bool:
    """Whether the cluster launcher or KubeRay started the nodes. Neither tells a job what more it could start."""
    from ray.autoscaler.v2.sdk import get_cluster_resource_state

    state = get_cluster_resource_state(ray._private.worker.global_worker.gcs_client)
    return any(node.instance_id for node in state.node_states)


def torch_config(backend: str, variable: str) -> Any:
    """torch's TCP rendezvous listens on every interface. Where `variable` names a folder, workers meet there."""
    from ray.train.torch import config

    def join(store: str) -> None:
        import torch.distributed as dist

        config._set_torch_distributed_env_vars()
        context = ray.train.get_context()
        dist.init_process_group(backend, store, rank=context.get_world_rank(), world_size=context.get_world_size())

    class FileBackend(config._TorchBackend):
        def on_start(self, worker_group: Any, backend_config: Any) -> None:
            if folder := os.environ.get(variable):
                worker_group.execute(join, store=f"file://{folder}/{uuid.uuid4().hex}")
            else:
                super().on_start(worker_group, backend_config)

    class FileConfig(config.TorchConfig):
        backend_cls = FileBackend

    return FileConfig(backend=backend)


def confine_serve_port() -> None:
    """Serve opens each replica's internal gRPC port on all interfaces. The node's own address is enough."""
    from ray._common.network_utils import build_address
    from ray.serve._private import replica

    bind, address = replica.add_port_to_grpc_server, build_address(ray.util.get_node_ip_address(), 0)
    replica.add_port_to_grpc_server = lambda server, _: bind(server, address)


def import_deepspeed(device: str) -> Any:
    os.environ["DS_ACCELERATOR"] = device
    import deepspeed

    # With a torch optimizer and without this op, nothing is compiled at run time.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    if device == "cpu":
        accelerator = deepspeed.get_accelerator()
        accelerator.is_fp64_supported = lambda: False  # or each step copies the gradients, just to take their norm
        accelerator.is_fp16_supported = lambda: True  # torch computes in it on any CPU, if slowly
    return deepspeed


def link_moments(engine: Any) -> None:
    """DeepSpeed links Adam's state to the parameters once the first group has stepped, and so misses the others."""
    engine.optimizer._relink_hp_params_optimizer_state()
