"""The wheel, away from the checkout, with only the packages that the manual lists for each light install."""

import json
import re
import subprocess
import sys
import urllib.request
import venv
from importlib import metadata
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement

import nersys
from tests.processes import free_port, started, wait_for

ROOT, PIP = Path(__file__).parents[1], [sys.executable, "-m", "pip", "--quiet"]
LISTED = dict(re.findall(r"pip install (.+?) +# (predict|serve)\n", (ROOT / "docs/deployment.md").read_text("utf-8")))
PREDICT, SERVE = (line.replace("'", "").split() for line in LISTED)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([*PIP, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def environment(folder, wheel, requirements):
    """A new environment with the wheel, and links to the installed packages that `requirements` lead to."""
    venv.create(folder, symlinks=True)
    subprocess.run([*PIP, "--python", folder / "bin/python", "install", "--no-deps", "--no-compile", wheel], check=True)
    site, pending, done = next(folder.glob("lib/*/site-packages")), list(map(Requirement, requirements)), set()
    while pending:
        if (key := ((wanted := pending.pop()).name, *sorted(wanted.extras))) not in done:
            done.add(key)
            package = metadata.distribution(wanted.name)
            for top in {file.parts[0] for file in package.files} - {"..", *(path.name for path in site.iterdir())}:
                (site / top).symlink_to(package.locate_file(top))
            pending += [
                need
                for need in map(Requirement, package.requires or ())
                if not need.marker or any(need.marker.evaluate({"extra": extra}) for extra in ("", *wanted.extras))
            ]
    return folder / "bin/nersys", {path.name for path in site.iterdir()}


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


def test_the_wheel_holds_the_presets_spaces_templates_and_sample(wheel, tmp_path):
    needs = [line for line in metadata.requires("nersys") if "extra ==" not in line]
    command, _ = environment(tmp_path / "env", wheel, needs)
    train = yaml.safe_load(run(command, "demo", "--dry-run", cwd=tmp_path).stdout.split("\n", 1)[1])["data"]["train"]
    assert Path(train).is_relative_to(tmp_path)
    assert run(command, "check", train, "--html", "page.html", cwd=tmp_path).returncode == 0
    link = run(command, "link", "fit", "--train", train, "--preset", "cpu", "--out", "run", "--dry-run", cwd=tmp_path)
    assert yaml.safe_load(link.stdout)["tune"]["space"] == "linking"


def test_predicting_needs_neither_torch_nor_ray(wheel, model_dir, tmp_path):
    command, packages = environment(tmp_path / "env", wheel, PREDICT)
    assert not {"torch", "ray", "transformers"} & packages
    assert "[华为 brand]" in run(command, "predict", model_dir, "--text", "华为手机", cwd=tmp_path).stdout
    assert run(command.with_name("python"), "-c", "import nersys.cli.linking", cwd=tmp_path).returncode == 0
    refusal = run(command, "fit", "--train", "train.txt", "--out", "run", cwd=tmp_path)
    assert (refusal.returncode, "light install" in refusal.stderr) == (2, True)


def test_serving_needs_no_torch(wheel, model_dir, tmp_path, monkeypatch):
    command, packages = environment(tmp_path / "env", wheel, PREDICT + SERVE)
    assert "torch" not in packages
    monkeypatch.chdir(tmp_path)
    with started([command, "serve", model_dir, "--port", port := free_port()], log := tmp_path / "log") as server:
        wait_for(lambda: "Serving on" in log.read_text() or server.poll() is not None)
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/predict", '{"texts": ["华为手机"]}'.encode()) as reply:
            assert json.load(reply)["results"][0]["entities"] == nersys.load(model_dir).predict(["华为手机"])[0]
        server.terminate()
        assert server.wait(60) == 0
