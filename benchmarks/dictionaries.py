"""A model from word lists and no labelled titles, against the lists alone. Gold labels only score the result."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import nersys
from benchmarks.common import paired, parser, report, seconds, unlabeled_in, whole_process
from nersys.config.loading import parse_override
from nersys.data.scoring import title_counts
from nersys.formats.reading import read_records
from nersys.formats.wordlists import read_words
from nersys.labels.matching import Matcher

TIMED_TITLES = 300_000
BASELINE = "The lists without one-character words"


def speed(texts: Sequence[str], lists: dict[str, Path], work: Path) -> None:
    texts = (list(texts) * -(-TIMED_TITLES // len(texts)))[:TIMED_TITLES]
    (titles := work / "many.txt").write_text("".join(f"{text}\n" for text in texts), "utf-8")
    words = [(label, read_words(str(file))) for label, file in lists.items()]
    matcher, flags = Matcher(words), [f"--dict={label}={file}" for label, file in lists.items()]
    matching = seconds(lambda: [matcher.find(texts[i : i + 1024]) for i in range(0, len(texts), 1024)])
    whole, memory, _ = whole_process("-m", "nersys", "label", titles, *flags, "--out", work / "many.jsonl")
    header = ["Words", "Titles", "Matching, titles/s", "Whole process, titles/s", "MB"]
    figures = sum(len(listed) for _, listed in words), len(texts), len(texts) / matching, len(texts) / whole, memory
    report([header, [f"{figure:,.0f}" for figure in figures]])


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument(
        "--dict", action="append", default=[], help="TYPE=FILE, in place of the files DATA/lists/TYPE.txt"
    )
    arguments.add_argument("--preset", default="cpu")
    arguments.add_argument("--set", action="append", default=[], help="as for `nersys fit`")
    arguments.add_argument("--suffix", default="", help="of the dev and test files, such as _unseen")
    arguments.add_argument("--final", action="store_true", help="score test as well as dev")
    arguments.add_argument("--speed", action="store_true", help="only time the labelling")
    args = arguments.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    train = read_records(str(args.data / "train.txt"))
    lists = {label: Path(file) for label, _, file in (pair.partition("=") for pair in args.dict)}
    lists = lists or {file.stem: file for file in sorted(args.data.glob("lists/*.txt"))}
    texts = [record.text for record in train]
    if args.speed:
        return speed(texts, lists, args.work)
    (titles := args.work / "titles.txt").write_text("".join(f"{text}\n" for text in texts), "utf-8")
    overrides = dict(map(parse_override, args.set))
    nersys.label(titles, args.work / "labelled.jsonl", lists=lists)
    nersys.fit(
        args.work / "labelled.jsonl",
        args.work / "run",
        unlabeled=unlabeled_in(args.data),
        preset=args.preset,
        overrides=overrides,
    )
    words = [(label, read_words(str(file))) for label, file in lists.items()]
    systems = {
        "The lists alone": Matcher(words).spans,
        BASELINE: Matcher([(label, [word for word in listed if len(word) > 1]) for label, listed in words]).spans,
        "The exported model": nersys.load(args.work / "run/model").spans,
    }
    rows = [["System", "Split", "F1", "Against the second row", "Paired 95% interval"]]
    for split in ("dev", "test") if args.final else ("dev",):
        records = read_records(str(args.data / f"{split}{args.suffix}.txt"))
        gold = [[span for span in record.spans if span.label in lists] for record in records]
        counts = {name: title_counts(gold, find([r.text for r in records])) for name, find in systems.items()}
        rows += [[name, split, *paired(ours, counts[BASELINE])] for name, ours in counts.items()]
    return report(rows)


if __name__ == "__main__":
    main()
