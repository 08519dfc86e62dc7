"""The one training loop: step, evaluate, checkpoint."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nersys.config.schema import Optimization
from nersys.errors import NersysError
from nersys.training.adversarial import Adversary
from nersys.training.checkpoints import Checkpoints, agreed
from nersys.training.device import device_of, inference, seed_draws
from nersys.training.engine import Engine, TorchEngine, rank_and_world
from nersys.training.task import Divisible, Task

_STEPS_BETWEEN_CLOCK_CHECKS = 10
_LAST_RATE = 0.02
_FEWEST, _MOST = 0.2, 3  # what a deadline may make of the planned steps
_SETTLED = 0.9  # the share of the steps after which their number stays
_CPU_MICRO_BATCH = 32  # a larger one is no faster there, and takes more memory and more padding


@dataclass
class State:
    step: int = 0
    steps: int | None = None  # where a deadline has changed their number
    awp_step: int | None = None  # the first step that ran with AWP
    history: list[dict[str, float]] = field(default_factory=list)  # one entry an evaluation


def lr_factor(step: int, steps: int, warmup: float, decay: str = "cosine") -> float:
    """A linear rise, then a cosine to zero or an exponential fall."""
    rise = math.ceil(warmup * steps)
    if step < rise:
        return (step + 1) / rise
    done = (step - rise) / (steps - rise)
    return _LAST_RATE**done if decay == "exponential" else (1 + math.cos(math.pi * done)) / 2


class Trainer:
    def __init__(
        self,
        task: Task[Any],
        engine: Engine,
        config: Optimization,
        seed: int,
        adversary: Adversary | None = None,
        checkpoints: Checkpoints | None = None,
        keep_best: bool = False,
    ) -> None:
        self.task, self.engine, self.config, self.seed = task, engine, config, seed
        self.adversary, self.checkpoints, self.keep_best = adversary, checkpoints, keep_best
        self.rank, self.world = rank_and_world()
        share, on_cpu = -(-config.batch_size // self.world), device_of(task.model).type == "cpu"
        self.micro_batch = config.micro_batch or (min(share, _CPU_MICRO_BATCH) if on_cpu else share)
        if checkpoints:
            self.micro_batch = checkpoints.micro_batch(self.micro_batch)
        self.planned = config.steps(task.steps_per_epoch())
        self.deadline: float | None = None  # a `time.time()`, to end at by taking more steps or fewer
        saved, self.best = checkpoints.restore(engine) if checkpoints else ({}, {})
        self.state = State(**saved)

    @property
    def steps(self) -> int:
        return self.state.steps or self.planned

    def _pace(self, seconds_a_step: float) -> None:
        if self.deadline is not None and self.state.step < _SETTLED * self.steps:
            fitting = self.state.step + (self.deadline - time.time()) / seconds_a_step
            fewest = max(_FEWEST * self.planned, self.state.step / _SETTLED + self.config.evaluations)
            self.state.steps = agreed(math.ceil(max(fewest, min(fitting, _MOST * self.planned))))

    def run(self) -> Iterator[dict[str, float] | None]:
        """Train, yielding after each step its scores if it was evaluated. With `keep_best`, the best weights stay."""
        # A running total, because keeping a small tensor from each step fragments the heap by gigabytes.
        state, total, count = self.state, torch.zeros((), device=device_of(self.task.model)), 0
        batches, first, started = self.task.batches(state.step), state.step, time.monotonic()
        self.task.model.train()
        while state.step < self.steps:
            total += self._within_memory(next(batches)).nan_to_num(0, 0, 0)  # fp16 may overflow, and skip the step
            count += 1
            factor = lr_factor(state.step, self.steps, self.config.warmup, self.config.decay)
            for group in self.engine.optimizer.param_groups:
                group["lr"] = group["peak_lr"] * factor
            self.engine.step()
            state.step += 1
            scores = None
            if state.step * self.config.evaluations >= self.steps * (len(state.history) + 1):
                scores, total, count = self._evaluate(total / count), total * 0, 0
            if state.step % _STEPS_BETWEEN_CLOCK_CHECKS == 0:
                self._pace((time.monotonic() - started) / (state.step - first))
                if self.checkpoints and self.checkpoints.due():
                    self.checkpoints.save(self.engine, asdict(state), self.best)
            yield scores
        if self.best:
            self.task.model.load_state_dict(self.best)

    def _within_memory(self, batch: Divisible) -> Tensor:
        """`compute_gradients`, in smaller micro-batches for as long as memory runs out."""
        while True:
            try:
                return self.compute_gradients(batch)
            except torch.OutOfMemoryError:
                self.micro_batch = min(self.micro_batch, -(-len(batch) // self.world)) // 2
                if self.checkpoints and self.micro_batch:
                    self.checkpoints.limit_micro_batch(self.micro_batch)
                # Other workers and DeepSpeed are left halfway through a pass, so they restart from the checkpoint.
                if self.world > 1 or not isinstance(self.engine, TorchEngine):
                    raise
                if not self.micro_batch:
                    raise NersysError(
                        "Out of memory with one title at a time. Lower encoder.layers or data.window."
                    ) from None
            self.task.model.zero_grad()

    def compute_gradients(self, batch: Divisible) -> Tensor:
        """Leave the gradient of the whole batch with the engine, and give this worker's estimate of its clean loss."""
        state = self.state
        # Seeding by step makes a resumed run draw the same dropout as an unbroken one.
        seed = np.random.SeedSequence([self.seed, state.step, self.rank]).generate_state(1)[0]
        seed_draws(device_of(self.task.model), int(seed))
        rows = np.arange(len(batch))[self.rank :: self.world]
        scale = self.world / self.task.normaliser(batch)  # the engine averages over workers
        if not len(rows):  # a worker with no titles must still take part in the averaging
            rows, scale = np.zeros(1, np.int64), 0.0
        passes = -(-len(batch) // (self.world * self.micro_batch))  # the same on every worker, as ZeRO 2 needs
        parts = [
            (batch.take(r), scale) if len(r) else (batch.take(rows[:1]), 0.0) for r in np.array_split(rows, passes)
        ]
        loss = self._run_pass(parts, clean=True)
        if self.adversary:
            f1s = [scores["f1"] for scores in state.history]
            if state.awp_step is None and self.adversary.awp_is_due(f1s, state.step / self.steps):
                state.awp_step = state.step
            self.adversary.add_gradients(
                partial(self._run_pass, parts, clean=False), with_awp=state.awp_step is not None
            )
        return loss

    def _run_pass(self, parts: list[tuple[Divisible, float]], clean: bool) -> Tensor:
        progress = self.state.step / self.steps

        def loss(part: Divisible, scale: float, forward: torch.nn.Module) -> Tensor:
            return self.task.loss(forward, part, progress, clean) * scale

        losses = [self.engine.accumulate(partial(loss, *part), last=part is parts[-1]) for part in parts]
        return torch.stack(losses).sum()

    def _evaluate(self, loss: Tensor) -> dict[str, float]:
        model = self.task.model
        if not all(parameter.isfinite().all() for parameter in model.parameters() if parameter.requires_grad):
            raise NersysError(
                f"Training diverged by step {self.state.step}: the weights hold NaN. Lower the learning rates."
            )
        with inference(model, self.engine.dtype):
            scores: dict[str, float] = agreed({"step": self.state.step, "loss": loss.item(), **self.task.evaluate()})
        model.train()
        if self.keep_best and all(scores["f1"] >= earlier["f1"] for earlier in self.state.history):
            self.best = {name: tensor.to("cpu", copy=True) for name, tensor in model.state_dict().items()}
        self.state.history.append(scores)
        return scores
