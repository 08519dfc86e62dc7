"""Mentions a second against a BERT-base cross-encoder in ONNX Runtime, and the opening of a large knowledge base.

It times the model that benchmarks.linking left in WORK. The peer is untrained, which does not change its arithmetic.
"""

from __future__ import annotations

import random
from functools import partial

import nersys
from benchmarks.bert_peer import onnx_session
from benchmarks.common import ENCODER, report, seconds, whole_process
from benchmarks.link_peer import CrossEncoder
from benchmarks.linking import documents, file_of, link_parser
from nersys.formats.jsonl import dumps
from nersys.inference.linking.candidates import Finder
from nersys.inference.linking.linker import open_kb
from nersys.inference.linking.mentions import duel_record

ENTITIES, PEER_TEXTS = 400_000, 150


def main() -> None:
    args = link_parser(__doc__).parse_args()
    model, texts, kb = args.work / "run/model", documents(args.data, "test"), open_kb([file_of(args.data, "kb")], print)
    mentions, few = (sum(len(text.spans) for text in part) for part in (texts, texts[:PEER_TEXTS]))
    records, rows = [duel_record(text) for text in texts], [["System", "Mentions/s", "Ratio"]]
    peer = CrossEncoder(ENCODER, Finder(kb, 64, 3), context=64, tokens=128)
    answer = partial(peer.answers, run=onnx_session(peer.model, args.work / "peer", ["input_ids", "token_type_ids"]))
    answer(texts[:5])
    rates = {"BERT-base cross-encoder": few / seconds(partial(answer, texts[:PEER_TEXTS]))}
    linker = nersys.load(model)
    for name in ("nersys, no entity cached", "nersys, entities cached"):
        rates[name] = mentions / seconds(partial(linker.predict, records))
    report(rows + [[name, f"{rate:,.0f}", f"{rate / min(rates.values()):.1f}x"] for name, rate in rates.items()])

    entries, rng, source, built = list(kb), random.Random(0), args.work / "large.jsonl", args.work / "large.kb"
    with source.open("wb") as file:  # the real entities, and more that are spliced from their names and descriptions
        for i in range(ENTITIES):
            a, b, c = rng.choices(entries, k=3)
            more = {"id": f"x{i}", "name": a.name + b.name, "aliases": [b.name + c.name], "types": a.types}
            description = "\n".join(entry.description for entry in rng.choices(entries, k=5))
            file.write(dumps(entries[i]._asdict() if i < len(entries) else more | {"description": description}) + b"\n")
    (one := args.work / "one.json").write_bytes(dumps(records[0]))
    commands = {
        "link kb: build it": ("link", "kb", source, "--out", built),
        "link predict: one text with it": ("link", "predict", model, one, "--kb", built),
        "link predict: one text with the model's own KB": ("link", "predict", model, one),
    }
    times = {name: whole_process("-m", "nersys", *command) for name, command in commands.items()}
    header = [f"{ENTITIES:,} entities, {built.stat().st_size / 1e6:.0f} MB built", "Seconds", "Peak MB"]
    report([header, *([name, f"{time:.2f}", f"{memory:,.0f}"] for name, (time, memory, _) in times.items())])


if __name__ == "__main__":
    main()
