"""A model on text as shoppers and sellers write it: in traditional characters, and with the brand after the product."""

from __future__ import annotations

import argparse
from pathlib import Path

from opencc import OpenCC

import nersys
from benchmarks.common import report
from nersys.data.scoring import micro_f1
from nersys.data.spans import Span
from nersys.formats.reading import read_records


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("gold", type=Path, help="labelled titles in simplified characters")
    arguments.add_argument("model", type=Path)
    arguments.add_argument("--types", nargs=2, default=["1", "4"], metavar=("BRAND", "PRODUCT"))
    args = arguments.parse_args()
    model, records, brand = nersys.load(args.model), read_records(str(args.gold)), args.types[0]
    rows = [["", "Titles", "Score"]]
    for name, convert in {"As given": str, **{to: OpenCC(to).convert for to in ("s2t", "s2tw")}}.items():
        kept = [(text, r.spans) for r in records if len(text := convert(r.text)) == len(r.text)]
        texts, gold = zip(*kept, strict=True)
        rows.append([f"F1: {name}", f"{len(kept):,}", f"{100 * micro_f1(gold, model.spans(texts)):.2f}"])

    firsts = ({span.label: text[span.start : span.end] for span in reversed(spans)} for text, spans, *_ in records)
    pairs = [[first[label] for label in args.types] for first in firsts if first.keys() >= set(args.types)]
    for name, place in (("brand first", 0), ("brand last", 1)):
        texts = [" ".join(pair[:: -1 if place else 1]) for pair in pairs]
        starts = [(len(product) + 1) * place for _, product in pairs]
        wanted = (Span(start, start + len(word), brand) for start, (word, _) in zip(starts, pairs, strict=True))
        found = sum(span in spans for span, spans in zip(wanted, model.spans(texts), strict=True))
        rows.append([f"Brand recall: {name}", f"{len(pairs):,}", f"{100 * found / len(pairs):.1f}"])
    report(rows)


if __name__ == "__main__":
    main()
