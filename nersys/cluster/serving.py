"""The server's application on a cluster, behind Ray Serve."""

from __future__ import annotations

import itertools
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import ray
from ray import serve
from ray.serve.exceptions import DeploymentUnavailableError

from nersys.cluster import private
from nersys.cluster.resources import Resources, wait_for_node
from nersys.errors import NersysError
from nersys.inference.bundle import contents
from nersys.serving.app import Application
from nersys.serving.models import ModelFiles, Refusal, Served, Watcher
from nersys.storage import Folder

if TYPE_CHECKING:
    from prometheus_client import Metric

_APPLICATION, _DEPLOYMENT = "nersys", "predictor"
_KB = "other.kb"
# Serve reads these where its processes start. They spare each request several hops between threads.
FAST_PATH = {
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
    "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0",
    "RAY_SERVE_PROXY_USE_GRPC": "1",
    "RAY_SERVE_FREEZE_GC_ON_STARTUP": "1",
}
_LOGGING = {"log_level": "WARNING", "enable_access_log": False}


def _pack(files: ModelFiles) -> dict[str, bytes]:
    """The files that replicas need. They travel through Ray, so replicas need not see the folders."""
    folders, kb = {"model": files.model, "ner": files.ner}, files.open_kb()
    packed = {f"{part}/{name}": content for part, f in folders.items() if f for name, content in contents(Folder.at(f))}
    return packed | ({_KB: kb.content.to_pybytes()} if kb else {})


def _unpack(packed: Mapping[str, bytes], device: str) -> Served:
    with tempfile.TemporaryDirectory(prefix="nersys-") as local:  # a mapped KB outlives its file
        folder = Folder.at(local)
        for name, content in packed.items():
            folder.write(name, content)
        ner, kb = (folder.file(name) if folder.has(name) else None for name in ("ner", _KB))
        return ModelFiles(folder.file("model"), ner, [kb] if kb else []).load(device)


def _handle() -> serve.handle.DeploymentHandle:
    return serve.get_deployment_handle(_DEPLOYMENT, _APPLICATION)


class _ReplicaApplication(Application):
    async def collect_metrics(self) -> Iterable[Metric]:
        """Those of every replica, whichever of them is asked."""
        try:
            replies = await _handle().broadcast("own_metrics").results_async(return_exceptions=True)
        except DeploymentUnavailableError:  # this replica is being replaced, and its successor has not started
            return self.metrics.collect()
        return itertools.chain.from_iterable(reply for reply in replies if isinstance(reply, list))


@serve.ingress()
class _Replica:
    def __init__(self, packed: ray.ObjectRef[dict[str, bytes]], device: str, max_queue: int) -> None:
        private.confine_serve_port()
        self._application = _ReplicaApplication(_unpack(ray.get(packed), device), 1, max_queue)

    def __serve_build_asgi_app__(self) -> Application:
        return self._application

    async def own_metrics(self) -> list[Metric]:
        return self._application.metrics.collect()

    async def take(self, refusal: Refusal | None) -> None:
        self._application.take(refusal or self._application.model)


class ClusterServer:
    """This process tries each model on its own CPU, and only then has Serve replace the replicas one by one."""

    def __init__(self, files: ModelFiles, replicas: int, max_queue: int, resources: Resources) -> None:
        resources.check()
        self._slot = resources.share(1, 0)._replace(cpus=1)
        most, unit = (resources.gpus, "GPUs") if self._slot.gpus else (sum(resources.node_cpus), "CPUs")
        if replicas > most and not resources.can_grow:
            raise NersysError(f"--replicas is {replicas}, but Ray has only {most} {unit}.")
        self._files, self._replicas, self._max_queue = files, replicas, max_queue
        self._watcher = Watcher(files, self._try)
        self.device, self.model_id = self._slot.device, self._watcher.model.id

    def _try(self) -> Served:
        packed = _pack(self._files)
        model, self._packed = _unpack(packed, "cpu"), packed
        return model

    def _deploy(self) -> None:
        self._in_store = ray.put(self._packed)  # for as long as Serve may start another replica from it
        deployment = serve.deployment(
            _Replica,
            name=_DEPLOYMENT,
            num_replicas=self._replicas,
            # More than the application takes, so that a full queue gets its 503 in JSON, and not Serve's in text.
            max_ongoing_requests=2 * self._max_queue + 64,
            ray_actor_options=self._slot.options,
        )
        replica = deployment.bind(self._in_store, self.device, self._max_queue)
        serve.run(replica, name=_APPLICATION, logging_config=_LOGGING)

    def _take(self, found: Served | Refusal) -> None:
        if isinstance(found, Served) and found.id != self.model_id:
            self._deploy()
            self.model_id = found.id
            return
        with suppress(DeploymentUnavailableError):  # Serve is restarting every replica, so there is none to tell
            _handle().broadcast("take", found if isinstance(found, Refusal) else None).results(return_exceptions=True)

    @contextmanager
    def running(self, host: str, port: int) -> Iterator[None]:
        wait_for_node(self._slot)
        serve.start(proxy_location="HeadOnly", http_options={"host": host, "port": port}, logging_config=_LOGGING)
        try:
            self._deploy()
            yield
        finally:
            serve.delete(_APPLICATION)  # and no more, because a shared cluster may be serving other things

    def watch(self, stop: threading.Event) -> None:
        """Take up each new model until `stop` is set."""
        self._watcher.run(self._take, stop)
