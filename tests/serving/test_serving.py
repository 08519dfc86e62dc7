import shutil
import statistics
from concurrent.futures import ThreadPoolExecutor

import pytest

import nersys
from nersys.serving.schema import MAX_BYTES, MAX_CHARACTERS, MAX_TEXTS
from tests.processes import family, free_port, open_in_browser, running, wait_for
from tests.serving.client import TEXTS, check_model_changes, expected_reply, health, metrics, request, served


@pytest.fixture(scope="module")
def server(model_dir, tmp_path_factory):
    with served(model_dir, tmp_path_factory.mktemp("serve"), "--max-queue", 16) as started:
        yield started


def test_one_process_serves_without_ray_and_says_on_what(server):
    assert family(server.process) == [server.process]
    assert not any("/ray/" in region.path or "/torch/" in region.path for region in server.process.memory_maps())
    assert f"Model {nersys.load(server.model).id}: 1 replica on" in server.log.read_text()


def test_concurrent_clients_each_get_their_own_answer(server):
    model = nersys.load(server.model)
    batches = [["", *TEXTS][i : i + i % 5] for i in range(200)] + [TEXTS, ["包邮" * 5000, "", "华为手机"]]
    with ThreadPoolExecutor(12) as pool:
        replies = list(pool.map(lambda texts: request(f"{server.url}/predict", {"texts": texts}), batches))
    assert replies == [(200, expected_reply(model, texts)) for texts in batches]


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        (b"{", 422, "Invalid JSON"),
        (b'{"texts": ["\\ud83d"]}', 422, "Invalid JSON"),
        ({"text": "华为"}, 422, "texts: Field required"),
        ({"texts": ["华为"], "threshold": 0.9}, 422, "threshold: Extra inputs"),
        ({"texts": "华为"}, 422, "valid array"),
        ({"texts": ["华为", 7]}, 422, "texts.1"),
        ({"texts": [""] * (MAX_TEXTS + 1)}, 422, "at most 1000"),
        ({"texts": ["a" * (MAX_CHARACTERS + 1)]}, 422, "at most 10000"),
        (b" " * (MAX_BYTES + 1), 413, "Send fewer"),
        (None, 405, "takes POST"),
    ],
    ids=range(10),
)
def test_a_bad_request_is_told_why(server, body, status, message):
    found, reply = request(f"{server.url}/predict", body)
    assert found == status
    assert message in reply["detail"]


def test_a_full_queue_answers_503_in_json_and_recovers(server):
    with ThreadPoolExecutor(64) as pool:
        replies = list(pool.map(lambda _: request(f"{server.url}/predict", {"texts": ["包邮" * 5000] * 2}), range(64)))
    assert {status for status, _ in replies} == {200, 503}
    assert all("queue is full" in reply["detail"] for status, reply in replies if status == 503)
    assert request(f"{server.url}/predict", {"texts": TEXTS[:2]})[0] == 200


def test_metrics_give_each_types_rate_and_mean_score(server):
    before = metrics(server)
    _, reply = request(f"{server.url}/predict", {"texts": TEXTS[:40]})
    grown = {series: value - before.get(series, 0) for series, value in metrics(server).items()}
    scores = [e["score"] for result in reply["results"] for e in result["entities"] if e["label"] == "brand"]
    assert (grown["nersys_titles_total",], grown["nersys_entities_total", "brand"]) == (40, len(scores))
    assert grown["nersys_entities_score_sum", "brand"] / len(scores) == pytest.approx(statistics.mean(scores))
    assert grown["nersys_request_seconds_count", "200"] == 1
    assert 0 < grown["nersys_request_seconds_sum", "200"] < 60
    assert metrics(server)["nersys_queue_requests",] == 0


def test_health_and_openapi(server):
    model = nersys.load(server.model)
    assert health(server).items() >= {"status": "ok", "model": model.id, "labels": model.labels}.items()
    description = request(f"{server.url}/openapi.json")[1]
    operation = description["paths"]["/predict"]["post"]
    assert operation["requestBody"]["content"]["application/json"]["schema"]["required"] == ["texts"]
    assert {"200", "413", "422", "503"} <= operation["responses"].keys()
    assert {"text", "entities", "attributes"} == description["components"]["schemas"]["Tagged"]["properties"].keys()
    assert request(f"{server.url}/docs")[0] == 404


def test_what_keeps_a_server_from_starting_is_named(server, cli):
    assert "Address already in use" in cli("serve", server.model, "--port", server.port)[2]
    code, _, message = cli("serve", server.model, "--port", free_port(), "--device", "cuda")
    assert (code, "cannot use a GPU" in message) == (2, True)
    code, _, message = cli("serve", server.model, "--port", free_port(), "--replicas", 2, "--kb", "kb.jsonl")
    assert (code, "What is needed here is a linker" in message) == (2, True)


def test_replicas_share_metrics_change_models_and_are_replaced_when_they_die(model_dir, tmp_path):
    with served(shutil.copytree(model_dir, tmp_path / "model"), tmp_path, "--replicas", 2) as server:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda text: request(f"{server.url}/predict", {"texts": [text]}), TEXTS[:50]))
        assert metrics(server)["nersys_titles_total",] == 50
        check_model_changes(server, tmp_path)
        [victim, _] = (child for child in server.process.children() if "spawn_main" in " ".join(child.cmdline()))
        victim.kill()
        wait_for(lambda: "another is started" in server.log.read_text() and not running([victim]))
        wait_for(lambda: metrics(server)["nersys_model_replicas", health(server)["model"]] == 2, 60)


def test_a_customized_model_gives_its_attributes_in_replies_and_on_the_page(model_dir, tmp_path):
    (tmp_path / "brands.csv").write_text("<i>Huawei</i>,华为\n", "utf-8")
    (tmp_path / "attributes.yaml").write_text("maker: {type: brand, values: brands.csv, single: true}")
    nersys.customize(model_dir, tmp_path / "attributes.yaml", tmp_path / "model")
    with served(tmp_path / "model", tmp_path) as server:
        [result] = request(f"{server.url}/predict", {"texts": ["华为手机"]})[1]["results"]
        assert result["attributes"] == {"maker": "<i>Huawei</i>"}
        page = open_in_browser(server.url, tmp_path)
    assert "华为<small>brand: &lt;i&gt;Huawei&lt;/i&gt;</small></mark>" in page
    assert "<dt>maker</dt><dd>&lt;i&gt;Huawei&lt;/i&gt;</dd>" in page
