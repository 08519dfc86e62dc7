"""Time and memory of whole commands on a usual input and on one ten times as large."""

from __future__ import annotations

import os

from benchmarks.common import parser, report, titles, whole_process


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--preset", default="cpu", help="of the run that benchmarks.accuracy left in WORK")
    args = arguments.parse_args()
    model, file = args.work / args.preset / "model", args.work / "input.txt"
    texts, labelled = titles(args.data, 100_000), (args.data / "train.txt").read_text("utf-8") + "\n"
    predict, convert = ["predict", model, file, "--out", os.devnull], ["convert", file, "--out", os.devnull]
    cases = {
        "predict, 10,000 titles": (predict, lambda n: "\n".join(texts[: 10_000 * n])),
        "predict, 10 titles of 10,000 characters": (predict, lambda n: f"{''.join(texts)[: 10_000 * n]}\n" * 10),
        "convert, the training file": (convert, lambda n: labelled * n),
        "check, the training file": (["check", file, "--json"], lambda n: labelled * n),
    }
    rows = [["Command", "Seconds", "MB", "Seconds, x10", "MB, x10"]]
    for name, (command, content) in cases.items():
        rows.append([name])
        for factor in (1, 10):
            file.write_text(content(factor), "utf-8")
            took, memory, _ = whole_process("-m", "nersys", *command)
            rows[-1] += [f"{took:.1f}", f"{memory:.0f}"]
    report(rows)


if __name__ == "__main__":
    main()
