"""Serving on this machine, in this process or in several that share a socket."""

from __future__ import annotations

import contextvars
import gc
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import TYPE_CHECKING

from nersys.cores import usable_cores
from nersys.errors import NersysError
from nersys.terminal import ON_COMMAND_LINE, note

if TYPE_CHECKING:
    from nersys.serving.models import ModelFiles

_BACKLOG = 2048
_GRACE_SECONDS = 20  # for the requests under way when the server is told to stop

type Ready = Callable[[str, str], object]  # is told the model's id and its device


def listen(host: str, port: int, option: str = "--port or --host") -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise NersysError(f"Cannot listen on {host}:{port}: {reason}. Choose another {option}.") from None


def visible_gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them. Finding them this way does not start CUDA."""
    if (named := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name for name in named.split(",") if name not in ("", "-1")]
    return [str(i) for i, _ in enumerate(Path("/dev").glob("nvidia[0-9]*"))]


@dataclass(frozen=True)
class Server:
    files: ModelFiles
    device: str
    replicas: int
    max_queue: int

    @property
    def threads(self) -> int:
        """Of each replica."""
        return max(1, usable_cores() // self.replicas)

    def run(self, listener: socket.socket, ready: Ready) -> None:
        """Serve until SIGINT or SIGTERM."""
        if self.replicas == 1:
            self.run_replica(listener, ready)
            return
        with tempfile.TemporaryDirectory(prefix="nersys-metrics-") as metrics:
            _Supervisor(self, listener, metrics).run(ready)

    def run_replica(self, listener: socket.socket, ready: Ready) -> None:
        import uvicorn

        from nersys.serving.app import Application
        from nersys.serving.models import Watcher

        watcher, stop = Watcher(self.files, partial(self.files.load, self.device)), threading.Event()
        application = Application(watcher.model, self.threads, self.max_queue)
        config = uvicorn.Config(
            application,
            interface="asgi3",
            ws="none",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=_BACKLOG,
            timeout_keep_alive=75,  # longer than a load balancer's, which would otherwise send into a closing socket
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        config.load()
        watch = partial(watcher.run, application.take, stop)
        threading.Thread(target=contextvars.copy_context().run, args=[watch], daemon=True).start()
        gc.freeze()  # a full collection would hold every request up
        sys.setswitchinterval(0.0005)  # how long a small request can wait for the GIL while a large one runs
        ready(watcher.model.id, watcher.model.device)
        try:
            uvicorn.Server(config).run([listener])
        finally:
            stop.set()


def _replica(server: Server, listener: socket.socket, environment: dict[str, str], parent: Connection) -> None:
    """It sends the model's id and device once it is ready, or else the error. It ends when its parent does."""

    def follow_parent() -> None:
        wait([parent])
        os.kill(os.getpid(), signal.SIGTERM)

    os.environ.update(environment)
    ON_COMMAND_LINE.set(True)
    threading.Thread(target=follow_parent, daemon=True).start()
    try:
        with suppress(KeyboardInterrupt):
            server.run_replica(listener, lambda *facts: parent.send(facts))
    except (NersysError, OSError) as error:
        parent.send(NersysError(str(error)))


class _Supervisor:
    """Starts the replicas, each on its own GPU while there are enough, and starts another when one dies."""

    def __init__(self, server: Server, listener: socket.socket, metrics: str) -> None:
        self._server, self._listener, self._metrics = server, listener, metrics
        self._replicas: dict[Connection, tuple[int, BaseProcess]] = {}

    def _start(self, number: int) -> Connection:
        environment = {"PROMETHEUS_MULTIPROC_DIR": self._metrics}
        if gpus := visible_gpus():
            environment["CUDA_VISIBLE_DEVICES"] = gpus[number % len(gpus)]
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=_replica, args=(self._server, self._listener, environment, theirs))
        process.start()
        theirs.close()
        self._replicas[ours] = number, process
        return ours

    def _end(self, replica: Connection) -> tuple[int, BaseProcess]:
        from prometheus_client.multiprocess import mark_process_dead

        number, process = self._replicas.pop(replica)
        process.join()
        mark_process_dead(process.pid, self._metrics)
        return number, process

    def _await_ready(self, replica: Connection) -> tuple[str, str]:
        try:
            outcome: tuple[str, str] | NersysError = replica.recv()
        except EOFError:
            outcome = NersysError("A replica died while it started.")
        if isinstance(outcome, NersysError):
            self._end(replica)
            raise outcome
        return outcome

    def run(self, ready: Ready) -> None:
        try:
            started = [self._start(number) for number in range(self._server.replicas)]
            first, *_ = map(self._await_ready, started)
            ready(*first)
            while self._replicas:
                ended = wait(list(self._replicas))
                number, process = self._end(next(replica for replica in self._replicas if replica in ended))
                note(f"Replica {number} ended with code {process.exitcode}, so another is started")
                try:
                    self._await_ready(self._start(number))
                except NersysError as error:  # such as a broken model, which the others have refused
                    note(f"It could not start, which leaves {len(self._replicas)}. {error}")
            raise NersysError("No replica is left.")
        finally:
            self._listener.close()
            for replica in self._replicas:
                replica.close()
            for _, process in self._replicas.values():
                process.join()
