"""Ends an embedded Ray's processes when their driver does. After a SIGKILL, Ray's agents would linger for a minute."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def watching(processes: Iterable[psutil.Process]) -> Iterator[None]:
    """Kill what is left of `processes` when the block ends, or when this process dies."""
    command = [sys.executable, "-P", __file__, *(str(process.pid) for process in processes)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        yield


if __name__ == "__main__":
    watched = []  # psutil tells each from a later process with the same number
    for pid in sys.argv[1:]:
        with suppress(psutil.NoSuchProcess):
            watched.append(psutil.Process(int(pid)))
    sys.stdin.read()  # ends when the driver's end of the pipe closes
    for process in watched:
        with suppress(psutil.NoSuchProcess):
            process.kill()
