"""One run a folder, on storage that has no locks: each run leaves a lease, and gives way if it then sees another."""

from __future__ import annotations

import socket
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil

from nersys.errors import NersysError
from nersys.storage import Folder

_RENEW_SECONDS, _EXPIRY_SECONDS = 10, 60


def _is_running(owner: dict[str, Any]) -> bool:
    """A process on another machine may be."""
    if owner["host"] != socket.gethostname():
        return True
    try:
        return bool(psutil.Process(owner["pid"]).status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def _refuse_if_taken(leases: Folder, ours: str) -> None:
    def written(name: str) -> float:  # by the storage's clock, which all machines share
        return float(leases.fs.get_file_info(leases.file(name)).mtime_ns or 0) / 1e9

    for name in (name for name in leases.names() if name != ours and name.endswith(".json")):
        with suppress(FileNotFoundError):  # its run has just ended
            owner = leases.read_json(name)
            if written(ours) - written(name) < _EXPIRY_SECONDS and _is_running(owner):
                raise NersysError(
                    f"Another run (process {owner['pid']} on {owner['host']}) is using this folder. Wait for it, "
                    f"or choose another --out. If it has died, the folder is free within {_EXPIRY_SECONDS} seconds."
                )
            leases.delete(name)


@contextmanager
def exclusive(run: Folder) -> Iterator[None]:
    leases, name = run / ".leases", f"{uuid.uuid4().hex}.json"
    owner, stop = {"host": socket.gethostname(), "pid": psutil.Process().pid}, threading.Event()

    def renew() -> None:
        while not stop.wait(_RENEW_SECONDS):
            with suppress(OSError):  # the next renewal may get through
                leases.write_json(name, owner)

    leases.write_json(name, owner)
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        _refuse_if_taken(leases, name)
        yield
    finally:
        stop.set()
        renewer.join()
        leases.delete(name)
