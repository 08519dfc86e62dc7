"""Installing away from the checkout: the wheel, the light installs, and the Python version that they ask for."""

import ast
import json
import re
import subprocess
import sys
import tomllib
import urllib.request
import venv
from importlib import metadata
from pathlib import Path

import yaml
from packaging.specifiers import SpecifierSet

import nersys
from tests.processes import free_port, started, wait_for

ROOT, UV = Path(__file__).parents[1], [sys.executable, "-m", "uv", "--quiet"]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))


def light_install(folder, purpose):
    """A new environment, filled by the command that the manual gives."""
    [command] = re.findall(rf"^(pip install .+/{purpose}\.txt)", (ROOT / "docs/deployment.md").read_text("utf-8"), re.M)
    venv.create(folder, symlinks=True)
    subprocess.run([*UV, *command.split(), "--python", folder, "--refresh-package", "nersys"], cwd=ROOT, check=True)
    return folder / "bin/nersys", {path.name for path in folder.glob("lib/*/site-packages/*")}


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


def test_the_wheel_holds_the_presets_spaces_templates_and_sample(tmp_path):
    venv.create(folder := tmp_path / "env", symlinks=True)
    subprocess.run([*UV, "build", "--wheel", "--out-dir", tmp_path, ROOT], check=True)
    pins, command = ROOT / "constraints.txt", folder / "bin/nersys"
    subprocess.run([*UV, "pip", "install", "--python", folder, "-c", pins, *tmp_path.glob("*.whl")], check=True)
    train = yaml.safe_load(run(command, "demo", "--dry-run", cwd=tmp_path).stdout.split("\n", 1)[1])["data"]["train"]
    assert Path(train).is_relative_to(tmp_path)
    assert run(command, "check", train, "--html", "page.html", cwd=tmp_path).returncode == 0
    link = run(command, "link", "fit", "--train", train, "--preset", "cpu", "--out", "run", "--dry-run", cwd=tmp_path)
    assert yaml.safe_load(link.stdout)["tune"]["space"] == "linking"


def test_predicting_needs_neither_torch_nor_ray(model_dir, tmp_path):
    command, packages = light_install(tmp_path / "env", "predict")
    assert not {"torch", "ray", "transformers"} & packages
    assert "[华为 brand]" in run(command, "predict", model_dir, "--text", "华为手机", cwd=tmp_path).stdout
    offsets = "import nersys.inference.linking.linker, tokenizers; tokenizers.Encoding.offsets"  # which a linker needs
    assert run(command.with_name("python"), "-c", offsets, cwd=tmp_path).returncode == 0
    refusal = run(command, "fit", "--train", "train.txt", "--out", "run", cwd=tmp_path)
    assert (refusal.returncode, "light install" in refusal.stderr) == (2, True)


def test_serving_needs_neither(model_dir, tmp_path, monkeypatch):
    command, packages = light_install(tmp_path / "env", "serve")
    assert not {"torch", "ray"} & packages
    monkeypatch.chdir(tmp_path)
    with started([command, "serve", model_dir, "--port", port := free_port()], log := tmp_path / "log") as server:
        wait_for(lambda: "Serving on" in log.read_text() or server.poll() is not None)
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/predict", '{"texts": ["华为手机"]}'.encode()) as reply:
            assert json.load(reply)["results"][0]["entities"] == nersys.load(model_dir).predict(["华为手机"])[0]
        server.terminate()
        assert server.wait(60) == 0


def test_every_file_names_the_same_python():
    version = (ROOT / ".python-version").read_text()
    assert re.fullmatch(r"3\.\d+\n", version)
    version, minor = version.strip(), int(version[2:])
    allowed = SpecifierSet(PROJECT["project"]["requires-python"])
    assert [f"3.{minor + step}.1" in allowed for step in (-1, 0, 1)] == [False, True, False]
    assert PROJECT["tool"]["ruff"]["target-version"] == f"py3{minor}"
    assert PROJECT["tool"]["mypy"]["python_version"] == version
    for name in ("README.md", "docs/cluster.md"):
        assert set(re.findall(r"Python (3\.\d+)", (ROOT / name).read_text("utf-8"))) == {version}
    for name in ("cluster.yaml", "docker/node.Dockerfile"):
        assert set(re.findall(r"-py3(\d+)-", (ROOT / name).read_text("utf-8"))) == {str(minor)}


def test_the_source_still_parses_in_gpu_images_with_python_3_12():
    assert all(ast.parse(path.read_bytes(), path, feature_version=(3, 12)) for path in ROOT.glob("nersys/**/*.py"))


def test_the_pins_agree_and_hold_no_address():
    pins = set(re.findall(r"\S+==\S+", (ROOT / "constraints.txt").read_text()))
    for path in (ROOT / "constraints.txt", *ROOT.glob("requirements/*.txt")):
        assert {line.split()[0] for line in path.read_text().splitlines()} - {"."} <= pins
    assert {f"{name}=={metadata.version(name)}" for name in ("ray", "deepspeed", "tokenizers")} <= pins
