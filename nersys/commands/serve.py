"""`nersys serve`."""

from __future__ import annotations

import signal
import threading
from contextlib import suppress

from nersys.commands.declaring import command
from nersys.commands.linking import other_kb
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
)
from nersys.terminal import say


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
    """Serve a model over HTTP.

    Args:
        host: The address to listen on. The server has no authentication.
        replicas: Each uses one core or GPU.
        max_queue: How many requests may wait, before others get 503.
    """
    from nersys.cluster.head import require_free_port
    from nersys.cluster.resources import Resources
    from nersys.cluster.runtime import connect, has_cluster
    from nersys.cluster.serving import FAST_PATH, pack, serving
    from nersys.config.resources import ResourceConfig
    from nersys.inference.bundle import read_description
    from nersys.inference.sessions import has_cuda
    from nersys.storage import Folder

    read_description(folder := Folder.at(model), "link" if ner or kb or synonyms or hypernyms else None)
    if finder := Folder.at(ner) if ner else None:
        read_description(finder, "ner")
    files = pack(folder, finder, other_kb(model, kb, synonyms, hypernyms, encoding))
    if not has_cluster():
        require_free_port(host, port, "--port or --host")
    with connect(FAST_PATH):
        resources = Resources.of_cluster(ResourceConfig(device=device, accelerator=accelerator), has_cuda)
        with serving(files, host, port, replicas, max_queue, resources), suppress(KeyboardInterrupt):
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            say(f"Serving on http://{host}:{port}/ (Ctrl-C stops it)")
            threading.Event().wait()
