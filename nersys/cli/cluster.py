"""`nersys tag`, `serve`, `doctor` and `head`."""

from __future__ import annotations

import signal
import threading
from argparse import Namespace
from contextlib import suppress

from nersys.cli.files import read_options, report_notes
from nersys.cli.terminal import show_lines
from nersys.cluster.head import require_free_port, start_head, stop_head
from nersys.cluster.resources import Resources
from nersys.cluster.runtime import connect, has_cluster
from nersys.config.resources import ResourceConfig
from nersys.errors import NersysError
from nersys.formats.reading import read_rows
from nersys.inference.bundle import read_description
from nersys.inference.sessions import has_cuda
from nersys.pipeline.display import Display
from nersys.storage import Folder


def _model(location: str, task: str | None) -> Folder:
    """Checked before Ray starts."""
    read_description(model := Folder.at(location), task)
    return model


def tag(args: Namespace) -> None:
    from nersys.cluster.tagging import tag_catalogue

    out, config = Folder.at(args.out), ResourceConfig(device=args.device, accelerator=args.accelerator)
    with report_notes(args.input) as notes, Display().bar("tag") as update:
        rows = read_rows(args.input, read_options(args), notes=notes)
        count = tag_catalogue(Folder.at(args.model), rows, out, config, lambda done: update(done, ""))
    print(f"{count:,} titles tagged into {out}")


def serve(args: Namespace) -> None:
    from nersys.cli.linking import knowledge
    from nersys.cluster.serving import FAST_PATH, pack, serving

    model = _model(args.model, "link" if args.ner or args.kb or args.synonyms or args.hypernyms else None)
    files = pack(model, _model(args.ner, "ner") if args.ner else None, knowledge(args))
    if not has_cluster():
        require_free_port(args.host, args.port, "--port or --host")
    with connect(FAST_PATH):
        resources = Resources.of_cluster(ResourceConfig(device=args.device, accelerator=args.accelerator), has_cuda)
        with (
            serving(files, args.host, args.port, args.replicas, args.max_queue, resources),
            suppress(KeyboardInterrupt),
        ):
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            print(f"Serving on http://{args.host}:{args.port}/ (Ctrl-C stops it)", flush=True)
            threading.Event().wait()


def doctor(args: Namespace) -> None:
    from nersys.cluster.doctor import examine

    failures = 0
    with connect():
        for check, found, fix in examine(Folder.at(args.storage) if args.storage else None):
            show_lines([f"{'FAIL' if fix else 'ok':<5}{check}: {found}", *([f"     Fix: {fix}"] if fix else [])])
            failures += bool(fix)
    if failures:
        raise NersysError(f"{failures} of the checks failed.")


def head(args: Namespace) -> None:
    if args.action == "stop":
        stop_head(args.port)
        return
    start_head(args.port, args.dashboard_port)
    print(
        f"Dashboard: http://127.0.0.1:{args.dashboard_port} (`ray get-auth-token` prints its token)\n"
        f"Jobs:      ray job submit jobs/pretrain.py\n"
        f"Stop:      nersys head stop --port {args.port}"
    )
