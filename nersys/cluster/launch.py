"""Running jobs on Ray: as plain tasks on one device, or as Ray Train groups on several."""

from __future__ import annotations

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
from ray.train.torch import TorchTrainer

from nersys.cluster import private
from nersys.cluster.resources import RETRIES, Slot, wait_for_node
from nersys.cluster.runtime import LOCAL_STATE, quieten
from nersys.cluster.worker import Job, work
from nersys.errors import NersysError
from nersys.storage import Folder

_SECONDS_BETWEEN_LOOKS = 15


def _as_group(job: Job, slot: Slot, scratch: Folder) -> Any:
    quieten()
    name, stored = f"nersys-{uuid.uuid4().hex[:8]}", ray.put(job)

    def train() -> Any:
        if slot.gpus and torch.cuda.is_available():
            torch.cuda.set_device(ray.train.torch.get_device())
        return pickle.dumps(work(ray.get(stored), slot))  # Ray Train refuses results that hold tensors

    try:
        trainer = TorchTrainer(
            train,
            torch_config=private.torch_config("nccl" if slot.device == "cuda" else "gloo", LOCAL_STATE),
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
                # This gets it new processes. One that has served a task may be in DeepSpeed's group of one.
                worker_runtime_env={"env_vars": {"NERSYS_GROUP": name}},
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
        task = slot.task(work, RETRIES).remote(job, slot)
        while not ray.wait([task], timeout=_SECONDS_BETWEEN_LOOKS)[0]:
            wait_for_node(slot)  # which speaks if the last node that fits has been lost
        return ray.get(task)
    except (ray.exceptions.WorkerCrashedError, ray.exceptions.NodeDiedError):
        return NersysError(f"A worker died {RETRIES + 1} times. Ray's logs have the cause.")
    except ray.exceptions.OutOfMemoryError:
        return NersysError("The machine ran out of memory. Lower resources.parallel, or the recipe's micro_batch.")


def _checked(result: Any) -> Any:
    if isinstance(result, NersysError):
        raise result
    return result


def run_jobs(jobs: Sequence[Job], slot: Slot, scratch: Folder) -> list[Any]:
    """Run each job, again from its checkpoint if its worker dies. Gives what the first worker of each returned."""
    wait_for_node(slot)
    run = partial(_as_group, slot=slot, scratch=scratch) if slot.workers > 1 else partial(_as_task, slot=slot)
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
