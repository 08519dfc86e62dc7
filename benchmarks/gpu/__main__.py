"""Checks the training step on this machine's GPU, then times MLM, fine-tuning and tagging beside transformers loops."""

from __future__ import annotations

import argparse
import copy
import gc
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from torch import nn

from benchmarks.common import DEVICE, DTYPE, now, report
from benchmarks.gpu import sides
from benchmarks.gpu.world import World, random_bert, titles
from nersys.data.scoring import f1_of, title_counts
from nersys.training.device import set_up_kernels

_CUDA_TESTS = Path(__file__).parents[2] / "tests" / "training" / "test_cuda.py"
_TOLERANCES = {torch.float32: 0.005, torch.float16: 0.02, torch.bfloat16: 0.1}
_NAMES = "nersys", "transformers", "transformers, tuned"


def step_gradient(world: World, device: torch.device, dtype: torch.dtype) -> torch.Tensor:
    """Of one step with R-Drop, AWP and FGM. Dropout is off, since each device draws its own."""
    task = sides.span_task(world, sides.FULL_RECIPE, device)
    for module in task.model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0
    trainer = task.trainer(dtype)
    task.model.train()
    trainer.compute_gradients(next(task.batches(0)))
    return torch.cat([p.grad.flatten().cpu() for p in task.model.parameters()]) / trainer.engine.scaler.get_scale()


def check_step(world: World) -> bool:
    wanted, passed = step_gradient(world, torch.device("cpu"), torch.float32), []
    for dtype, tolerance in _TOLERANCES.items():
        error = ((step_gradient(world, DEVICE, dtype) - wanted).norm() / wanted.norm()).item()
        passed.append(error < tolerance)
        print(f"{'ok  ' if passed[-1] else 'FAIL'} A step's gradient in {dtype} is {error:.2%} off the CPU's in fp32")
    return all(passed)


def race(work: str, racers: list[sides.Side], warm_up: int, rounds: int) -> list[list[str]]:
    """The sides take turns. The first rounds meet each shape of batch, and are counted apart."""
    times: list[list[tuple[int, float]]] = [[] for _ in racers]
    for _ in range(warm_up + rounds):
        for racer, found in zip(racers, times, strict=True):
            started = now()
            found.append((next(racer), now() - started))
    rates = [[count / took for count, took in found[warm_up:]] for found in times]
    ours, rows = statistics.median(rates[0]), []
    for name, found, rate in zip(_NAMES, times, rates, strict=True):
        median, first = statistics.median(rate), sum(took for _, took in found[:warm_up])
        spread = f"{min(rate):,.0f} to {max(rate):,.0f}"
        rows.append([f"{work}: {name}", f"{median:,.0f}", spread, f"{ours / median:.2f}x", f"{first:.1f}"])
    print(*rows, sep="\n", flush=True)
    racers.clear()
    gc.collect()
    return rows


def taggers(world: World, steps: int) -> list[sides.Side]:
    """Each first learns the titles, so that it has as many entities to decode as a real model."""
    peer = sides.their_trained_tagger(world, steps)
    tuned = sides.their_tagger(world, copy.deepcopy(peer).to(DTYPE), True)
    found, unseen = [sides.our_tagger(world, steps), sides.their_tagger(world, peer, False), tuned], titles(256, seed=1)
    for name, tag in zip(_NAMES, found, strict=True):
        counts = title_counts([record.spans for record in unseen], tag([record.text for record in unseen]))
        print(f"Tagging: {name} has an F1 of {f1_of(counts.sum(axis=0)):.3f} on new titles after {steps} steps")
    return [sides.tagging(tag, world.texts[:4096]) for tag in found]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="a toy encoder and a few steps, to try it on a CPU")
    tiny = parser.parse_args().tiny
    if DEVICE.type != "cuda" and not tiny:
        sys.exit("torch finds no GPU here. --tiny tries the benchmark on the CPU.")
    set_up_kernels()
    passed = tiny or subprocess.run([sys.executable, "-m", "pytest", "-q", _CUDA_TESTS]).returncode == 0
    with tempfile.TemporaryDirectory() as folder:
        world = World(random_bert(Path(folder), tiny), titles(32 if tiny else 6144, seed=0), 1 if tiny else 24)
        passed &= check_step(world)
        rounds = (0, 1) if tiny else (1, 5)
        rows = race("MLM", [sides.our_mlm(world), *(sides.their_mlm(world, t) for t in (False, True))], *rounds)
        plain = (sides.their_finetuning(world, tuned) for tuned in (False, True))
        rows += race("Fine-tuning", [sides.our_finetuning(world), *plain], *rounds)
        rows += race("Tagging", taggers(world, 1 if tiny else 250), *rounds)
    report([["Work", "Titles/s", "Range", "nersys is faster by", "Warm-up, s"], *rows])
    print(f"torch {torch.__version__}")
    sys.exit(0 if passed else "A check failed.")


if __name__ == "__main__":
    main()
