"""What a job is given on a worker. This imports none of Ray's libraries, which would slow each worker's start."""

from __future__ import annotations

import platform
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from nersys.cluster.resources import Slot
from nersys.errors import NersysError
from nersys.training.device import keep_freed_memory, pick_dtype, release_memory, set_up_kernels
from nersys.training.engine import rank_and_world


class Worker(NamedTuple):
    device: torch.device
    dtype: torch.dtype


type Job = Callable[[Worker], Any]


def set_up_worker(slot: Slot) -> Worker:
    torch.set_num_threads(max(1, int(slot.cpus)))
    keep_freed_memory()
    set_up_kernels()
    on_gpu = slot.device == "cuda"
    if on_gpu and not torch.cuda.is_available():  # a node that started after the cluster was checked
        raise NersysError(
            f"torch cannot use the GPU of {platform.node()}. `nersys doctor` checks its build and driver."
        )
    device = torch.device("cuda", torch.cuda.current_device()) if on_gpu else torch.device("cpu")
    dtypes = [pick_dtype(slot.precision, device)] * rank_and_world()[1]
    if len(dtypes) > 1:
        dist.all_gather_object(dtypes, dtypes[0])
    # A group on mixed hardware takes the precision that all of it has.
    return Worker(device, next((dtype for dtype in dtypes if dtype != torch.bfloat16), torch.bfloat16))


def work(job: Job, slot: Slot) -> Any:
    """A user's error comes back as a value, because Ray would retry it and wrap it in a traceback."""
    try:
        return job(set_up_worker(slot))
    except NersysError as error:
        return error
    finally:
        release_memory()
