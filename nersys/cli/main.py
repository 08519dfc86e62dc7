"""Run a command, and turn what the user can fix into one message."""

from __future__ import annotations

import gc
import importlib
import io
import os
import sys
from collections.abc import Sequence

from nersys.cli.arguments import build_parser
from nersys.errors import NersysError


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    module, function = args.handler.split(".")
    if argv is None:  # in a process of our own: rows are many small objects, which the collector would scan often
        gc.set_threshold(50_000)
    try:
        getattr(importlib.import_module(f"nersys.cli.{module}"), function)(args)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (NersysError, OSError) as error:
        print(f"nersys: error: {str(error).splitlines()[-1] if isinstance(error, OSError) else error}", file=sys.stderr)
        return 2
    except ModuleNotFoundError as error:
        print(
            f"nersys: error: this needs {error.name}, which a light install lacks. Install nersys in full.",
            file=sys.stderr,
        )
        return 2
    except KeyboardInterrupt:
        print("nersys: interrupted", file=sys.stderr)
        return 130
    return 0
