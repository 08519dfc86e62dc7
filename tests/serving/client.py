"""Starting `nersys serve`, and talking to it."""

import json
import shutil
import threading
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from prometheus_client.parser import text_string_to_metric_families

import nersys
from nersys.inference.bundle import publish
from nersys.storage import Folder
from tests.helpers import TITLES
from tests.processes import NERSYS, family, free_port, listeners, running, started, wait_for

TEXTS = [record.text for record in TITLES]


@contextmanager
def served(model, folder, *flags, command=NERSYS):
    """A server that must listen on loopback only, and that SIGTERM must end whole."""
    port, log = free_port(), folder / "serve.log"
    with started([*command, "serve", model, "--port", port, *flags], log) as process:
        wait_for(lambda: "Model " in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        assert listeners(process) == {"127.0.0.1"}
        yield SimpleNamespace(url=f"http://127.0.0.1:{port}", port=port, process=process, log=log, model=model)
        processes = family(process)
        process.terminate()
        assert process.wait(60) == 0
        wait_for(lambda: not running(processes), 30)
        assert "Traceback" not in log.read_text()


def request(url, body=None):
    """The status, and the body as JSON if it says that it is."""
    try:
        reply = urllib.request.urlopen(url, json.dumps(body).encode() if isinstance(body, dict) else body)
    except urllib.error.HTTPError as error:
        reply = error
    with reply:
        is_json = reply.headers["content-type"] == "application/json"
        return reply.status, json.load(reply) if is_json else reply.read().decode()


def health(server):
    return request(f"{server.url}/health")[1]


def metrics(server):
    """Each series by its name and the values of its labels."""
    families = text_string_to_metric_families(request(f"{server.url}/metrics")[1])
    return {(sample.name, *sample.labels.values()): sample.value for f in families for sample in f.samples}


def expected_reply(model, texts):
    return {"model": model.id, "results": [{"text": t, **r} for t, r in zip(texts, model.records(texts), strict=True)]}


def renamed_copy(model, folder):
    """Another model, whose types are in capitals."""
    description = json.loads((Path(shutil.copytree(model, folder)) / "model.json").read_bytes())
    Folder.at(folder).write_json("model.json", {**description, "labels": [n.upper() for n in description["labels"]]})
    return folder


def check_model_changes(server, folder):
    """Under load, a broken model is refused and a sound one is taken up, and every reply is that of its model."""
    old, new = nersys.load(server.model), nersys.load(renamed_copy(server.model, folder / "new"))
    wanted, stop = {model.id: expected_reply(model, TEXTS[:2]) for model in (old, new)}, threading.Event()

    def client():
        replies = []
        while not stop.wait(0.01):
            replies.append(request(f"{server.url}/predict", {"texts": TEXTS[:2]}))
        return replies

    with ThreadPoolExecutor(2) as pool:
        clients = [pool.submit(client) for _ in range(2)]
        try:
            for graph in server.model.glob("*.onnx"):
                graph.write_bytes(b"half a copy")
            assert "missing or damaged" in wait_for(lambda: health(server)["refused"], 60)
            assert health(server)["model"] == old.id
            assert metrics(server)["nersys_model_refusals_total",] >= 1
            publish(Folder.at(folder / "new"), Folder.at(server.model))
            wait_for(lambda: not metrics(server).get(("nersys_model_replicas", old.id)), 60)
            wait_for(lambda: health(server)["model"] == new.id, 60)
        finally:
            stop.set()
    replies = [reply for done in clients for reply in done.result()]
    replies.append(request(f"{server.url}/predict", {"texts": TEXTS[:2]}))
    assert {status for status, _ in replies} == {200}
    assert all(reply == wanted[reply["model"]] for _, reply in replies)
    assert {reply["model"] for _, reply in replies} == {old.id, new.id}
    assert (health(server)["refused"], health(server)["labels"]) == (None, new.labels)
