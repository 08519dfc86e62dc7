"""The exported linker: its accuracy, and that of a plain cross-encoder given the same encoder and processor time."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

import nersys
from benchmarks.common import ENCODER, now, paired, parser, report
from benchmarks.link_peer import CrossEncoder
from nersys.config.loading import parse_override
from nersys.cores import usable_cores
from nersys.data.splits import key_hash
from nersys.data.tokenizer import title_key
from nersys.formats.jsonl import write_records
from nersys.inference.linking.candidates import Finder
from nersys.inference.linking.documents import Document
from nersys.inference.linking.linker import open_kb
from nersys.inference.linking.mentions import duel_record, read_documents
from nersys.inference.linking.scoring import answer_counts
from nersys.storage import Folder

UNSEEN_SHARE = 0.1


def link_parser(doc: str | None) -> argparse.ArgumentParser:
    arguments = parser(doc, "folder with kb, train, dev or valid, and test, each as .json or .jsonl")
    arguments.add_argument("--encoder", default=ENCODER)
    return arguments


def file_of(data: Path, split: str) -> str:
    return str(next(file for name in (split, split.replace("dev", "valid")) for file in data.glob(f"{name}.json*")))


def documents(data: Path, split: str) -> list[Document]:
    return [text.document for text in read_documents(file_of(data, split), labelled=True)]


def _is_withheld(document: Document) -> bool:
    return any(key_hash(title_key(document.text[a:b])) < UNSEEN_SHARE * 2**63 for a, b, _ in document.spans)


def _write(texts: Sequence[Document], path: Path) -> Path:
    with path.open("wb") as file:
        write_records(map(duel_record, texts), file)
    return path


def main() -> None:
    arguments = link_parser(__doc__)
    arguments.add_argument("--preset", default="cpu")
    arguments.add_argument("--set", action="append", default=[], help="as for `nersys link fit`")
    arguments.add_argument("--unseen", action="store_true", help="keep a tenth of the names out of train and dev")
    arguments.add_argument("--peer", action="store_true", help="train the cross-encoder too; for untyped NILs")
    arguments.add_argument("--final", action="store_true", help="score test as well as dev")
    args = arguments.parse_args()
    (work := Folder.at(args.work)).create()
    splits = {name: documents(args.data, name) for name in ("train", "dev", "test")}
    if args.unseen:
        unseen = [text for texts in splits.values() for text in texts if _is_withheld(text)]
        splits |= {name: [text for text in splits[name] if not _is_withheld(text)] for name in ("train", "dev")}
        splits["withheld names, from all splits"] = unseen
    train, dev = (_write(splits[name], args.work / f"{name}.json") for name in ("train", "dev"))
    kb, overrides = file_of(args.data, "kb"), {"encoder.name": args.encoder, **dict(map(parse_override, args.set))}
    if not work.has("spent.json"):
        started = now()
        nersys.fit(train, args.work / "run", dev=dev, kb=kb, preset=args.preset, overrides=overrides)
        work.write_json("spent.json", now() - started)
    spent, linker = work.read_json("spent.json"), nersys.load(args.work / "run/model")
    print(f"nersys link fit took {spent / 60:.1f} minutes")
    systems = {"nersys": lambda texts: [[verdict.answer for verdict in text] for text in linker.decide(texts)]}
    if args.peer:
        peer = CrossEncoder(args.encoder, Finder(open_kb([kb], print), 64, 3), context=80, tokens=72)
        print(f"The cross-encoder got through {peer.train(splits['train'], spent * usable_cores()):.2f} epochs")
        systems = {"Cross-encoder": lambda texts: peer.answers(texts, peer.in_torch), **systems}
    rows = [["System", "Split", "Mentions", "F1", "Against the first", "Paired 95% interval"]]
    for split in list(splits)[1 : None if args.final else 2]:
        counts = {name: answer_counts(splits[split], answer(splits[split])) for name, answer in systems.items()}
        first = next(iter(counts.values()))
        rows += [[name, split, f"{ours[:, 2].sum():,}", *paired(ours, first)] for name, ours in counts.items()]
    report(rows)


if __name__ == "__main__":
    main()
