"""How many entities that were given a wrong type on purpose `nersys clean` ranks among the first tenth."""

from __future__ import annotations

import random

import nersys
from benchmarks.common import parser, report
from nersys.config.loading import parse_override
from nersys.formats.reading import read_records
from nersys.formats.source import Row
from nersys.formats.writing import write_rows

SPOILT, REVIEWED = 0.05, 0.1


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--preset", default="quick")
    arguments.add_argument("--set", action="append", default=[], help="as for `nersys fit`")
    args = arguments.parse_args()
    records, rng = read_records(str(args.data / "train.txt")), random.Random(0)
    labels = [span.label for record in records for span in record.spans]
    # Half of the wrong types are drawn evenly, and half as often as they occur, which makes them more plausible.
    pools, rows, spoilt = {"evenly": sorted(set(labels)), "by frequency": labels}, [], {}
    for text, spans, *_ in records:
        changed = list(spans)
        for i in [i for i in range(len(spans)) if rng.random() < SPOILT]:
            way = rng.choice(list(pools))
            while changed[i] == spans[i]:
                changed[i] = spans[i]._replace(label=rng.choice(pools[way]))
            spoilt[text, changed[i]] = way
        rows.append(Row(text, tuple(changed)))
    write_rows(rows, str(train := args.work / "spoilt.jsonl"))
    run, overrides = args.work / "cleaning", dict(map(parse_override, args.set))
    nersys.fit(train, run, dev=args.data / "dev.txt", preset=args.preset, overrides=overrides, until="train")
    first = nersys.clean(run, args.work / "review.jsonl")[: int(REVIEWED * len(labels))]
    found = {(doubt["text"], doubt["given"]) for doubt in first}
    table = [["Wrong type drawn", "Spoilt entities", f"Among the first {len(first):,} doubts"]]
    for way in (*pools, "either way"):
        hits = [key in found for key, drawn in spoilt.items() if way in (drawn, "either way")]
        table.append([way, f"{len(hits):,}", f"{sum(hits) / len(hits):.1%}"])
    report(table)


if __name__ == "__main__":
    main()
