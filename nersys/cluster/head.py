"""A long-lived local Ray head with its dashboard, for `ray job submit`. It stays on loopback, behind Ray's token."""

from __future__ import annotations

import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from nersys.cluster.runtime import head_record, private_environment
from nersys.errors import NersysError
from nersys.serving.local import listen

_RAY = [sys.executable, "-m", "ray.scripts.scripts"]
_START_SECONDS = 120


def start_head(port: int, dashboard_port: int) -> None:
    """Jobs that name no working directory run in the current one."""
    listen("127.0.0.1", port, "--port").close()
    listen("127.0.0.1", dashboard_port, "--dashboard-port").close()
    head_record(port).parent.mkdir(parents=True, exist_ok=True)
    subprocess.run([*_RAY, "get-auth-token", "--generate"], check=True, capture_output=True)
    # Ray's own processes get a private home, which mirrors the real one for its token and credentials.
    state = Path(tempfile.mkdtemp(prefix="nersys-head-"))
    private = private_environment(state)
    for entry in Path.home().iterdir():
        if not (state / entry.name).exists():
            (state / entry.name).symlink_to(entry)
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])  # for the jobs' shebangs
    # Ray starts each job through bash, which reads this file first. So a job's `~` is the user's real home.
    (real_home := state / "real-home.sh").write_text(f"export HOME={shlex.quote(str(Path.home()))}\nunset BASH_ENV\n")
    environment = {**os.environ, **private, "PATH": path, "PYTHONUNBUFFERED": "1", "BASH_ENV": str(real_home)}
    environment.pop("RAY_ADDRESS", None)
    flags = [f"--port={port}", f"--dashboard-port={dashboard_port}", "--node-ip-address=127.0.0.1"]
    flags += ["--dashboard-host=127.0.0.1", "--disable-usage-stats"]
    with socket.create_server(("127.0.0.1", 0)) as spare:  # another Ray on this machine may hold the default
        flags.append(f"--dashboard-agent-listen-port={spare.getsockname()[1]}")
    with tempfile.NamedTemporaryFile(dir=state, suffix=".log", delete=False) as log:
        head = psutil.Popen(
            [*_RAY, "start", "--head", "--block", *flags],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    head_record(port).write_text(json.dumps({"pid": head.pid, "created": head.create_time(), "state": str(state)}))
    deadline = time.monotonic() + _START_SECONDS
    while "Ray runtime started" not in (output := Path(log.name).read_text(errors="replace")):
        if head.poll() is not None or time.monotonic() > deadline:
            stop_head(port)
            raise NersysError(f"The Ray head did not start: {output.strip()[-500:]}")
        time.sleep(0.2)


def stop_head(port: int) -> None:
    """End the head that `start_head` started on `port`, with all its processes, and nothing else."""
    if not head_record(port).exists():
        raise NersysError(f"`nersys head start` has started no head on port {port}.")
    record = json.loads(head_record(port).read_text())
    with suppress(psutil.NoSuchProcess):
        head = psutil.Process(record["pid"])
        if abs(head.create_time() - record["created"]) < 5:  # or its number has gone to another process since
            family = [head, *head.children(recursive=True)]
            head.terminate()
            for process in psutil.wait_procs(family, timeout=10)[1]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
    shutil.rmtree(record["state"], ignore_errors=True)
    head_record(port).unlink()
