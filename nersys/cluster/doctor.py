"""Checks of a cluster that take two minutes at most once a node is up, and save a long run from failing late."""

from __future__ import annotations

import platform
import tempfile
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from importlib import metadata
from threading import Thread
from typing import Any, NamedTuple

import ray
import torch
import torch.distributed as dist

from nersys.cluster.launch import run_jobs
from nersys.cluster.resources import ONE_CPU, Resources, live_nodes, on_node, wait_for_node
from nersys.cluster.worker import Worker
from nersys.cluster.zero import ZeroEngine, require_group
from nersys.config.resources import ResourceConfig
from nersys.config.schema import Optimization
from nersys.errors import NersysError
from nersys.inference.sessions import cuda_fault
from nersys.storage import Folder
from nersys.training.device import pick_dtype

_PACKAGES = ("ray", "torch", "transformers", "deepspeed", "pyarrow", "optuna", "numpy", "pydantic")
_NODE_SECONDS, _GROUP_SECONDS = 40, 75


class Finding(NamedTuple):
    check: str
    found: str
    fix: str | None = None  # None where all is well


def _version(package: str) -> str:
    try:
        return metadata.version(package).partition("+")[0]
    except metadata.PackageNotFoundError:
        return "missing"


def _versions() -> dict[str, str]:
    return {"python": ".".join(platform.python_version_tuple()[:2]), **{name: _version(name) for name in _PACKAGES}}


class NodeFacts(NamedTuple):
    apple: bool
    versions: dict[str, str]
    gpu: str | None  # its name, if torch can use it
    dtype: str
    onnx_fault: str | None  # why a session cannot run on the GPU
    storage_fault: str | None


def _inspect(storage: Folder) -> NodeFacts:
    onnx_fault, storage_fault = cuda_fault(), None
    try:
        storage.write(uuid.uuid4().hex, storage.read("probe"))
    except OSError as error:
        storage_fault = str(error)
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else None
    dtype = str(pick_dtype("auto", torch.device("cuda" if gpu else "cpu"))).removeprefix("torch.")
    return NodeFacts(platform.system() == "Darwin", _versions(), gpu, dtype, onnx_fault, storage_fault)


def judge_node(name: str, has_gpu: bool, facts: NodeFacts) -> Iterator[Finding]:
    has_gpu = has_gpu and not facts.apple  # a Mac trains on its CPU
    ours, theirs = _versions(), facts.versions
    wrong = [f"{p} {theirs[p]} (driver: {ours[p]})" for p in ours if theirs[p] != ours[p] or ours[p] == "missing"]
    listed = ", ".join(wrong or [f"{package} {theirs[package]}" for package in list(ours)[:5]])
    same = "Install the same versions on every node: pip install -c constraints.txt ."
    yield Finding(f"{name}: versions", listed, same if wrong else None)
    cuda = "Ray has a GPU here that torch cannot use. Install a CUDA build of torch, and check nvidia-smi."
    device = f"{facts.gpu or 'CPU'}, trains in {facts.dtype}"
    yield Finding(f"{name}: device", device, cuda if has_gpu and not facts.gpu else None)
    session = "runs on the CPU only" if facts.onnx_fault else "ran a session on the GPU"
    yield Finding(f"{name}: ONNX Runtime", session, facts.onnx_fault if has_gpu else None)
    share = "Use storage that all nodes reach, such as s3:// or NFS, and give this node its credentials."
    yield Finding(f"{name}: storage", facts.storage_fault or "reads and writes", facts.storage_fault and share)


def _nodes(storage: Folder) -> Iterator[Finding]:
    nodes = [node for node in live_nodes() if node["Resources"].get("CPU")]
    gpus = [int(bool(node["Resources"].get("GPU"))) for node in nodes]
    probes = [on_node(node["NodeID"], _inspect, storage, gpus=gpu) for node, gpu in zip(nodes, gpus, strict=True)]
    ray.wait(probes, num_returns=len(probes), timeout=_NODE_SECONDS)
    for node, gpu, probe in zip(nodes, gpus, probes, strict=True):
        name = f"{node['NodeManagerAddress']} ({node['NodeID'][:6]})"
        try:
            yield from judge_node(name, bool(gpu), ray.get(probe, timeout=1))
        except ray.exceptions.GetTimeoutError:
            yield Finding(name, "no answer", "Wait for the jobs that hold its GPUs, or restart Ray on it.")
        except ray.exceptions.RayError as error:
            yield Finding(name, str(error).strip().splitlines()[-1], "Install nersys and its dependencies on it.")


def _exercise(worker: Worker) -> list[Finding]:
    require_group(worker.device)
    world = dist.get_world_size()
    total = torch.ones(2**20, device=worker.device)
    dist.all_reduce(total)
    wrong = None if total.eq(world).all() else "The sum is wrong. Try NCCL_P2P_DISABLE=1, and update the GPU driver."
    found = [Finding("All-reduce", f"{world} workers over {dist.get_backend()}", wrong)]
    reinstall = "Reinstall deepspeed and torch at the versions in constraints.txt, or set resources.precision=fp32."
    try:
        torch.manual_seed(0)
        model, inputs = torch.nn.Linear(8, 8).to(worker.device), torch.ones(2, 8).to(worker.device, worker.dtype)
        engine, losses = ZeroEngine(model, Optimization(encoder_lr=0.01), worker.dtype, stage=1), []
        for _ in range(3):
            losses.append(engine.accumulate(lambda forward: forward(inputs).float().square().mean(), True).item())
            engine.step()
    except Exception as error:  # whatever it is, the user needs to read it
        return [*found, Finding("DeepSpeed step", f"{type(error).__name__}: {error}", reinstall)]
    change = f"loss {losses[0]:.3f} -> {losses[-1]:.3f}"
    return [*found, Finding("DeepSpeed step", change, None if losses[-1] < losses[0] else reinstall)]


def _within(seconds: float, work: Callable[[], Any]) -> Any:
    """On a daemon thread, because a collective that hangs cannot be interrupted."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return future.result(seconds)


def _group(scratch: Folder) -> list[Finding]:
    resources = replace(Resources.of_cluster(ResourceConfig()), can_grow=False)  # only what is up
    workers = resources.gpus or min(max(2, len(resources.node_cpus)), sum(resources.node_cpus))
    try:
        run = partial(run_jobs, [_exercise], resources.share(1, 0, workers)._replace(elastic=False), scratch)
        return list(_within(_GROUP_SECONDS, run)[0])
    except (NersysError, TimeoutError) as error:
        fix = "Free the cluster, open its ports between nodes, and set NCCL_SOCKET_IFNAME or GLOO_SOCKET_IFNAME."
        return [Finding("All-reduce", str(error) or f"no answer in {_GROUP_SECONDS} s", fix)]


def examine(storage: Folder | None) -> Iterator[Finding]:
    wait_for_node(ONE_CPU)
    name = f"nersys-doctor-{uuid.uuid4().hex[:8]}"
    with tempfile.TemporaryDirectory(prefix="nersys-") as local:
        parent = storage or Folder.at(local)
        (parent / name).write("probe", b"probe")
        try:
            findings = list(_nodes(parent / name))
            yield from findings
            if not any(finding.fix for finding in findings):
                yield from _group(parent / name)
        finally:
            parent.delete(name)
