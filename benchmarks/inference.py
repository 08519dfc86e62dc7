"""Text in to entities out: nersys against BERT-base in ONNX Runtime, and against transformers' pipeline."""

from __future__ import annotations

import os
import statistics
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import nersys
from benchmarks import bert_peer
from benchmarks.common import DEVICE, parser, report, seconds, titles, whole_process
from nersys.cores import usable_cores
from nersys.inference.bundle import read_description
from nersys.storage import Folder

PROCESS_TITLES = 10_000
PIPELINE = """
import json, sys, time, torch, transformers
torch.set_num_threads(int(sys.argv[3]))
tag = transformers.pipeline("ner", sys.argv[1], aggregation_strategy="simple")
started = time.perf_counter()
for line in open(sys.argv[2], encoding="utf-8"):
    json.dumps(tag(line.rstrip("\\n")), default=float)
print(time.perf_counter() - started)
"""


def rate(predict: Callable[[Sequence[str]], object], texts: Sequence[str]) -> float:
    predict(texts[:32])
    return len(texts) / min(seconds(partial(predict, texts)) for _ in range(2))


def median_ms(predict: Callable[[Sequence[str]], object], texts: Sequence[str]) -> float:
    return 1000 * statistics.median(seconds(partial(predict, [text])) for text in texts)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--preset", default="cpu", help="of the run that benchmarks.accuracy left in WORK")
    arguments.add_argument("--pipeline-titles", type=int, default=300, help="its time for 10,000 is scaled from these")
    arguments.add_argument("--peer-titles", type=int, default=1000, help="on which ONNX Runtime and p50 are timed")
    args = arguments.parse_args()
    model, texts = args.work / args.preset / "model", titles(args.data, PROCESS_TITLES)
    trained = args.work / "peer"  # without it, untrained weights do the same arithmetic
    peer = bert_peer.Peer(trained if trained.exists() else bert_peer.train(args.data, args.work, epochs=0))
    session = bert_peer.onnx_session(peer.model, peer.folder, ["input_ids"])
    theirs, ours = partial(peer.predict, run=lambda ids: session({"input_ids": ids})), nersys.load(model).predict
    rates = rate(ours, texts), rate(theirs, texts[: args.peer_titles])
    medians = median_ms(ours, texts[: args.peer_titles]), median_ms(theirs, texts[: args.peer_titles])

    many, few = Path(args.work, "titles.txt"), Path(args.work, "few-titles.txt")
    many.write_text("\n".join(texts) + "\n", "utf-8")
    few.write_text("\n".join(texts[: args.pipeline_titles]) + "\n", "utf-8")
    our_time, our_memory, _ = whole_process("-m", "nersys", "predict", model, many, "--out", os.devnull)
    their_time, their_memory, printed = whole_process("-c", PIPELINE, peer.folder, few, usable_cores())
    pipeline = args.pipeline_titles / float(printed[-1])
    their_time += (PROCESS_TITLES - args.pipeline_titles) / pipeline
    peer_graph = peer.folder / ("fp16.onnx" if DEVICE.type == "cuda" else "int8.onnx")
    our_graph = model / read_description(Folder.at(model))["graphs"][DEVICE.type]
    sizes = [graph.stat().st_size / 1e6 for graph in (our_graph, peer_graph)]

    def row(name: str, first: float, second: float, lower_is_better: bool = True) -> list[str]:
        return [
            name,
            f"{first:,.2f}",
            f"{second:,.2f}",
            f"{second / first if lower_is_better else first / second:.1f}x",
        ]

    report(
        [
            ["", "nersys", "Peer", "Ratio"],
            row("Titles/s, against ONNX Runtime", *rates, lower_is_better=False),
            row("Titles/s, against the pipeline", rates[0], pipeline, lower_is_better=False),
            row("One title, p50 ms, against ONNX Runtime", *medians),
            row("10,000 titles, whole process, s, against the pipeline", our_time, their_time),
            row("Peak memory of that process, MB", our_memory, their_memory),
            row("Graph, MB", *sizes),
        ]
    )


if __name__ == "__main__":
    main()
