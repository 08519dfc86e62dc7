"""Text in to entities out on one thread: nersys, an earlier release, spaCy and CRFsuite, taking turns."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.common import parser, report
from nersys.data.calibration import calibration_error
from nersys.data.scoring import micro_f1
from nersys.data.spans import Entity, spans_of
from nersys.formats.reading import read_rows
from nersys.graph.builder import Graph
from nersys.inference.sessions import open_session
from nersys.ner.model import SpanModel
from nersys.storage import Folder

SIDES = Path(__file__).with_name("prediction_sides.py")
BATCH, SINGLES = 128, 24  # titles in a turn


class Side:
    def __init__(self, stack: ExitStack, *command: object) -> None:
        environment = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        if command[0] != sys.executable:
            environment.pop("PYTHONPATH", None)  # or an earlier release would import this one
        python, *arguments = map(str, command)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = stack.enter_context(subprocess.Popen([python, SIDES, *arguments], env=environment, **pipes))  # type: ignore[call-overload]
        self.batches: list[float] = []  # seconds a title, in each turn
        self.singles: list[float] = []

    def ask(self, calls: Sequence[Sequence[str]]) -> tuple[list[float], list[list[Entity]]]:
        self.process.stdin.write(json.dumps(calls).encode() + b"\n")
        self.process.stdin.flush()
        times, entities = json.loads(self.process.stdout.readline())
        return times, entities

    def take_turn(self, texts: Sequence[str]) -> None:
        """The first call refills the caches after the other sides."""
        _, batch, *singles = self.ask([texts[-8:], texts, *([text] for text in texts[:SINGLES])])[0]
        self.batches.append(batch / len(texts))
        self.singles.append(float(np.median(singles)))


def operations_a_title(network: Folder, texts: Sequence[str]) -> float:
    model = SpanModel.load(network).requires_grad_(False)
    with FlopCounterMode(display=False) as counter:
        for text in texts:
            model.find([text], 0.5)
    return int(counter.get_total_flops()) / len(texts)


def int8_peak() -> float:
    """Operations a second in ONNX Runtime's best matrix product, which is one that fits the cache."""
    graph, rows, size = Graph(), 384, 768
    x = graph.input("x", np.uint8, [rows, size])
    graph.output("y", x.op("MatMulInteger", np.ones((size, size), np.int8)), np.int32, None)
    session, feed, times = open_session(graph.finish(), "cpu"), {"x": np.ones((rows, size), np.uint8)}, []
    for _ in range(200):
        started = time.process_time()
        session.run(None, feed)
        times.append(time.process_time() - started)
    return 2 * rows * size**2 / min(times)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--preset", default="cpu", help="of the run that benchmarks.accuracy left in WORK")
    arguments.add_argument("--earlier", nargs=2, metavar=("PYTHON", "MODEL"), help="an earlier release, and its export")
    arguments.add_argument("--peers", metavar="PYTHON", help="one that has spacy and python-crfsuite")
    arguments.add_argument("--budget", type=float, default=180, help="CPU seconds in which each peer trains")
    arguments.add_argument("--turns", type=int, default=30)
    args = arguments.parse_args()
    run, test, train = args.work / args.preset, list(read_rows(str(args.data / "test.txt"))), args.work / "train.json"
    texts, gold = [row.text for row in test], [row.spans for row in test]
    with ExitStack() as stack:
        sides = {"nersys": Side(stack, sys.executable, "nersys", run / "model")}
        if args.earlier:
            python, model = args.earlier
            sides["Earlier release"] = Side(stack, python, "nersys", model)
            sides["Its model in nersys"] = Side(stack, sys.executable, "nersys", model)
        if args.peers:
            train.write_text(json.dumps([(row.text, row.spans) for row in read_rows(str(args.data / "train.txt"))]))
            for name in ("spaCy", "CRFsuite"):
                sides[name] = Side(stack, args.peers, name.lower(), args.work / name.lower(), train, args.budget)
        found = {name: side.ask([texts])[1] for name, side in sides.items()}
        for turn in range(args.turns):
            for side in sides.values():
                side.take_turn([texts[(turn * BATCH + i) % len(texts)] for i in range(BATCH)])

    ours, operations = sides["nersys"], operations_a_title(Folder.at(run / "student/network"), texts[:BATCH])
    rows = [["", "F1", "ECE", "Titles/s", "nersys is", "One title, p50 ms", "nersys is"]]
    for name, side in sides.items():
        spans = list(map(spans_of, found[name]))
        scores = np.array([entity["score"] for entities in found[name] for entity in entities if "score" in entity])
        right = np.array([span in known for own, known in zip(spans, gold, strict=True) for span in own])
        rows.append(
            [
                name,
                f"{100 * micro_f1(gold, spans):.2f}",
                f"{calibration_error(scores, right):.3f}" if len(scores) else "",
                f"{1 / np.median(side.batches):,.0f}",
                f"{np.median(np.divide(side.batches, ours.batches)):.2f}x",
                f"{1000 * np.median(side.singles):.2f}",
                f"{np.median(np.divide(side.singles, ours.singles)):.2f}x",
            ]
        )
    report(rows)
    peak = int8_peak()
    share = operations / np.median(ours.batches) / peak
    print(f"{operations / 1e6:.0f} million operations a title: {share:.0%} of the int8 peak of {peak / 1e9:.0f} GOP/s")


if __name__ == "__main__":
    main()
