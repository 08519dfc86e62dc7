"""The same application behind Ray Serve, on a Ray that the serving process has joined."""

import asyncio
import shutil
import sys
from types import SimpleNamespace

from ray.serve.exceptions import DeploymentUnavailableError

import nersys
from nersys.cluster import serving
from nersys.serving.metrics import exposition
from nersys.serving.models import ModelFiles
from tests.serving.client import TEXTS, check_model_changes, expected_reply, metrics, request, served

IN_A_CLUSTER = """
import sys
from nersys.cli.main import main
from nersys.cluster.runtime import connect
from nersys.cluster.serving import FAST_PATH

with connect(FAST_PATH):
    sys.exit(main(sys.argv[1:]))
"""


def test_ray_serve_gives_the_same_routes_and_changes_models(model_dir, tmp_path):
    model = shutil.copytree(model_dir, tmp_path / "model")
    with served(model, tmp_path, "--max-queue", 2, command=[sys.executable, "-c", IN_A_CLUSTER]) as server:
        assert "of the Ray cluster" in server.log.read_text()
        assert request(f"{server.url}/predict", {"texts": TEXTS}) == (200, expected_reply(nersys.load(model), TEXTS))
        assert metrics(server)["nersys_titles_total",] == len(TEXTS)
        assert request(f"{server.url}/predict", {"texts": [], "threshold": 1})[0] == 422
        check_model_changes(server, tmp_path)


def test_a_replica_gives_its_own_metrics_while_serve_has_none_running(model_dir, monkeypatch):
    """Between an old replica's end and its successor's start, Serve refuses a broadcast."""

    async def refuse(**_):
        raise DeploymentUnavailableError("predictor")

    handle = SimpleNamespace(broadcast=lambda _: SimpleNamespace(results_async=refuse))
    monkeypatch.setattr(serving, "_handle", lambda: handle)
    application = serving._ReplicaApplication(ModelFiles(model_dir).load("cpu"), 1, 2)
    page = exposition(asyncio.run(application.collect_metrics())).decode()
    assert f'nersys_model_replicas{{id="{application.model.id}"}} 1.0' in page
