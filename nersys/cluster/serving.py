"""An exported model behind Ray Serve, with requests merged into batches."""

from __future__ import annotations

import asyncio
import itertools
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import ray
from ray import serve
from ray._common.network_utils import build_address

import nersys
from nersys.cluster.resources import Resources
from nersys.errors import NersysError
from nersys.inference.bundle import contents
from nersys.inference.linking.kb import KnowledgeBase
from nersys.inference.linking.linker import Linker
from nersys.inference.predictor import Predictor
from nersys.serving.api import build_api
from nersys.storage import Folder

_APPLICATION = "nersys"
_KB = "other.kb"
_REQUESTS_A_BATCH = 32
_INLINE_CHARACTERS = 2000  # less than this is done before a thread could have started on it
# Serve reads these where its processes start. They spare each request several hops between threads.
FAST_PATH = {
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
    "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0",
    "RAY_SERVE_PROXY_USE_GRPC": "1",
    "RAY_SERVE_FREEZE_GC_ON_STARTUP": "1",
}
_LOGGING = {"log_level": "WARNING", "enable_access_log": False}


def _confine_internal_port() -> None:
    """Serve opens each replica's internal gRPC port on all interfaces. The node's own address is enough."""
    from ray.serve._private import replica

    bind, address = replica.add_port_to_grpc_server, build_address(ray.util.get_node_ip_address(), 0)
    replica.add_port_to_grpc_server = lambda server, _: bind(server, address)


def pack(model: Folder, ner: Folder | None, kb: KnowledgeBase | None) -> dict[str, bytes]:
    """The files that replicas need. They travel through Ray, so replicas need not see the folders."""
    folders = {"model": model, "ner": ner}
    files = {f"{part}/{name}": content for part, f in folders.items() if f for name, content in contents(f)}
    return files | ({_KB: kb.content.to_pybytes()} if kb else {})


def _unpack(files: Mapping[str, bytes], device: str) -> Predictor | Linker:
    with tempfile.TemporaryDirectory(prefix="nersys-") as local:  # a mapped KB outlives its file
        folder = Folder.at(local)
        for name, content in files.items():
            folder.write(name, content)
        kb, ner = (folder.file(name) if folder.has(name) else None for name in (_KB, "ner"))
        return nersys.load(folder.file("model"), device, 1, kb=kb, ner=ner)


@serve.ingress()
class _Replica:
    def __init__(self, files: ray.ObjectRef[dict[str, bytes]], device: str) -> None:
        _confine_internal_port()
        self.model = _unpack(ray.get(files), device)

    def __serve_build_asgi_app__(self) -> Any:
        return build_api(self.predict, self.model)

    # A batch is whatever has queued up while the last one ran, so a lone request never waits.
    @serve.batch(max_batch_size=_REQUESTS_A_BATCH, batch_wait_timeout_s=0)
    async def predict(self, requests: list[list[Any]]) -> list[list[Any]]:
        texts, model = list(itertools.chain.from_iterable(requests)), self.model
        work: Callable[[Any], list[Any]] = model.link if isinstance(model, Linker) else model.predict
        inline = isinstance(model, Predictor) and sum(map(len, texts)) < _INLINE_CHARACTERS
        found = iter(work(texts) if inline else await asyncio.to_thread(work, texts))
        return [list(itertools.islice(found, len(request))) for request in requests]


@contextmanager
def serving(
    files: Mapping[str, bytes], host: str, port: int, replicas: int, max_queue: int, resources: Resources
) -> Iterator[None]:
    """Serve while the block runs."""
    resources.check()
    device, most = ("auto", resources.gpus) if resources.gpus else ("cpu", sum(resources.node_cpus))
    if replicas > most:
        raise NersysError(f"--replicas is {replicas}, but Ray has only {most} {'GPUs' if resources.gpus else 'CPUs'}.")
    deployment = serve.deployment(
        _Replica,
        name="predictor",
        num_replicas=replicas,
        max_ongoing_requests=2 * _REQUESTS_A_BATCH,
        max_queued_requests=max_queue,
        ray_actor_options=resources.share(1, 0)._replace(cpus=1).options,
    )
    serve.start(proxy_location="HeadOnly", http_options={"host": host, "port": port}, logging_config=_LOGGING)
    try:
        serve.run(deployment.bind(ray.put(files), device), name=_APPLICATION, logging_config=_LOGGING)
        yield
    finally:
        serve.delete(_APPLICATION)  # and no more, because a shared cluster may be serving other things
