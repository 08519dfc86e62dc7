"""Measuring a cluster's workers, all at once, so that what else runs on them counts too."""

from __future__ import annotations

import copy
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from nersys.cluster.launch import run_jobs
from nersys.cluster.resources import Resources
from nersys.cluster.worker import Worker
from nersys.export.frozen import Int8Linear, ready_on
from nersys.machine import Machine
from nersys.storage import Folder
from nersys.training.device import autocast

_SECONDS = 0.4  # of each measurement
_MOST_MEASURED = 2  # workers
_THREAD_GAIN = 0.5  # a small network is faster by this power of its threads
_WIDTH, _BLOCKS = 160, 16


def _seconds(work: Callable[[], torch.Tensor]) -> float:
    float(work())
    started, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - started) < _SECONDS:
        float(work())  # which waits for a GPU
        count += 1
    return elapsed / max(count, 1)


def _frozen_gain(width: int, worker: Worker) -> float:
    block = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width), nn.LayerNorm(width))
    with torch.no_grad(), autocast(*worker):
        frozen, x = ready_on(copy.deepcopy(block), worker.device), torch.ones(1024, width)
        if not isinstance(frozen[0], Int8Linear):
            return 1
        return _seconds(lambda: block(x)[0, 0]) / _seconds(lambda: frozen(x)[0, 0])


def _speeds(width: int, worker: Worker) -> tuple[float, float, float, float]:
    """On stand-ins for the networks, since those need the vectors and the encoder that a run has yet to make."""
    tokens = 1024 if worker.device.type == "cpu" else 16384
    norm, gate = nn.LayerNorm(_WIDTH).to(worker.device), nn.Linear(3 * _WIDTH, 2 * _WIDTH).to(worker.device)
    layer = nn.TransformerEncoderLayer(width, 1, 4 * width, 0, "gelu", batch_first=True).to(worker.device)

    def small(count: int) -> torch.Tensor:
        x = torch.ones(count, _WIDTH, device=worker.device)
        with autocast(*worker):
            for _ in range(_BLOCKS):
                x = x + F.glu(gate(norm(x).repeat(1, 3)))
        x.sum().backward()
        return x.detach()[0, 0]

    def large() -> torch.Tensor:
        with torch.no_grad(), autocast(*worker):
            return layer(torch.ones(tokens // 64, 64, width, device=worker.device))[0, 0, 0]

    a_pass, a_batch = _seconds(partial(small, 1)), _seconds(partial(small, tokens))
    a_weight = a_batch / (3 * tokens * _BLOCKS * gate.weight.numel())
    return a_pass, a_weight, _seconds(large) / tokens, _frozen_gain(width, worker)


def measure(resources: Resources, layers: int, width: int, scratch: Folder) -> Machine:
    slot = resources.share(_MOST_MEASURED, 0)._replace(cpus=1)
    speeds = run_jobs([partial(_speeds, width)] * (1 if slot.gpus else slot.parallel), slot, scratch)
    up = resources.of_cluster(resources.config)  # an autoscaler has started a node by now
    workers, threads = (max(1, up.gpus), 1) if slot.gpus else (sum(up.node_cpus), up.share(1, 0).cpus)
    return Machine(workers, threads**_THREAD_GAIN, layers, *np.mean(speeds, axis=0).tolist())
