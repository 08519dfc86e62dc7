"""How the cluster's CPUs and GPUs are shared among the jobs of a stage."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import ray

from nersys.config.resources import Precision, ResourceConfig
from nersys.errors import NersysError
from nersys.storage import Folder

RETRIES = 5  # of a job whose worker dies
_PROCESS_BYTES = 1.5e9
_BYTES_PER_PARAMETER = 48  # weights, gradients, Adam, the best and the unperturbed copy, and activations
_MOST_USEFUL_THREADS = 16


type Shape = Mapping[str, float]  # the resources of one node


class Slot(NamedTuple):
    """What each worker of a job gets, and how many such jobs run at once."""

    cpus: float
    gpus: int
    workers: int
    parallel: int
    precision: Precision
    accelerator: str | None = None
    elastic: bool = False  # whether the job may go on with fewer workers when a node is lost

    @property
    def bundle(self) -> dict[str, float]:
        kind = {f"accelerator_type:{self.accelerator}": 0.001} if self.accelerator else {}
        return {"CPU": self.cpus, **({"GPU": self.gpus} if self.gpus else {}), **kind}

    @property
    def options(self) -> dict[str, Any]:
        """The same, as options of a task or an actor."""
        return {"num_cpus": self.cpus, "num_gpus": self.gpus, "accelerator_type": self.accelerator}

    def task(self, function: Callable[..., Any], retries: int = 0) -> Any:
        # A process takes seconds to import torch, so it serves many tasks. Only its end would free a GPU, though.
        return ray.remote(**self.options, max_retries=retries, max_calls=1 if self.gpus else 0)(function)


def torch_has_cuda() -> bool:
    import torch

    return torch.cuda.is_available()


def _autoscaler_nodes() -> list[Shape]:
    from ray._private.state import state

    config = state.get_cluster_config()
    groups = config.node_group_configs if config else []
    return [dict(group.resources) for group in groups for _ in range(group.max_count if group.max_count >= 0 else 64)]


@dataclass(frozen=True)
class Resources:
    config: ResourceConfig
    live: Sequence[Shape]
    possible: Sequence[Shape] = ()  # what an autoscaler may grow the cluster to

    @classmethod
    def of_cluster(cls, config: ResourceConfig, has_cuda: Callable[[], bool] = torch_has_cuda) -> Resources:
        """Ray also lists Apple's GPUs, and those with too old a driver. A node's count only where it `has_cuda`."""
        nodes = [node for node in ray.nodes() if node["Alive"]]
        probes = [config.device != "cpu" and "GPU" in node["Resources"] and on_node(node, has_cuda) for node in nodes]
        live = [
            node["Resources"] if probe and ray.get(probe) else {**node["Resources"], "GPU": 0}
            for node, probe in zip(nodes, probes, strict=True)
        ]
        return cls(config, live, _autoscaler_nodes())

    def _gpus(self, nodes: Sequence[Shape]) -> list[int]:
        kind = f"accelerator_type:{self.config.accelerator}" if self.config.accelerator else "GPU"
        return [int(node["GPU"]) for node in nodes if self.config.device != "cpu" and node.get("GPU") and kind in node]

    @property
    def gpus(self) -> int:
        return max(sum(self._gpus(self.live)), sum(self._gpus(self.possible)))

    @property
    def node_cpus(self) -> list[int]:
        live, possible = ([int(n["CPU"]) for n in nodes if n.get("CPU")] for nodes in (self.live, self.possible))
        return live or possible

    @property
    def for_export(self) -> Resources:
        kind = self.config.export_accelerator or self.config.accelerator
        return replace(self, config=self.config.model_copy(update={"accelerator": kind}))

    def check(self) -> None:
        """Refuse what can never be scheduled, since Ray would wait for it for ever."""
        for wanted in (self, self.for_export):
            if (kind := wanted.config.accelerator) and not wanted.gpus:
                raise NersysError(
                    f"The accelerator {kind} is asked for, but Ray has no such GPU. `ray status` lists them."
                )
        if self.config.device == "cuda" and not self.gpus:
            raise NersysError(
                "The device is cuda, but Ray has no usable GPU. Use --preset cpu or quick, or --device cpu."
            )
        devices, unit = (self.gpus, "GPUs") if self.gpus else (sum(self.node_cpus), "CPUs")
        for key in ("train_workers", "pretrain_workers"):
            if (workers := getattr(self.config, key) or 1) > devices:
                raise NersysError(
                    f"resources.{key} is {workers}, but Ray has {devices} {unit}. Lower it, or add nodes."
                )

    def share(self, jobs: int, parameters: int, workers: int = 1) -> Slot:
        """Slots for `jobs` equal jobs, each of which trains a model of that many parameters on `workers` workers."""
        most, precision = min(jobs, self.config.parallel or jobs), self.config.precision
        if self.gpus:
            return Slot(1, 1, workers, min(most, self.gpus // workers), precision, self.config.accelerator)
        cpus = sum(self.node_cpus)
        memory = sum(node.get("memory", 0) for node in self.live if node.get("CPU")) or 4e9 * cpus
        most = min(most, max(1, int(memory / workers / (_PROCESS_BYTES + parameters * _BYTES_PER_PARAMETER))))
        if workers == 1 and most == jobs and cpus < jobs < 3 * cpus:
            # Five folds that share two cores end together; taking turns would leave a core idle for the last one.
            return Slot(math.floor(100 * cpus / jobs) / 100, 0, 1, jobs, precision)
        parallel = min(most, cpus // workers)
        threads = max(
            t for t in range(1, _MOST_USEFUL_THREADS + 1) if sum(n // t for n in self.node_cpus) >= parallel * workers
        )
        return Slot(threads, 0, workers, parallel, precision)

    def pretraining(self) -> Slot:
        gpus = sum(self._gpus(self.live)) or max(self._gpus(self.possible), default=0)  # or else one node's
        slot = self.share(1, 0, self.config.pretrain_workers or gpus or len(self.node_cpus))
        return slot._replace(elastic=slot.workers > 1 and len(self.live) > 1)


def on_node(node: dict[str, Any], function: Callable[..., Any], *args: Any, gpus: int = 0) -> Any:
    """Start a task on one of `ray.nodes()`."""
    there = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
    return ray.remote(num_cpus=0, num_gpus=gpus, scheduling_strategy=there)(function).remote(*args)


def check_storage(folder: Folder) -> None:
    """Make sure that every other node that may get work sees the files that the driver has written to `folder`."""
    here = ray.get_runtime_context().get_node_id()
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU") and node["NodeID"] != here]
    for node, names in zip(nodes, ray.get([on_node(node, Folder.names, folder) for node in nodes]), strict=True):
        if names != folder.names():
            raise NersysError(
                f"The node {node['NodeManagerAddress']} cannot see {folder}. "
                "On a cluster, --out must be shared storage, such as s3://bucket/run or an NFS mount."
            )
