"""What the benchmarks share: their arguments, their clock and their table."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from nersys.config.resources import ResourceConfig
from nersys.config.schema import PretrainConfig
from nersys.cores import usable_cores
from nersys.data.scoring import bootstrap
from nersys.data.spans import Ints
from nersys.formats.reading import read_rows
from nersys.ner.bodies.base import Features
from nersys.ner.config import Recipe, VectorsConfig
from nersys.ner.stages.vectors import Sources, Texts
from nersys.nn.pretrained import Pretrained, copy_checkpoint
from nersys.storage import Folder
from nersys.terminal import show_table
from nersys.training.device import pick_dtype

ENCODER = "google-bert/bert-base-chinese"
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
# From the environment, so that the processes which a benchmark starts agree with it.
RESOURCES = ResourceConfig.model_validate({"precision": os.environ.get("BENCHMARK_PRECISION", "auto")})
DTYPE = pick_dtype(RESOURCES.precision, DEVICE)
# Linux counts a child's peak memory from the fork on, so a small process has to do the forking.
_MEASURED = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def parser(
    doc: str | None, data: str = "folder with train.txt, dev.txt, test.txt and maybe unlabeled.txt"
) -> argparse.ArgumentParser:
    torch.set_num_threads(usable_cores())
    arguments = argparse.ArgumentParser(description=doc)
    arguments.add_argument("data", type=Path, help=data)
    arguments.add_argument("work", type=Path, help="folder for models and runs, which later benchmarks reuse")
    return arguments


def unlabeled_in(data: Path) -> Path | None:
    return next(data.glob("unlabeled.txt*"), None)


def titles(data: Path, count: int) -> list[str]:
    """Unlabelled titles where there are any, repeated if there are too few."""
    file = unlabeled_in(data) or data / "train.txt"
    texts = [row.text for row in read_rows(str(file)) if row.text]
    return (texts * -(-count // len(texts)))[:count]


def encoder(work: Path, layers: int | None) -> Pretrained:
    folder = Folder.at(work / f"encoder-{layers or 'all'}")
    if not folder.has("characters.json"):
        copy_checkpoint(ENCODER, layers, 128, folder)
    return Pretrained(folder)


def vector_kinds(recipe: Recipe) -> list[str]:
    sources = Sources(Texts([], None, None, None), None, VectorsConfig(), [], 128, 0, PretrainConfig(), "auto")
    return [stage.kind for stage in recipe.needs(sources)]


def features(run: Path) -> Features:
    """The vectors, states and pretrained bodies of a finished run."""
    folders = {folder.name.removeprefix("vectors-"): Folder.at(folder) for folder in (run / "pretrain").iterdir()}
    return Features(folders, encoder=Folder.at(run / "pretrain/base/encoder"))


def now() -> float:
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def seconds(work: Callable[[], object]) -> float:
    started = now()
    work()
    return now() - started


def whole_process(*arguments: object) -> tuple[float, float, list[str]]:
    """Run Python with `arguments`. Gives its seconds, its peak megabytes and the lines that it printed."""
    started = now()
    command = [sys.executable, "-c", _MEASURED, sys.executable, *map(str, arguments)]
    *lines, peak = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    return now() - started, int(peak) / 1000, lines


def utilisation(flops_a_second: float) -> str:
    """Model FLOPs as a share of the best matrix product that this device does in the same precision."""
    size = 8192 if DEVICE.type == "cuda" else 2048
    matrix = torch.randn(size, size, device=DEVICE).to(DTYPE)
    peak = 2 * size**3 / min(seconds(lambda: matrix @ matrix) for _ in range(5))
    return f"{flops_a_second / peak:.0%}"


def paired(counts: Ints, baseline: Ints) -> list[str]:
    """F1, its gain over the baseline and the 95% interval of that, in points."""
    gain, low, high = (100 * value for value in bootstrap(counts, baseline))
    return [f"{100 * bootstrap(counts).value:.2f}", f"{gain:+.2f}", f"{low:+.2f} to {high:+.2f}"]


def report(rows: Sequence[Sequence[str]]) -> None:
    show_table(rows)
    device = torch.cuda.get_device_name() if DEVICE.type == "cuda" else torch.backends.cpu.get_cpu_capability()
    print(f"{usable_cores()} cores, {device}, {DTYPE}")
