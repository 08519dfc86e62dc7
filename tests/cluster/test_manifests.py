"""cluster.yaml, the nodes' Dockerfile and the RayJob, as far as they can be checked offline."""

import re
import shlex
import tomllib
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr
from ray.autoscaler._private.util import prepare_config, validate_config

from nersys.config.loading import PACKAGE, read_yaml

ROOT = PACKAGE.parent
RAY = re.search(r"^ray==(\S+)", (ROOT / "constraints.txt").read_text(), re.MULTILINE)[1]
MINOR = (ROOT / ".python-version").read_text().strip().removeprefix("3.")
TEXT, COUNT, FLAG = ({"type": kind} for kind in ("string", "integer", "boolean"))


def only(**fields):
    return {"type": "object", "properties": fields, "additionalProperties": False}


# The fields of KubeRay's ray.io/v1 that the manifest uses, with the types that its API reference gives them.
GROUP = {"rayStartParams": {"type": "object", "additionalProperties": TEXT}, "template": {"type": "object"}}
RAY_JOB = only(
    entrypoint=TEXT,
    backoffLimit=COUNT,
    shutdownAfterJobFinishes=FLAG,
    rayClusterSpec=only(
        rayVersion=TEXT,
        authOptions=only(mode={"enum": ["disabled", "token"]}),
        enableInTreeAutoscaling=FLAG,
        autoscalerOptions=only(version={"enum": ["v1", "v2"]}, idleTimeoutSeconds=COUNT),
        headGroupSpec=only(**GROUP),
        workerGroupSpecs={
            "type": "array",
            "items": only(groupName=TEXT, replicas=COUNT, minReplicas=COUNT, maxReplicas=COUNT, **GROUP),
        },
    ),
)


@pytest.fixture
def launcher(monkeypatch):
    monkeypatch.chdir(ROOT)
    config = prepare_config(read_yaml("cluster.yaml"))
    validate_config(config)
    return config


@pytest.fixture
def job():
    return read_yaml(ROOT / "docker/rayjob.yaml")


def needed_to_install():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wheel = project["tool"]["hatch"]["build"]["targets"]["wheel"]
    return {
        "pyproject.toml",
        "constraints.txt",
        project["project"]["readme"],
        *wheel["packages"],
        *wheel["force-include"],
    }


def test_cluster_yaml_is_valid_pinned_and_closed(launcher):
    (start,) = (command for command in launcher["head_start_ray_commands"] if "ray start" in command)
    assert "--dashboard-host=127.0.0.1" in start
    assert "0.0.0.0" not in str(launcher)
    assert "ray-wheels" not in str(launcher)
    # Ray's schema lets any key through under `provider`.
    assert launcher["provider"].keys() <= {"type", "region", "cache_stopped_nodes", "availability_zone"}
    assert all(f":{RAY}-" in launcher["docker"][image] for image in ("image", "head_image"))


def test_no_node_is_left_to_rays_default_image(launcher):
    from ray.autoscaler._private.aws.config import _check_ami

    _check_ami(launcher)  # which fills the default in
    assert all("nvidia-driver" in kind["node_config"]["ImageId"] for kind in launcher["available_node_types"].values())


def test_it_mounts_what_an_install_needs_and_leaves_the_token_to_ray(launcher):
    from ray.autoscaler._private.commands import _ships_local_auth_token

    assert launcher["file_mounts"] == {f"/home/ray/nersys/{name}": name for name in needed_to_install()}
    assert _ships_local_auth_token(launcher)


@pytest.mark.parametrize(
    ("name", "base"), [("node", f"rayproject/ray:{RAY}-py3{MINOR}-gpu"), ("serve", f"python:3.{MINOR}-slim")]
)
def test_each_image_has_our_versions_and_copies_what_an_install_needs(name, base):
    lines = [line.split() for line in (ROOT / f"docker/{name}.Dockerfile").read_text().splitlines() if line]
    assert [words[1] for words in lines if words[0] == "FROM"] == [base]
    copied = {name for words in lines if words[0] == "COPY" for name in words[1:-1] if not name.startswith("--")}
    assert copied >= needed_to_install() | ({"requirements"} if name == "serve" else set())
    assert all(Path(ROOT, name).exists() for name in copied)


def test_the_rayjob_fits_the_schemas_of_kuberay_and_kubernetes(job):
    assert (job["apiVersion"], job["kind"], job["spec"]["rayClusterSpec"]["rayVersion"]) == ("ray.io/v1", "RayJob", RAY)
    jsonschema.validate(job["spec"], RAY_JOB)
    cluster = job["spec"]["rayClusterSpec"]
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "node"}, **group["template"]}
        kubernetes_validate.validate(pod, kubernetes_validate.utils.latest_version(), strict=True)


def test_rays_autoscaler_reads_it_as_a_head_without_cpus_and_gpus_from_zero(job):
    resource = {"metadata": {"name": "job", "namespace": "default"}, "spec": job["spec"]["rayClusterSpec"]}
    head, workers = _derive_autoscaling_config_from_ray_cr(resource)["available_node_types"].values()
    assert (head["resources"]["CPU"], workers["resources"]["GPU"], workers["min_workers"]) == (0, 1, 0)


def test_its_entrypoint_is_a_command(job, cli, tmp_path):
    words = shlex.split(job["spec"]["entrypoint"].replace("s3://bucket", str(tmp_path)))
    code, settings, _ = cli(*words[1:], "--dry-run")
    assert code == 0
    assert "device: cuda" in settings
