"""Two Ray nodes that share nothing but an S3 server on loopback."""

import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pyarrow.parquet as pq
import pytest
import ray
from ray.cluster_utils import Cluster

import nersys
from nersys.cluster.runtime import confined
from nersys.fitting.fit import execute
from nersys.fitting.settings import Request
from nersys.pipeline.display import Display
from nersys.storage import Folder
from tests.helpers import TITLES
from tests.processes import free_port, started, wait_for


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """Gives the URI of a key in a new bucket."""
    port = free_port()

    def create_bucket():
        with suppress(OSError):
            return urllib.request.urlopen(urllib.request.Request(f"http://127.0.0.1:{port}/bucket", method="PUT"))

    server = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port]
    with pytest.MonkeyPatch.context() as patch, started(server, tmp_path_factory.mktemp("s3") / "log"):
        for name, value in {
            "ACCESS_KEY_ID": "test",
            "SECRET_ACCESS_KEY": "test",
            "EC2_METADATA_DISABLED": "true",
        }.items():
            patch.setenv(f"AWS_{name}", value)
        wait_for(create_bucket)
        yield lambda key: f"s3://bucket/{key}?scheme=http&region=us-east-1&endpoint_override=127.0.0.1:{port}"


NODE = {"num_cpus": 1, "object_store_memory": 10**8, "node_ip_address": "127.0.0.1"}


@pytest.fixture(scope="module")
def cluster(s3, tests_travel):
    with confined() as private_home:
        with private_home():
            cluster = Cluster(initialize_head=True, head_node_args={**NODE, "include_dashboard": False})
            cluster.add_node(**NODE)
        try:
            ray.init(cluster.address, log_to_driver=False)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


@pytest.fixture(scope="module")
def run(cluster, s3, files):
    """A whole run from S3 to S3, with a DeepSpeed worker on each node."""
    for name in ("train", "unlabeled"):
        with open(files[name], "rb") as file:
            Folder.at(s3("data")).write(name, file.read())
    changes = {"pretrain.tapt.epochs": 0, "pretrain.dapt.epochs": 8, "resources.checkpoint_minutes": 0}
    changes |= {"resources.precision": "fp32", "train.epochs": 3}
    settings = {"preset": "quick", "config": files["config"], "unlabeled": s3("data/unlabeled"), "overrides": changes}
    return settings, nersys.fit(s3("data/train"), s3("run"), **settings)


def test_a_run_needs_no_shared_disk(run, s3):
    assert run[1]["export"]["graphs"]["cpu"]["f1"] > 0.7
    assert nersys.load(s3("run/model")).predict(["华为手机"])[0]
    assert Folder.at(s3("run/tune")).has("study.db")


def test_a_stored_run_is_cleaned_and_inherited_from(run, s3, cli):
    assert cli("clean", s3("run"))[0] == 0
    assert Folder.at(s3("run")).has("review.jsonl")
    results = nersys.fit(None, s3("next"), previous=s3("run"), until="pretrain", quiet=True)
    assert results["pretrain/base"]["parameters"] == run[1]["pretrain/base"]["parameters"]


def test_a_catalogue_is_tagged_in_order_into_parquet(cluster, s3, model_dir, cli, monkeypatch):
    monkeypatch.setattr("nersys.cluster.tagging._PART_ROWS", 64)
    monkeypatch.setattr("nersys.cluster.tagging._MOST_PARTS_HERE", 6)
    texts = [record.text for record in TITLES]
    Folder.at(s3("data")).write(
        "c.csv", "".join(["sku,title\n", *(f"{i},{t}\n" for i, t in enumerate(texts))]).encode()
    )
    code, _, said = cli("tag", model_dir, s3("data/c.csv"), "--out", s3("tagged"))
    assert code == 0
    assert "up to 2 of the cluster's workers, each with a CPU" in said
    out = Folder.at(s3("tagged"))
    table = pq.read_table(out.path, filesystem=out.fs).to_pydict()
    assert table == {
        "text": texts,
        "sku": [str(i) for i in range(400)],
        "entities": nersys.load(model_dir).predict(texts),
    }
    Folder.at(s3("notes")).write("todo.txt", b"mine")
    assert "already holds other files" in cli("tag", model_dir, s3("data/c.csv"), "--out", s3("notes"))[2]


def test_the_doctor_passes_every_node(cluster, s3, cli):
    code, output, _ = cli("doctor", "--storage", s3("runs"))
    assert (code, output.count("storage: reads and writes")) == (0, 2)
    assert "ok   All-reduce: 2 workers" in output
    assert "ok   DeepSpeed step" in output


def test_pretraining_outlives_a_node_and_ends_with_the_loss_of_an_unbroken_run(cluster, s3, run, monkeypatch):
    monkeypatch.setenv("RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S", "15")  # how long it waits for the node to return
    settings, unbroken = run
    data = {"data.train": s3("data/train"), "data.unlabeled": settings["unlabeled"]}
    broken = Request(
        s3("broken"), "pretrain", "quick", str(settings["config"]), {**settings["overrides"], **data}
    ).resolve()
    checkpoints = Folder.at(s3("broken/pretrain/dapt/checkpoints"))

    def lose_a_node():
        """Gives the last checkpoint before that, and the first after."""
        wait_for(lambda: len(checkpoints.names()) > 1)
        cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)
        before = set(checkpoints.names())
        return max(before), min(wait_for(lambda: set(checkpoints.names()) - before))

    with ThreadPoolExecutor(1) as pool:
        lost = pool.submit(lose_a_node)
        results = execute(broken, Display(quiet=True))
    last, following = lost.result()
    assert following > last
    assert results["pretrain/dapt"]["mlm_loss"] == pytest.approx(unbroken["pretrain/dapt"]["mlm_loss"], abs=1e-4)
