"""Canonical brands from `customize`, against the first listed name, and its speed with a very long list."""

from __future__ import annotations

import argparse
import csv
import statistics
import tempfile
from pathlib import Path

import yaml

import nersys
from benchmarks.common import report, seconds
from nersys.formats.reading import read_rows

LONG_LIST = 100_000


def customized(model: Path, folder: Path, settings: dict[str, object], **files: Path) -> tuple[Path, float]:
    """The new model, and the seconds that it took."""
    folder.mkdir()
    (folder / "attributes.yaml").write_text(yaml.safe_dump({"brand": {"single": True, **settings}}))
    return folder / "model", seconds(
        lambda: nersys.customize(model, folder / "attributes.yaml", folder / "model", **files)
    )


def speed(model: Path, listed: Path, texts: list[str]) -> float:
    """The share of its speed that the model keeps, on one thread. The two take turns."""
    plain, long = (nersys.load(folder, "cpu", 1) for folder in (model, listed))
    batches = [texts[i : i + 1024] for i in range(0, len(texts) - 1024, 256)]
    return statistics.median(
        seconds(lambda b=b: plain.records(b)) / seconds(lambda b=b: long.records(b)) for b in batches
    )


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("data", type=Path, help="folder with brands.csv, train.csv, dev.csv and test.csv")
    arguments.add_argument("model", type=Path)
    arguments.add_argument("--type", default="1", help="the model's type for brands")
    arguments.add_argument("--long-list", type=Path, help="more brands, to time a list of 100,000")
    arguments.add_argument("--final", action="store_true", help="score test, and not dev")
    args = arguments.parse_args()
    brands, train, dev, test = (args.data.resolve() / f"{name}.csv" for name in ("brands", "train", "dev", "test"))
    listed, gold = {"type": args.type, "values": str(brands)}, test if args.final else dev
    variants = {
        "The list alone": (listed, {}),
        "With examples": (listed, {"examples": train}),
        "With examples, precision 0.95 on dev": (listed | {"precision": 0.95}, {"examples": train, "dev": dev}),
    }
    rows = [["", "Precision", "Recall", "F1", "customize, s"]]
    with tempfile.TemporaryDirectory() as scratch:
        for i, (name, (settings, files)) in enumerate(variants.items()):
            model, took = customized(args.model, Path(scratch, str(i)), settings, **files)
            scores = nersys.evaluate(gold, model)
            rows.append([name, *(f"{100 * scores[key]:.2f}" for key in ("precision", "recall", "f1")), f"{took:.1f}"])
        report(rows)
        if args.long_list:
            with brands.open(encoding="utf-8") as file:
                names = [row["brand"] for row in csv.DictReader(file)] + args.long_list.read_text("utf-8").splitlines()
            (long := Path(scratch, "long.txt")).write_text("\n".join(list(dict.fromkeys(names))[:LONG_LIST]), "utf-8")
            model, _ = customized(args.model, Path(scratch, "long"), listed | {"values": str(long)})
            share = speed(args.model, model, [row.text for row in read_rows(str(gold))])
            print(f"With {LONG_LIST:,} values, prediction keeps {share:.0%} of its speed")


if __name__ == "__main__":
    main()
