"""Recombined titles, a tenth of them and then all: time, the driver's memory, and what each epoch sees."""

from __future__ import annotations

import itertools
import json
import random
import shutil
import sys
import time
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import torch
from transformers import BertConfig, BertForMaskedLM, BertTokenizer

import nersys
from benchmarks.common import parser, report, seconds, titles
from nersys.cores import usable_cores
from nersys.data.corpus import Corpus
from nersys.data.tokenizer import fold_text
from nersys.storage import Folder

SETTINGS = {
    "data.shard_titles": 8192,
    "pretrain.dapt": {"epochs": 1, "batch_size": 256, "encoder_lr": 3e-3},
    "pretrain.tapt.epochs": 0,
    "tune.trials": 0,
    "folds": 2,
    "train.min_steps": 0,
    "student.min_steps": 0,
    "train": {"epochs": 1, "lr": 1e-2, "encoder_lr": 1e-2, "body.lstm_layers": 0, "head.size": 8, "evaluations": 1},
    "student": {"epochs": 0.001, "evaluations": 1},
    "resources.pretrain_workers": 2,
    "resources.precision": "fp32",
}


def recombine(texts: list[str], count: int, path: Path) -> None:
    """Each title is the first half of one and the second half of another."""
    rng = random.Random(0)
    with path.open("w", encoding="utf-8") as file:
        for _ in range(count):
            first, second = rng.sample(texts, 2)
            file.write(f"{first[: len(first) // 2]}{second[len(second) // 2 :]}\n")


def tiny_encoder(texts: list[str], folder: Path) -> None:
    common = [char for char, _ in Counter(fold_text("".join(texts))).most_common(400) if char != " "]
    pieces = ["[PAD]", "[unused1]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *common]
    BertTokenizer({piece: i for i, piece in enumerate(pieces)}).save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}
    BertForMaskedLM(BertConfig(vocab_size=len(pieces), attention_probs_dropout_prob=0.0, **sizes)).save_pretrained(
        folder
    )


def watch(*arguments: object) -> tuple[float, float]:
    """Run a nersys command. Gives its seconds, and the peak megabytes of its own process."""
    started, peak = time.perf_counter(), 0
    driver = psutil.Popen([sys.executable, "-m", "nersys", *map(str, arguments)])
    while driver.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, driver.memory_info().rss)
        time.sleep(0.05)
    if driver.returncode:
        raise SystemExit(driver.returncode)
    return time.perf_counter() - started, peak / 1e6


def epochs_are_permutations(corpus: Corpus, workers: int = 2) -> bool:
    """Replays what each worker takes from each batch of two epochs, and compares both with the corpus."""
    shards, weights = corpus.shards(), np.random.default_rng(0).integers(2**62, size=4096)

    def hashes(ids: np.ndarray) -> np.ndarray:
        return ids @ weights[: ids.shape[1]]

    stream = shards.batches(256, len(weights), seed=0)
    first, second = (
        np.concatenate(
            [
                hashes(batch.ids[rank::workers])
                for batch in itertools.islice(stream, shards.steps_per_epoch(256))
                for rank in range(workers)
            ]
        )
        for _ in range(2)
    )
    loaded = map(shards.load, range(len(shards.sizes)))
    everything = np.sort(np.concatenate([hashes(e.batch(np.arange(len(e)), len(weights)).ids) for e in loaded]))
    return (
        all(np.array_equal(np.sort(epoch), everything) for epoch in (first, second)) and (first != second).mean() > 0.99
    )


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--titles", type=int, default=1_000_000)
    arguments.add_argument("--preset", default="cpu", help="of the run whose model tags the corpus")
    args = arguments.parse_args()
    work, texts, model = args.work / "scale", titles(args.data, 40_000), args.work / args.preset / "model"
    shutil.rmtree(work, ignore_errors=True)
    tiny_encoder(texts, work / "encoder")
    (work / "config.yaml").write_text(json.dumps({**SETTINGS, "encoder.name": str(work / "encoder")}))
    cores = usable_cores()
    one, every = (20_000 / seconds(partial(nersys.load(model, threads=n).predict, texts[:20_000])) for n in (1, cores))
    columns = []
    for count in (args.titles // 10, args.titles):
        corpus, run = work / f"{count}.txt", work / f"run-{count}"
        recombine(texts, count, corpus)
        data = ["--train", args.data / "dev.txt", "--unlabeled", corpus]
        _, memory = watch("distill", "--preset", "quick", "--config", work / "config.yaml", *data, "--out", run)
        stages = {
            n: json.loads((run / n / "manifest.json").read_text())["result"]
            for n in ("pretrain/unlabeled", "pretrain/dapt", "labels")
        }
        shards = Corpus(Folder.at(run / "pretrain/unlabeled/shards"), stages["pretrain/unlabeled"]["shards"])
        tagging, tag_memory = watch("tag", model, corpus, "--out", work / f"tagged-{count}")
        columns.append(
            {
                "Titles": f"{count:,}",
                **{f"{name}, s": f"{stage['seconds']:.0f}" for name, stage in stages.items()},
                "Driver's peak, MB": f"{memory:,.0f}",
                "Each title once an epoch, in a new order": str(epochs_are_permutations(shards)),
                "tag, whole process, s": f"{tagging:.0f}",
                "tag, driver's peak, MB": f"{tag_memory:,.0f}",
                "tag, share of the local rate on the same cores": f"{count / tagging / every:.0%}",
                "tag, a core, share of one local thread's rate": f"{count / tagging / cores / one:.0%}",
            }
        )
    report([[name, *(column[name] for column in columns)] for name in columns[0]])


if __name__ == "__main__":
    main()
