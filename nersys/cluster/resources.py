"""How the cluster's CPUs and GPUs are shared among the jobs of a stage."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import ray

from nersys.config.schema import Precision, ResourceConfig
from nersys.errors import NersysError
from nersys.storage import Folder

_PROCESS_BYTES = 1.5e9
_BYTES_PER_PARAMETER = 48  # weights, gradients, Adam, the best and the unperturbed copy, and activations
_MOST_USEFUL_THREADS = 16


class Slot(NamedTuple):
    """What each worker of a job gets, and how many such jobs run at once."""

    cpus: float
    gpus: int
    workers: int
    parallel: int
    precision: Precision


def _autoscaler_gpus() -> int:
    from ray._private.state import state

    return int((state.get_max_resources_from_cluster_config() or {}).get("GPU", 0))


@dataclass(frozen=True)
class Resources:
    config: ResourceConfig
    node_cpus: list[int]  # of the nodes that have any
    gpus: int  # now or, on an autoscaling cluster, at most
    memory: float

    @classmethod
    def of_cluster(cls, config: ResourceConfig) -> Resources:
        total = ray.cluster_resources()
        cpus = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
        gpus = 0 if config.device == "cpu" else max(int(total.get("GPU", 0)), _autoscaler_gpus())
        return cls(config, [count for count in cpus if count], gpus, total.get("memory", 0))

    def check(self) -> None:
        """Refuse what can never be scheduled, since Ray would wait for it for ever."""
        if self.config.device == "cuda" and not self.gpus:
            raise NersysError("resources.device is cuda, but Ray has no GPU. Use --preset cpu or quick.")
        devices, kind = (self.gpus, "GPUs") if self.gpus else (sum(self.node_cpus), "CPUs")
        for key in ("train_workers", "pretrain_workers"):
            if (workers := getattr(self.config, key) or 1) > devices:
                raise NersysError(
                    f"resources.{key} is {workers}, but Ray has {devices} {kind}. Lower it, or add nodes."
                )

    def share(self, jobs: int, parameters: int, workers: int = 1) -> Slot:
        """Slots for `jobs` equal jobs, each of which trains a model of that many parameters on `workers` workers."""
        most, precision = min(jobs, self.config.parallel or jobs), self.config.precision
        if self.gpus:
            return Slot(1, 1, workers, min(most, self.gpus // workers), precision)
        cpus = sum(self.node_cpus)
        most = min(most, max(1, int(self.memory / workers / (_PROCESS_BYTES + parameters * _BYTES_PER_PARAMETER))))
        if workers == 1 and most == jobs and cpus < jobs < 3 * cpus:
            # Five folds that share two cores end together; taking turns would leave a core idle for the last one.
            return Slot(math.floor(100 * cpus / jobs) / 100, 0, 1, jobs, precision)
        parallel = min(most, cpus // workers)
        threads = max(
            t for t in range(1, _MOST_USEFUL_THREADS + 1) if sum(n // t for n in self.node_cpus) >= parallel * workers
        )
        return Slot(threads, 0, workers, parallel, precision)

    def pretraining(self) -> Slot:
        return self.share(1, 0, self.config.pretrain_workers or self.gpus or len(self.node_cpus))


def check_storage(folder: Folder) -> None:
    """Make sure that every node that may get work sees the files that the driver has written to `folder`."""
    nodes = [node for node in ray.nodes() if node["Alive"]]
    if len(nodes) > 1:
        names = ray.remote(num_cpus=0)(Folder.names)
        for node in (node for node in nodes if node["Resources"].get("CPU")):
            there = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            if not ray.get(names.options(scheduling_strategy=there).remote(folder)):
                raise NersysError(
                    f"The node {node['NodeManagerAddress']} cannot see {folder}. "
                    "On a cluster, --out must be shared storage, such as s3://bucket/run or an NFS mount."
                )
