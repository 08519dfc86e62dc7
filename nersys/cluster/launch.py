"""Running jobs on Ray: as plain tasks on one device, or as Ray Train groups on several."""

from __future__ import annotations

import os
import pickle
import re
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from typing import Any

import ray
import ray.train
import torch
import torch.distributed as dist
from ray.train.torch import TorchConfig, TorchTrainer
from ray.train.torch.config import _set_torch_distributed_env_vars, _TorchBackend

from nersys.cluster.resources import RETRIES, Slot
from nersys.cluster.runtime import LOCAL_STATE
from nersys.cluster.worker import Job, work
from nersys.errors import NersysError
from nersys.storage import Folder


def _join_through_file(backend: str, name: str) -> None:
    _set_torch_distributed_env_vars()
    context = ray.train.get_context()
    store = f"file://{os.environ[LOCAL_STATE]}/{name}"
    dist.init_process_group(backend, store, rank=context.get_world_rank(), world_size=context.get_world_size())


class _Backend(_TorchBackend):
    """torch's TCP rendezvous listens on every interface, so the workers of an embedded Ray meet through a file."""

    def on_start(self, worker_group: Any, backend_config: TorchConfig) -> None:
        if LOCAL_STATE in os.environ:
            worker_group.execute(_join_through_file, backend=backend_config.backend, name=uuid.uuid4().hex)
        else:
            super().on_start(worker_group, backend_config)


class _TorchConfig(TorchConfig):
    @property
    def backend_cls(self) -> type[_Backend]:
        return _Backend


def _as_group(job: Job, slot: Slot, scratch: Folder) -> Any:
    name, stored = f"nersys-{uuid.uuid4().hex[:8]}", ray.put(job)

    def train() -> Any:
        if slot.gpus:
            torch.cuda.set_device(ray.train.torch.get_device())
        return pickle.dumps(work(ray.get(stored), slot))  # Ray Train refuses results that hold tensors

    try:
        trainer = TorchTrainer(
            train,
            torch_config=_TorchConfig(backend="nccl" if slot.gpus else "gloo"),
            scaling_config=ray.train.ScalingConfig(
                num_workers=(1, slot.workers) if slot.elastic else slot.workers,
                use_gpu=bool(slot.gpus),
                resources_per_worker=slot.bundle,
            ),
            run_config=ray.train.RunConfig(
                name=name,
                storage_path=scratch.path,
                storage_filesystem=scratch.fs,
                failure_config=ray.train.FailureConfig(max_failures=RETRIES),
            ),
        )
        return pickle.loads(trainer.fit().return_value)
    except ray.train.TrainingFailedError as error:
        causes = [line for line in str(error).splitlines() if re.match(r"[\w.]*(Error|Exception)\b", line)]
        return NersysError(f"The workers failed {RETRIES + 1} times. {(causes or str(error).splitlines())[-1]}")
    finally:
        scratch.delete(name)


def _as_task(job: Job, slot: Slot) -> Any:
    try:
        return ray.get(slot.task(work, RETRIES).remote(job, slot))
    except (ray.exceptions.WorkerCrashedError, ray.exceptions.NodeDiedError):
        return NersysError(f"A worker died {RETRIES + 1} times. Ray's logs have the cause.")
    except ray.exceptions.OutOfMemoryError:
        return NersysError("The machine ran out of memory. Lower resources.parallel, or the recipe's micro_batch.")


def _checked(result: Any) -> Any:
    if isinstance(result, NersysError):
        raise result
    return result


def run_jobs(jobs: Sequence[Job], slot: Slot, scratch: Folder, group: bool = False) -> list[Any]:
    """Run each job, again from its checkpoint if its worker dies. Gives what the first worker of each returned."""
    run = partial(_as_group, slot=slot, scratch=scratch) if group or slot.workers > 1 else partial(_as_task, slot=slot)
    if len(jobs) == 1:
        return [_checked(run(jobs[0]))]
    pool = ThreadPoolExecutor(slot.parallel)
    try:
        futures = [pool.submit(run, job) for job in jobs]
        for future in as_completed(futures):
            _checked(future.result())
        return [future.result() for future in futures]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
