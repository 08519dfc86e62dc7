"""How the cluster's CPUs and GPUs are shared among the jobs of a stage.

No autoscaler tells a job its limits. So a cluster that can grow is asked for all that a stage could use, and nothing
is refused there: Ray queues what does not fit yet.
"""

from __future__ import annotations

import math
import threading
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import ray

from nersys.cluster import private
from nersys.cluster.runtime import notify
from nersys.config.resources import Precision, ResourceConfig
from nersys.errors import NersysError
from nersys.storage import Folder

RETRIES = 5  # of a job whose worker dies
_PROCESS_BYTES = 2e9
_BYTES_PER_PARAMETER = 48  # weights, gradients, Adam, the best and the unperturbed copy, and activations
_MOST_USEFUL_THREADS = 16
_THREADS_WORTH_A_NODE = 4  # a cluster that can grow does so rather than give a job fewer
_MOST_JOBS_TO_GROW_FOR = 32
_REMINDER_SECONDS = 120
_waiting = threading.Lock()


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
    def device(self) -> str:
        return "cuda" if self.gpus else "cpu"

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

    def __str__(self) -> str:
        if self.gpus:
            return f"a GPU of type {self.accelerator}" if self.accelerator else "a GPU"
        return f"{self.cpus:g} CPUs" if self.cpus > 1 else "a CPU"


ONE_CPU = Slot(1, 0, 1, 1, "fp32")


def torch_has_cuda() -> bool:
    import torch

    return torch.cuda.is_available()


def onnx_has_cuda() -> bool:
    from nersys.inference.sessions import cuda_fault

    return cuda_fault() is None


def live_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def on_node(node_id: str, function: Callable[..., Any], *args: Any, gpus: int = 0) -> Any:
    """Start a task there, in a process that then ends, since a look at the GPUs fixes which ones a process sees."""
    there = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node_id, soft=False)
    return ray.remote(num_cpus=0, num_gpus=gpus, max_calls=1, scheduling_strategy=there)(function).remote(*args)


def _answer(task: Any, if_gone: bool) -> bool:
    """An autoscaler may take an idle node away just as it is asked."""
    with suppress(ray.exceptions.TaskUnschedulableError, ray.exceptions.NodeDiedError):
        return bool(ray.get(task))
    return if_gone


def wait_for_node(slot: Slot) -> None:
    """If no node could hold a worker of `slot`, ask the autoscaler for one and wait for it."""
    with _waiting:  # so that jobs which wait together say so once
        shapes = [node["Resources"] for node in live_nodes()]
        if any(all(shape.get(name, 0) >= amount for name, amount in slot.bundle.items()) for shape in shapes):
            return
        notify(f"Waiting for the cluster to start a node with {slot}")
        request, started = slot.task(lambda: None).remote(), time.monotonic()
        while not ray.wait([request], timeout=_REMINDER_SECONDS)[0]:
            notify(
                f"Still no node with {slot} after {(time.monotonic() - started) / 60:.0f} minutes. "
                "`ray status` shows whether one is starting; if none is, no node type has it or a limit is reached."
            )


@cache
def _probe(node_id: str, has_cuda: Callable[[], bool]) -> Any:
    return on_node(node_id, has_cuda)


@dataclass(frozen=True)
class Resources:
    config: ResourceConfig
    live: Sequence[Shape]
    can_grow: bool = False
    has_cuda: Callable[[], bool] = torch_has_cuda

    @classmethod
    def of_cluster(cls, config: ResourceConfig, has_cuda: Callable[[], bool] = torch_has_cuda) -> Resources:
        """Ray also lists Apple's GPUs, and those with too old a driver. A node's count only where it `has_cuda`."""
        nodes = {node["NodeID"]: node["Resources"] for node in live_nodes()}
        probes = {id: _probe(id, has_cuda) for id, shape in nodes.items() if config.device != "cpu" and "GPU" in shape}
        usable = {id for id, probe in probes.items() if _answer(probe, if_gone=False)}
        live = [shape if id in usable else {**shape, "GPU": 0} for id, shape in nodes.items()]
        # A head that runs no work counts on others to join it, whoever starts them.
        return cls(config, live, private.nodes_are_managed() or not all("CPU" in shape for shape in live), has_cuda)

    @property
    def gpus(self) -> int:
        """Those that are up, and of the type that is asked for."""
        kind = f"accelerator_type:{self.config.accelerator}" if self.config.accelerator else "GPU"
        return sum(int(node.get("GPU", 0)) for node in self.live if self.config.device != "cpu" and kind in node)

    @property
    def on_gpus(self) -> bool:
        """Whether work goes to GPUs, be they up or yet to be started."""
        asked = self.config.device == "cuda" or (self.config.device == "auto" and bool(self.config.accelerator))
        return self.gpus > 0 or (asked and self.can_grow)

    @property
    def node_cpus(self) -> list[int]:
        return [int(node["CPU"]) for node in self.live if node.get("CPU")]

    @property
    def for_export(self) -> Resources:
        kind = self.config.export_accelerator or self.config.accelerator
        return replace(self, config=self.config.model_copy(update={"accelerator": kind}))

    def check(self) -> None:
        """Refuse what can never be scheduled, since Ray would wait for it for ever."""
        for wanted in (self, self.for_export):
            if (kind := wanted.config.accelerator) and not wanted.on_gpus:
                raise NersysError(
                    f"The accelerator {kind} is asked for, but Ray has no such GPU. `ray status` lists them."
                )
        if self.config.device == "cuda" and not self.on_gpus:
            raise NersysError(
                "The device is cuda, but Ray has no usable GPU. Use --preset cpu or quick, or --device cpu."
            )
        devices, unit = (self.gpus, "GPUs") if self.gpus else (sum(self.node_cpus), "CPUs")
        for key in ("train_workers", "pretrain_workers"):
            if (workers := getattr(self.config, key) or 1) > devices and not self.can_grow:
                raise NersysError(
                    f"resources.{key} is {workers}, but Ray has {devices} {unit}. Lower it, or add nodes."
                )

    def _once_up(self, slot: Slot) -> Resources:
        wait_for_node(slot)
        return self.of_cluster(self.config, self.has_cuda)

    def share(self, jobs: int, parameters: int, workers: int = 1) -> Slot:
        """Slots for `jobs` equal jobs, each of which trains a model of that many parameters on `workers` workers."""
        if not self.on_gpus and not self.node_cpus:  # the first node shows what nodes are like
            return self._once_up(ONE_CPU).share(jobs, parameters, workers)
        most = min(jobs, self.config.parallel or jobs)
        cpus, room = (1.0, self.gpus // workers) if self.on_gpus else self._cpu_share(jobs, parameters, workers)
        if self.can_grow:
            room = max(room, self.config.parallel or _MOST_JOBS_TO_GROW_FOR)
        elastic = workers > 1 and (self.can_grow or len(self.live) > 1)
        precision, accelerator = self.config.precision, self.config.accelerator
        return Slot(cpus, int(self.on_gpus), workers, min(most, room), precision, accelerator, elastic)

    def _cpu_share(self, jobs: int, parameters: int, workers: int) -> tuple[float, int]:
        """The CPUs of each worker, and how many jobs fit on the nodes that are up."""
        cpus = sum(self.node_cpus)
        memory = sum(node.get("memory", 0) for node in self.live if node.get("CPU")) or 4e9 * cpus
        in_memory = max(1, int(memory / workers / (_PROCESS_BYTES + parameters * _BYTES_PER_PARAMETER)))
        most = min(jobs, self.config.parallel or jobs, in_memory)
        if workers == 1 and most == jobs and cpus < jobs < 3 * cpus and not self.can_grow:
            # Five folds that share two cores end together; taking turns would leave a core idle for the last one.
            return math.floor(100 * cpus / jobs) / 100, jobs
        parallel = min(most, cpus // workers)
        sizes = range(1, min(_MOST_USEFUL_THREADS, max(self.node_cpus)) + 1)
        threads = max(t for t in sizes if sum(n // t for n in self.node_cpus) >= parallel * workers)
        return max(threads, min(_THREADS_WORTH_A_NODE, *self.node_cpus) if self.can_grow else 1), parallel

    def pretraining(self) -> Slot:
        """By default on all that is up, or else on the first node to start."""
        up = self if (self.gpus if self.on_gpus else self.node_cpus) else self._once_up(self.share(1, 0))
        return up.share(1, 0, self.config.pretrain_workers or (max(up.gpus, 1) if up.on_gpus else len(up.node_cpus)))


def check_storage(folder: Folder) -> None:
    """Make sure that every other node that may get work sees the files that the driver writes to `folder`."""
    if folder.is_local:  # only a worker can tell whether that is a shared mount
        wait_for_node(ONE_CPU)
    here, name = ray.get_runtime_context().get_node_id(), f"_probe-{uuid.uuid4().hex}"
    nodes = [node for node in live_nodes() if node["Resources"].get("CPU") and node["NodeID"] != here]
    if not nodes:
        return
    folder.write(name, b"")
    try:
        for node, seen in [(node, on_node(node["NodeID"], Folder.has, folder, name)) for node in nodes]:
            if not _answer(seen, if_gone=True):
                raise NersysError(
                    f"The node {node['NodeManagerAddress']} cannot see {folder}. "
                    "On a cluster, --out must be shared storage, such as s3://bucket/run or an NFS mount."
                )
    finally:
        folder.delete(name)
