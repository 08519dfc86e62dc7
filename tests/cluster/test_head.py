import json
import os
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import psutil
import pytest
import yaml

from tests.helpers import flags
from tests.processes import NERSYS, family, free_port, listeners, running, wait_for

ROOT = Path(__file__).parents[2]


def test_a_job_runs_on_a_real_head_that_stays_private_and_stops_whole(files, model_dir, tmp_path):
    port, dashboard = free_port(), free_port()
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    environment = {**inherited, "HOME": str(tmp_path), "RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{dashboard}"}

    def run(*command):
        done = subprocess.run(
            [*map(str, command)], cwd=ROOT, env=environment, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run(*NERSYS, "head", "start", "--port", port, "--dashboard-port", dashboard)
    try:
        head = psutil.Process(json.loads((tmp_path / f".cache/nersys/head-{port}.json").read_text())["pid"])
        submit = [sys.executable, "-m", "ray.scripts.scripts", "job", "submit"]
        arguments = [*flags(files), "--out=~/run", "--set", "pretrain.dapt.epochs=0"]
        output = run(*submit, "--working-dir", ".", "--", "python", "jobs/pretrain.py", *arguments)
        assert "tapt: held-out MLM loss" in output
        assert (tmp_path / "run/pretrain/tapt/encoder/model.safetensors").exists()
        bare = run(*submit, "--", "jobs/export.py", *arguments, "--dry-run")  # found where the head was started
        assert yaml.safe_dump({"folds": 2}) in bare
        environment["RAY_ADDRESS"] = f"127.0.0.1:{port}"
        assert "200 titles tagged" in run(*NERSYS, "tag", model_dir, files["unlabeled"], "--out", tmp_path / "tagged")
        with pytest.raises(urllib.error.HTTPError, match="401"):
            urllib.request.urlopen(f"http://127.0.0.1:{dashboard}/api/jobs/")
        assert listeners(head) == {"127.0.0.1"}
        processes = family(head)
    finally:
        run(*NERSYS, "head", "stop", "--port", port)
    wait_for(lambda: not running(processes), 30)
    assert not (tmp_path / "ray_bootstrap_config.yaml").exists()
