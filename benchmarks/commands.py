"""Time and memory of each command that does not train, as a whole process, on a tiny input and on a large one."""

from __future__ import annotations

import os
from pathlib import Path

from benchmarks.common import parser, report, titles, whole_process
from nersys.formats.reading import read_records
from nersys.formats.source import Row
from nersys.formats.writing import write_rows

TINY, LARGE = 10, 80_000


def write_inputs(data: Path, count: int, folder: Path) -> None:
    records, texts = read_records(str(data / "train.txt")), titles(data, count)
    folder.mkdir(exist_ok=True)
    write_rows((Row.of(records[i % len(records)]) for i in range(count)), str(folder / "labelled.txt"))
    (folder / "titles.txt").write_text("\n".join(texts), "utf-8")
    (folder / "long.txt").write_text(f"{''.join(texts)[: max(count, 1000)]}\n" * 10, "utf-8")
    words = {record.text[start:end] for record in records[:count] for start, end, _ in record.spans}
    (folder / "words.txt").write_text("\n".join(sorted(words)), "utf-8")


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--preset", default="cpu", help="of the run that benchmarks.accuracy left in WORK")
    args = arguments.parse_args()
    run, folder = args.work / args.preset, args.work / "inputs"
    model, plain, labelled = run / "model", folder / "titles.txt", folder / "labelled.txt"
    nowhere, title = ("--out", os.devnull), titles(args.data, 1)[0]
    sized = {
        "predict": ("predict", model, plain, *nowhere),
        "predict, 10 long titles": ("predict", model, folder / "long.txt", *nowhere),
        "tag": ("tag", model, plain, "--out", folder / "tagged"),
        "suggest": ("suggest", model, plain, *nowhere),
        "evaluate --model": ("evaluate", labelled, "--model", model, "--json"),
        "evaluate --pred": ("evaluate", labelled, "--pred", labelled, "--json"),
        "label": ("label", plain, "--dict", f"word={folder / 'words.txt'}", *nowhere),
        "convert": ("convert", labelled, *nowhere),
        "check": ("check", labelled, "--json"),
    }
    fixed = {
        "--help": ("--help",),
        "fit --dry-run": ("fit", "--out", run, "--dry-run"),
        "fit, with every stage done": ("fit", "--out", run),
        "clean": ("clean", run, *nowhere),
        "explain": ("explain", run, "--text", title, *nowhere),
    }

    def measured(command: tuple[object, ...]) -> list[str]:
        took, memory, _ = whole_process("-m", "nersys", *command)
        return [f"{took:.1f}", f"{memory:.0f}"]

    rows = {name: [name, *measured(command), "", ""] for name, command in fixed.items()}
    for count in (TINY, LARGE):
        write_inputs(args.data, count, folder)
        for name, command in sized.items():
            rows.setdefault(name, [name]).extend(measured(command))
    report([["Command", "Seconds", "MB", f"Seconds, {LARGE:,} titles", "MB"], *rows.values()])


if __name__ == "__main__":
    main()
