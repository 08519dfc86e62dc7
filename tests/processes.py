"""Starting, watching and ending the processes that tests run."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

NERSYS = [sys.executable, "-m", "nersys"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return value


def family(process):
    return [process, *process.children(recursive=True)]


def running(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found += [process] * (process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return found


def listeners(process):
    """The addresses on which a process and its descendants accept connections."""
    found = set()
    for member in family(process):
        with suppress(psutil.NoSuchProcess):
            found |= {c.laddr.ip.removeprefix("::ffff:") for c in member.net_connections() if c.status == "LISTEN"}
    return found


def _as_in_a_terminal():
    os.setsid()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell makes its background jobs ignore it


@contextmanager
def started(command, log):
    """Start a process. Whatever is left of it ends with the block."""
    with open(log, "wb") as output:
        process = psutil.Popen(
            [*map(str, command)], stdout=output, stderr=subprocess.STDOUT, preexec_fn=_as_in_a_terminal
        )
    try:
        yield process
    finally:
        for member in family(process) if process.poll() is None else []:
            with suppress(psutil.NoSuchProcess):
                member.kill()


def open_in_browser(url, folder):
    """The page's DOM once its scripts have run."""
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not browser:
        pytest.skip("needs Chromium")
    quiet = "disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"
    flags = [f"--{flag}" for flag in quiet.split()] + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", f"--user-data-dir={folder}/profile"]
    command = [browser, "--headless", *flags, "--virtual-time-budget=5000", "--dump-dom", url]
    return subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
