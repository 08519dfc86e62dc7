"""Joining a Ray cluster, or starting a private one that contacts nothing outside this machine."""

from __future__ import annotations

import logging
import os
import secrets
import signal
import socket
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import grpc
import psutil
import ray

from nersys.cluster import has_cluster, private
from nersys.cluster.watchdog import watching
from nersys.cores import usable_cores
from nersys.errors import NersysError

# Set on the workers of a Ray that is confined to this machine: a private folder that all of them can reach.
LOCAL_STATE = "NERSYS_LOCAL_STATE"
_TOKEN = secrets.token_hex(32)  # Ray reads its token once a process, so each start must use the same
_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_JOIN_SECONDS, _START_SECONDS, _STARTS = 15, 90, 2
_PATIENCE = {
    "RAY_gcs_server_port_wait_time_s": str(_START_SECONDS),
    "RAY_agent_register_timeout_ms": str(1000 * _START_SECONDS),
    "RAY_worker_register_timeout_seconds": str(2 * _START_SECONDS),
}
_PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this keeps 127.0.0.1 from becoming the outward address
    "RAY_task_oom_retries": "3",  # the default is for ever
    "RAY_worker_niceness": "0",  # at Ray's 15, a worker gets a thirtieth of a core that another program uses
    "GLOO_SOCKET_IFNAME": _LOOPBACK,
    "NCCL_SOCKET_IFNAME": _LOOPBACK,
}
# By default torch's threads spin for milliseconds while they wait for each other. If another program uses one of
# their cores, an LSTM's step then takes fifty times as long. The count is for GNU's OpenMP, and the policy for others.
_SHARING_CORES = {"OMP_WAIT_POLICY": "PASSIVE", "GOMP_SPINCOUNT": "300"}
_DRIVER = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints its banner even when told to be silent
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Ctrl-C must end the run, and not just the search
    "TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "0",
    # Trials that wait make a cluster grow, but they were proposed without the results that come meanwhile.
    "TUNE_MAX_PENDING_TRIALS_PG": "8",
}
_listeners: list[Callable[[str], object]] = [lambda message: print(message, file=sys.stderr)]


def notify(message: str) -> None:
    """Tell the user, through the `say` of the innermost `connect` that has one."""
    _listeners[-1](message)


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
    """What Ray's own processes need in order to stay on loopback, and to share this machine's cores.

    A head asks the cloud metadata addresses where it runs unless its home holds a cluster config,
    so it gets `state` as its home. Workers must be given the real one back, for caches and credentials.
    """
    (state / "ray_bootstrap_config.yaml").write_text("{}")
    private.stay_on_loopback()
    waiting = {} if _SHARING_CORES.keys() & os.environ.keys() else _SHARING_CORES
    return {**_PRIVATE, **waiting, "HOME": str(state), LOCAL_STATE: str(state)}


def head_record(port: int | str) -> Path:
    """The file in which `nersys head start` notes the head that it runs on `port`."""
    return Path.home() / ".cache" / "nersys" / f"head-{port}.json"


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


def _started_by_ray(since: set[psutil.Process]) -> list[psutil.Process]:
    """The programs of Ray's that this process has started beside `since`, with their descendants."""
    found = []
    for child in set(psutil.Process().children()) - since:
        with suppress(psutil.NoSuchProcess):
            if str(Path(ray.__file__).parent) in " ".join(child.cmdline()):
                found += [child, *child.children(recursive=True)]
    return found


def _start(home: str) -> list[psutil.Process]:
    """Gives Ray's processes. On a busy machine one of them may give up waiting for another, hence a second try."""
    before = set(psutil.Process().children())
    for _ in range(_STARTS):
        try:
            with _environment(_PATIENCE), private.patient_start(_START_SECONDS):
                ray.init(
                    "local",
                    num_cpus=min(private.container_cpus(), usable_cores()),
                    include_dashboard=False,
                    log_to_driver=False,
                    logging_level=logging.CRITICAL,
                    object_store_memory=2**30,
                    runtime_env={"env_vars": {"HOME": home}},
                )
            return _started_by_ray(before)
        except BaseException as error:
            with watching(_started_by_ray(before)):  # Ray forgets the processes of a node that did not come up
                ray.shutdown()
            if not isinstance(error, Exception):
                raise
            reason = " ".join(str(error).split())[:300]
    raise NersysError(f"Ray did not start in {_STARTS} tries. {reason} Try again when this machine is less busy.")


@contextmanager
def _embedded() -> Iterator[None]:
    home = str(Path.home())
    with confined() as private_home:
        with private_home():
            processes = _start(home)
        with watching(processes):
            try:
                yield
            finally:
                ray.shutdown()


def _require_answer(address: str) -> None:
    """`ray.init` would go on trying for ten minutes."""
    url = urlsplit(address if "://" in address else f"//{address}")
    if url.scheme == "http" or os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true"):
        socket.create_connection((url.hostname, url.port or 80), _JOIN_SECONDS).close()
        return
    target = url.netloc if url.port or not url.scheme else f"{url.netloc}:10001"  # Ray Client's default
    with grpc.insecure_channel(target, [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            grpc.channel_ready_future(channel).result(_JOIN_SECONDS)
        except grpc.FutureTimeoutError:
            raise TimeoutError(f"No Ray answered at {target} in {_JOIN_SECONDS} seconds.") from None


@contextmanager
def _joined() -> Iterator[None]:
    host, _, port = os.environ["RAY_ADDRESS"].rpartition(":")
    if host in ("127.0.0.1", "localhost") and head_record(port).exists():
        private.stay_on_loopback()  # that head is on loopback only, so its drivers must be too
    try:
        _require_answer(private.address_in_environment())
        ray.init(log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise NersysError(
            f"Cannot join the Ray cluster at RAY_ADDRESS={os.environ['RAY_ADDRESS']}: {error} "
            "Unset RAY_ADDRESS to work on this machine alone."
        ) from None
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def connect(environment: Mapping[str, str] | None = None, say: Callable[[str], object] | None = None) -> Iterator[None]:
    """Use the Ray that this process already has, or the one at RAY_ADDRESS, or else start one with `environment`."""
    for_dashboard = {"RAY_TRAIN_ENABLE_STATE_TRACKING": str(int(has_cluster()))}
    with _environment({**_DRIVER, **for_dashboard, **(environment or {})}), ExitStack() as stack:
        _listeners.append(say or _listeners[-1])
        stack.callback(_listeners.pop)
        if not ray.is_initialized():
            on_sigterm = signal.getsignal(signal.SIGTERM)
            stack.enter_context(_joined() if has_cluster() else _embedded())
            if callable(on_sigterm) and threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, on_sigterm)  # `ray.init` has put its own in place
        quieten()
        yield
