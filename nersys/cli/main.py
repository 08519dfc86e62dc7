"""Run a command, and turn what the user can fix into one message."""

from __future__ import annotations

import gc
import io
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

from nersys.cli.parsing import parse
from nersys.errors import NersysError
from nersys.terminal import ON_COMMAND_LINE, say


class _Terminated(KeyboardInterrupt):
    """SIGTERM, which unwinds a command as Ctrl-C does."""


def _terminate(*_: object) -> NoReturn:
    raise _Terminated


@contextmanager
def _command_line() -> Iterator[None]:
    token, handler = ON_COMMAND_LINE.set(True), signal.signal(signal.SIGTERM, _terminate)
    try:
        yield
    finally:
        ON_COMMAND_LINE.reset(token)
        signal.signal(signal.SIGTERM, handler)


def _fail(message: str) -> int:
    say(*f"nersys: error: {message}".split("\n"), stderr=True)
    return 2


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    if argv is None:  # in a process of our own: rows are many small objects, which the collector would scan often
        gc.set_threshold(50_000)
    with _command_line():
        try:
            parse(sys.argv[1:] if argv is None else argv)()
        except BrokenPipeError:  # the reader, such as `head`, has seen enough
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except NersysError as error:
            return _fail(str(error))
        except OSError as error:
            return _fail(str(error).splitlines()[-1])
        except ModuleNotFoundError as error:
            return _fail(f"this needs {error.name}, which a light install lacks. Install nersys in full.")
        except KeyboardInterrupt as interruption:
            say("nersys: interrupted", stderr=True)
            return 128 + (signal.SIGTERM if isinstance(interruption, _Terminated) else signal.SIGINT)
    return 0
