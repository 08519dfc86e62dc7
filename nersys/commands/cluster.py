"""`nersys doctor` and `nersys head`."""

from __future__ import annotations

from typing import Annotated, Literal

from cyclopts import Parameter

from nersys.commands.declaring import StrPath, command
from nersys.commands.options import Port
from nersys.errors import NersysError
from nersys.terminal import say


@command()
def doctor(*, storage: Annotated[StrPath | None, Parameter(metavar="DIR")] = None) -> None:
    """Check a cluster before a long run.

    Args:
        storage: Where runs will go. Each node must read and write there.
    """
    from nersys.cluster.doctor import examine
    from nersys.cluster.runtime import connect
    from nersys.storage import Folder

    failed = []
    with connect():
        for check, found, fix in examine(Folder.at(storage) if storage else None):
            say(f"{'FAIL' if fix else 'ok':<5}{check}: {found}", *([f"     Fix: {fix}"] if fix else []))
            failed += [check] if fix else []
    if failed:
        raise NersysError(f"{len(failed)} of the checks failed: {', '.join(failed)}.")


@command("action")
def head(action: Literal["start", "stop"], *, port: Port = 6379, dashboard_port: Port = 8265) -> None:
    """Start or stop a local Ray head with its dashboard, on loopback."""
    from nersys.cluster.head import start_head, stop_head

    if action == "stop":
        stop_head(port)
        return
    start_head(port, dashboard_port)
    say(
        f"Dashboard: http://127.0.0.1:{dashboard_port} (`ray get-auth-token` prints its token)",
        "Jobs:      ray job submit jobs/pretrain.py",
        f"Stop:      nersys head stop --port {port}",
    )
