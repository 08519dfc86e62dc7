"""The arguments of every command."""

from __future__ import annotations

import argparse
import pkgutil
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import nersys

_TRAINING = {
    "fit": "run every stage, and leave a deployable model in RUN/model",
    "pretrain": "adapt the encoder to the titles (DAPT, then TAPT)",
    "tune": "search for the teachers' recipe",
    "train": "train the folds of the winning recipe",
    "distill": "distil the folds into one student",
    "export": "export the student to RUN/model",
}


class _Names:
    """The keys of a table that is imported only if they are needed, which keeps `--help` quick."""

    def __init__(self, table: str) -> None:
        self.table = table

    def __iter__(self) -> Iterator[str]:
        return iter(pkgutil.resolve_name(self.table))


_READERS, _WRITERS = _Names("nersys.formats.reading:READERS"), _Names("nersys.formats.writing:WRITERS")


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, found {text!r}")
    return int(text)


def _port(text: str) -> int:
    if _positive(text) > 65535:
        raise argparse.ArgumentTypeError(f"expected a port up to 65535, found {text}")
    return int(text)


def _typed(text: str) -> tuple[str, str]:
    label, _, value = text.partition("=")
    if not label.strip() or not value:
        raise argparse.ArgumentTypeError(f"expected a type, = and a value, such as brand=brands.txt, found {text!r}")
    return label.strip(), value


def _device(parser: argparse.ArgumentParser, on_ray: bool = True) -> None:
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
    if on_ray:
        parser.add_argument("--accelerator", metavar="TYPE", help="use only GPUs of this Ray type, such as T4")


def _encoding(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--encoding", help="encoding of the input, such as gb18030 or utf-16 (default: utf-8)")


def _reading(parser: argparse.ArgumentParser, with_format: bool = True) -> None:
    _encoding(parser)
    parser.add_argument("--text-column", metavar="NAME", help="column or field that holds the titles")
    if with_format:
        parser.add_argument("--format", choices=_READERS, metavar="NAME", help="%(choices)s (default: recognised)")


def _writing(parser: argparse.ArgumentParser, formats: Iterable[str] = _WRITERS) -> None:
    parser.add_argument("--out", metavar="F", help="file to write (default: standard output)")
    parser.add_argument("--to", choices=formats, metavar="NAME", help="%(choices)s (default: by the suffix of --out)")


def _settings(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", metavar="F", help="YAML settings, applied over the preset")
    parser.add_argument("--set", metavar="KEY=VALUE", action="append", default=[], help="one setting, applied last")
    parser.add_argument("--dry-run", action="store_true", help="check and print the settings, and run nothing")


def _running(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an exported model, such as RUN/model")
    parser.add_argument("input", metavar="INPUT", nargs="?", help="file, folder, glob, or - for standard input")
    parser.add_argument("--text", action="append", help="a title, in place of INPUT")
    _device(parser, on_ray=False)
    parser.add_argument("--threads", type=_positive, metavar="N", help="default: one a core")
    _reading(parser)


def _knowledge(parser: argparse.ArgumentParser, kb: str | None = None) -> None:
    files: dict[str, Any] = {"metavar": "F", "action": "append"}
    if kb:
        parser.add_argument("--kb", help=f"{kb}; repeat it to join several", **files)
    parser.add_argument("--synonyms", help="table whose rows are names that mean the same", **files)
    parser.add_argument("--hypernyms", help="table whose rows are a name, then broader names", **files)


def _chaining(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--ner", metavar="MODEL", help="an extraction model that finds the mentions for a linker")
    _knowledge(parser, "a KB file or a linker's folder, in place of the linker's own KB")


def _command(commands: Any, name: str, handler: str, summary: str) -> argparse.ArgumentParser:
    sub: argparse.ArgumentParser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
    sub.set_defaults(handler=handler)
    return sub


def _stages(commands: Any, task: str) -> None:
    texts = "titles" if task == "ner" else "mentions"
    for name, summary in _TRAINING.items():
        if task == "link" and name == "pretrain":
            continue
        parser = _command(commands, name, "training.run", summary)
        parser.set_defaults(task=task, until="export" if name == "fit" else name)
        parser.add_argument("--train", metavar="F", help=f"labelled {texts}")
        parser.add_argument("--dev", metavar="F", help=f"labelled {texts} for selection (default: 10%% of --train)")
        parser.add_argument("--test", metavar="F", help=f"labelled {texts} that are scored once, at the end")
        parser.add_argument("--unlabeled", metavar="F", help=f"more {texts} to learn from, without labels")
        parser.add_argument("--preset", choices=("quick", "cpu", "gpu"), help="default: gpu if there is one, else cpu")
        parser.add_argument("--out", metavar="RUN", required=True, help="run folder or URI; a second run resumes")
        _settings(parser)
        if task == "ner":
            more = "more labelled titles, which replace their copies in --train"
            parser.add_argument("--add", metavar="F", action="append", default=[], help=more)
            parser.add_argument("--from", metavar="RUN", dest="previous", help="reuse its encoder, settings and files")
            _reading(parser, with_format=False)
        else:
            _knowledge(parser, "the knowledge base: JSON lines, CSV or a built .kb")
            _encoding(parser)


def _labelling(commands: Any) -> None:
    tools, repeated = ("doccano", "label-studio"), dict[str, Any](action="append", default=[])
    label = _command(commands, "label", "labels.label", "label titles from word lists and patterns")
    label.add_argument("input", metavar="TITLES")
    label.add_argument("--dict", metavar="TYPE=F", type=_typed, help="a word list, one entry a line", **repeated)
    ready = "a regular expression; {quantity}, {weight}, {volume}, {length} and {count} are ready"
    label.add_argument("--pattern", metavar="TYPE=REGEX", type=_typed, help=ready, **repeated)
    _writing(label, ("jsonl", "csv", "tsv", "parquet", *tools))
    _reading(label)

    clean = _command(commands, "clean", "labels.clean", "rank a run's likely label errors, for review")
    clean.add_argument("run", metavar="RUN")
    clean.add_argument(
        "--top", type=_positive, metavar="N", help="only the N most doubted titles (default: all titles)"
    )
    clean.add_argument("--out", metavar="F", help="file to write (default: RUN/review.jsonl)")
    clean.add_argument("--to", choices=(*tools, "jsonl", "csv"), default="doccano")

    suggest = _command(commands, "suggest", "labels.suggest", "pick the titles most worth labelling, pre-filled")
    suggest.add_argument("model", metavar="MODEL")
    suggest.add_argument("input", metavar="TITLES")
    suggest.add_argument("--count", type=_positive, default=200, metavar="N", help="default: 200")
    suggest.add_argument("--exclude", metavar="F", help="titles to leave out, beside the run's own", **repeated)
    suggest.add_argument("--out", metavar="F", help="file to write (default: standard output)")
    suggest.add_argument("--to", choices=tools, default="doccano")
    _reading(suggest)


def _linking(commands: Any) -> None:
    _stages(commands, "link")
    predict = _command(commands, "predict", "linking.predict", "link mentions to the knowledge base")
    _running(predict)
    _chaining(predict)
    predict.add_argument("--out", metavar="F", help="JSON lines to write (default: standard output)")

    evaluate = _command(commands, "evaluate", "linking.evaluate", "score predicted links, or a linker")
    evaluate.add_argument("gold", metavar="GOLD", help="mentions with their answers")
    system = evaluate.add_mutually_exclusive_group(required=True)
    system.add_argument("--pred", metavar="F", help="predictions for GOLD")
    system.add_argument("--model", metavar="DIR", help="an exported linker")
    evaluate.add_argument("--json", action="store_true", help="print JSON")
    _encoding(evaluate)

    kb = _command(commands, "kb", "linking.build_kb", "index a knowledge base once, so that it opens at once")
    kb.add_argument("kb", metavar="KB", nargs="+", help="JSON lines, CSV, a built .kb or a linker's folder")
    kb.add_argument("--out", metavar="F.kb", required=True)
    _knowledge(kb)
    _encoding(kb)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("nersys", description=nersys.__doc__)
    parser.add_argument("--version", action="version", version=f"nersys {nersys.__version__}")
    commands: Any = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    command = partial(_command, commands)
    demo = command("demo", "training.demo", "fit the synthetic sample, and tag a few titles")
    demo.add_argument("--out", metavar="RUN", default="runs/demo", help="run folder (default: runs/demo)")
    _settings(demo)
    _stages(commands, "ner")

    predict = command("predict", "predict.run", "find the entities in titles")
    _running(predict)
    _writing(predict)

    evaluate = command("evaluate", "evaluate.run", "score a model or predictions; given two, compare them")
    evaluate.add_argument("gold", metavar="GOLD", help="labelled titles")
    system: dict[str, Any] = {"dest": "systems", "action": "append"}  # one list, which keeps their order
    evaluate.add_argument("--model", metavar="DIR", type=lambda v: ("model", v), help="an exported model", **system)
    evaluate.add_argument("--pred", metavar="F", type=lambda v: ("pred", v), help="predictions for GOLD", **system)
    evaluate.add_argument("--latency-penalty", action="store_true", help="time each model, and apply GAIIC's penalty")
    evaluate.add_argument("--latency-ms", type=float, metavar="MS", help="apply the penalty for this time a title")
    evaluate.add_argument("--json", action="store_true", help="print JSON")
    _reading(evaluate, with_format=False)

    check = command("check", "files.check", "count what is in files, and find leaks and conflicts")
    check.add_argument("files", metavar="FILE", nargs="+", help="the training file first")
    check.add_argument("--json", action="store_true", help="print JSON")
    check.add_argument("--html", metavar="F", help="write a page with plots")
    _reading(check)

    convert = command("convert", "files.convert", "write labelled titles in another format")
    convert.add_argument("input", metavar="INPUT")
    _writing(convert)
    _reading(convert)

    _labelling(commands)
    summary = "link mentions to a knowledge base: fit, predict, evaluate"
    link = commands.add_parser("link", help=summary, description=summary)
    _linking(link.add_subparsers(metavar="COMMAND", required=True))

    explain = command("explain", "explain.run", "shade the words that an entity or a link rests on")
    explain.add_argument("run", metavar="RUN", help="a finished run")
    explain.add_argument("--text", required=True)
    explain.add_argument("--mention", action="append", default=[], help="default, for extraction: every entity")
    explain.add_argument("--out", metavar="F", default="explanation.html", help="default: explanation.html")

    tag = command("tag", "cluster.tag", "predict for a large catalogue through Ray Data, into Parquet")
    tag.add_argument("model", metavar="MODEL")
    tag.add_argument("input", metavar="INPUT")
    tag.add_argument("--out", metavar="DIR", required=True, help="folder for the Parquet files, local or a URI")
    _device(tag)
    _reading(tag)

    serve = command("serve", "cluster.serve", "serve a model over HTTP with Ray Serve")
    serve.add_argument("model", metavar="MODEL")
    serve.add_argument("--host", default="127.0.0.1", help="default: 127.0.0.1; the server has no authentication")
    serve.add_argument("--port", type=_port, default=8000)
    serve.add_argument("--replicas", type=_positive, default=1, metavar="N", help="each uses one core or GPU")
    serve.add_argument("--max-queue", type=_positive, default=512, metavar="N", help="waiting requests before 503")
    _device(serve)
    _chaining(serve)
    _encoding(serve)

    doctor = command("doctor", "cluster.doctor", "check a cluster before a long run")
    doctor.add_argument("--storage", metavar="DIR", help="where runs will go; each node must read and write there")

    head = command("head", "cluster.head", "start or stop a local Ray head with its dashboard, on loopback")
    head.add_argument("action", choices=("start", "stop"))
    head.add_argument("--port", type=_port, default=6379)
    head.add_argument("--dashboard-port", type=_port, default=8265)
    return parser
