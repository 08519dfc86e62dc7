"""`nersys serve`."""

from __future__ import annotations

import os
import threading
from contextlib import suppress

from nersys.commands.declaring import command, each_path
from nersys.commands.options import (
    Accelerator,
    Device,
    Encoding,
    Hypernyms,
    Model,
    Ner,
    OtherKb,
    Port,
    Positive,
    Synonyms,
    optional_path,
)
from nersys.terminal import note, say


@command("model")
def serve(
    model: Model,
    *,
    host: str = "127.0.0.1",
    port: Port = 8000,
    replicas: Positive = 1,
    max_queue: Positive = 512,
    device: Device = "auto",
    accelerator: Accelerator = None,
    ner: Ner = None,
    kb: OtherKb = (),
    synonyms: Synonyms = (),
    hypernyms: Hypernyms = (),
    encoding: Encoding = "utf-8",
) -> None:
    """Serve a model over HTTP, and take up each new one that its folder comes to hold.

    Args:
        host: The address to listen on. The server has no authentication.
        replicas: Processes on this machine or, with RAY_ADDRESS or --accelerator, Ray Serve's replicas.
        max_queue: How many requests a replica holds at a time. Any more get 503.
    """
    from nersys.cluster import has_cluster
    from nersys.inference.sessions import cuda_fault
    from nersys.serving.local import Server, listen, visible_gpus
    from nersys.serving.models import ModelFiles

    def announce(model_id: str, hardware: str) -> None:
        address = f"[{host}]" if ":" in host else host
        count = f"{replicas} replicas, each" if replicas > 1 else "1 replica"
        say(f"Serving on http://{address}:{port}/ (Ctrl-C stops it)", f"Model {model_id}: {count} on {hardware}")

    entities, same, broader = (list(each_path(paths)) for paths in (kb, synonyms, hypernyms))
    files = ModelFiles(os.fspath(model), optional_path(ner), entities, same, broader, encoding)
    if not (accelerator or has_cluster()):
        server = Server(files, device, replicas, max_queue)

        def ready(model_id: str, in_use: str) -> None:
            if device == "auto" and in_use == "cpu" and visible_gpus():
                note(f"The GPU is not used. {cuda_fault()}")
            cores = f"{server.threads} CPU cores" if server.threads > 1 else "a CPU core"
            announce(model_id, "a GPU" if in_use == "cuda" else cores)

        with listen(host, port) as listener, suppress(KeyboardInterrupt):
            server.run(listener, ready)
        return
    from nersys.cluster.resources import Resources, onnx_has_cuda
    from nersys.cluster.runtime import connect
    from nersys.cluster.serving import FAST_PATH, ClusterServer
    from nersys.config.resources import ResourceConfig

    if not has_cluster():
        listen(host, port).close()
    with connect(FAST_PATH):
        resources = Resources.of_cluster(ResourceConfig(device=device, accelerator=accelerator), onnx_has_cuda)
        cluster = ClusterServer(files, replicas, max_queue, resources)
        with cluster.running(host, port), suppress(KeyboardInterrupt):
            announce(cluster.model_id, f"{'a GPU' if cluster.device == 'cuda' else 'a CPU core'} of the Ray cluster")
            cluster.watch(threading.Event())
