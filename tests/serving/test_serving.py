import json
import signal
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

import nersys
from nersys.serving.api import MAX_BYTES, MAX_CHARACTERS, MAX_TEXTS
from tests.helpers import TITLES
from tests.processes import NERSYS, family, free_port, listeners, open_in_browser, running, started, wait_for

TEXTS = [record.text for record in TITLES]


@pytest.fixture(scope="module")
def server(model_dir, tmp_path_factory):
    port, log = free_port(), tmp_path_factory.mktemp("serve") / "log"
    with started([*NERSYS, "serve", model_dir, "--port", port, "--max-queue", 16], log) as process:
        wait_for(lambda: "Serving on" in log.read_text() or process.poll() is not None)
        assert listeners(process) == {"127.0.0.1"}, log.read_text()
        yield f"http://127.0.0.1:{port}"
        processes = family(process)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0
        wait_for(lambda: not running(processes), 30)


def request(url, body=None):
    try:
        with urllib.request.urlopen(url, json.dumps(body).encode() if isinstance(body, dict) else body) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def test_concurrent_clients_each_get_their_own_answer(server, model_dir):
    wanted = dict(zip(["", *TEXTS], nersys.load(model_dir).predict(["", *TEXTS]), strict=True))
    batches = [["", *TEXTS][i : i + i % 5] for i in range(200)]
    with ThreadPoolExecutor(12) as pool:
        replies = list(pool.map(lambda texts: request(f"{server}/predict", {"texts": texts}), batches))
    for texts, (status, reply) in zip(batches, replies, strict=True):
        assert (status, json.loads(reply)) == (200, {"results": [{"text": t, "entities": wanted[t]} for t in texts]})


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        (b"{", 422, "Invalid JSON"),
        (b'{"texts": ["\\ud83d"]}', 422, "Invalid JSON"),
        ({"text": "华为"}, 422, "texts: Field required"),
        ({"texts": "华为"}, 422, "valid array"),
        ({"texts": ["华为", 7]}, 422, "texts.1"),
        ({"texts": [""] * (MAX_TEXTS + 1)}, 422, "at most 1000"),
        ({"texts": ["a" * (MAX_CHARACTERS + 1)]}, 422, "at most 10000"),
        (b" " * (MAX_BYTES + 1), 413, "Send fewer"),
    ],
    ids=range(8),
)
def test_a_bad_request_is_told_why(server, body, status, message):
    found, reply = request(f"{server}/predict", body)
    assert found == status
    assert message in reply


def test_a_full_queue_answers_503_and_recovers(server):
    with ThreadPoolExecutor(160) as pool:
        statuses = set(pool.map(lambda _: request(f"{server}/predict", {"texts": ["包邮" * 4000]})[0], range(240)))
    assert statuses == {200, 503}
    assert request(f"{server}/predict", {"texts": TEXTS[:2]})[0] == 200


def test_health_and_openapi(server):
    assert json.loads(request(f"{server}/health")[1])["status"] == "ok"
    operation = json.loads(request(f"{server}/openapi.json")[1])["paths"]["/predict"]["post"]
    assert operation["requestBody"]["content"]["application/json"]["schema"]["required"] == ["texts"]
    assert {"200", "413", "422", "503"} <= operation["responses"].keys()


def test_the_page_shows_entities(server, tmp_path):
    assert "华为<small>brand</small></mark>" in open_in_browser(server, tmp_path)


def test_a_port_in_use_is_named(server, model_dir, cli):
    code, _, message = cli("serve", model_dir, "--port", server.rpartition(":")[2])
    assert code == 2
    assert "Address already in use" in message
