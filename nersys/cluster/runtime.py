"""Joining a Ray cluster, or starting a private one that contacts nothing outside this machine."""

from __future__ import annotations

import logging
import os
import secrets
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path

import psutil
import ray
from ray._private import ray_constants
from ray._private.utils import get_num_cpus

from nersys.cluster.watchdog import watching
from nersys.cores import usable_cores
from nersys.errors import NersysError

# Set on the workers of a Ray that is confined to this machine: a private folder that all of them can reach.
LOCAL_STATE = "NERSYS_LOCAL_STATE"
_TOKEN = secrets.token_hex(32)  # Ray reads its token once a process, so each start must use the same
_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this keeps 127.0.0.1 from becoming the outward address
    "RAY_task_oom_retries": "3",  # the default is for ever
    "GLOO_SOCKET_IFNAME": _LOOPBACK,
    "NCCL_SOCKET_IFNAME": _LOOPBACK,
}
_DRIVER = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints its banner even when told to be silent
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Ctrl-C must end the run, and not just the search
    "TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "0",
}


@contextmanager
def _environment(changes: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in changes}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})


def private_environment(state: Path) -> dict[str, str]:
    """What Ray's own processes need in order to stay on loopback.

    A head asks the cloud metadata addresses where it runs unless its home holds a cluster config,
    so it gets `state` as its home. Workers must be given the real one back, for caches and credentials.
    """
    (state / "ray_bootstrap_config.yaml").write_text("{}")
    ray_constants.ENABLE_RAY_CLUSTER = False  # this process read the variable when it imported Ray
    return {**_PRIVATE, "HOME": str(state), LOCAL_STATE: str(state)}


def head_record(port: int | str) -> Path:
    """The file in which `nersys head start` notes the head that it runs on `port`."""
    return Path.home() / ".cache" / "nersys" / f"head-{port}.json"


def has_cluster() -> bool:
    return ray.is_initialized() or os.environ.get("RAY_ADDRESS", "local") not in ("", "local")


def quieten() -> None:
    """Silence the Ray libraries that the caller has imported. Importing one sets up its logging anew."""
    for name in ("ray", "ray.data", "ray.train", "ray.tune", "ray.serve"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    if data := sys.modules.get("ray.data"):
        context = data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
    warnings.filterwarnings("ignore", module=r"ray\..*")


@contextmanager
def confined() -> Iterator[Callable[[], AbstractContextManager[None]]]:
    """Keep a short-lived Ray to this machine. Its nodes must be started inside the context that this yields."""
    token = {"RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or _TOKEN}
    with tempfile.TemporaryDirectory(prefix="nersys-") as state, _environment(_PRIVATE | token):
        yield partial(_environment, private_environment(Path(state)))


def _started_by_ray() -> list[psutil.Process]:
    nodes = ray._private.worker._global_node.all_processes.values()
    direct = [psutil.Process(info.process.pid) for infos in nodes for info in infos if info.process.poll() is None]
    return [process for child in direct for process in (child, *child.children(recursive=True))]


@contextmanager
def _embedded() -> Iterator[None]:
    home = str(Path.home())
    with confined() as private_home, ExitStack() as watchdog:
        try:
            with private_home():
                ray.init(
                    "local",
                    num_cpus=min(int(get_num_cpus()), usable_cores()),
                    include_dashboard=False,
                    log_to_driver=False,
                    logging_level=logging.ERROR,
                    object_store_memory=2**30,
                    runtime_env={"env_vars": {"HOME": home}},
                )
            watchdog.enter_context(watching(_started_by_ray()))
            yield
        finally:
            ray.shutdown()


@contextmanager
def _joined() -> Iterator[None]:
    host, _, port = os.environ["RAY_ADDRESS"].rpartition(":")
    if host in ("127.0.0.1", "localhost") and head_record(port).exists():
        ray_constants.ENABLE_RAY_CLUSTER = False  # that head is on loopback only, so its drivers must be too
    try:
        ray.init(log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise NersysError(f"Cannot join the Ray cluster at RAY_ADDRESS={os.environ['RAY_ADDRESS']}: {error}") from None
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def connect(environment: Mapping[str, str] | None = None) -> Iterator[None]:
    """Use the Ray that this process already has, or the one at RAY_ADDRESS, or else start one with `environment`."""
    for_dashboard = {"RAY_TRAIN_ENABLE_STATE_TRACKING": str(int(has_cluster()))}
    with _environment({**_DRIVER, **for_dashboard, **(environment or {})}):
        if ray.is_initialized():
            quieten()
            yield
            return
        with _joined() if has_cluster() else _embedded():
            quieten()
            yield
