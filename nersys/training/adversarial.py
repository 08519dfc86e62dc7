"""The gradient passes of one step: clean, then AWP, then FGM or PGD. Their gradients are summed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from nersys.config.schema import AttackConfig, AwpConfig


def _scaled_gradient(parameter: Tensor, norm: float | Tensor) -> Tensor:
    """The gradient's direction at the given norm, whatever the loss scale. A zero or overflowed one gives zeros."""
    assert parameter.grad is not None
    return (parameter.grad * (norm / parameter.grad.norm())).nan_to_num_(0, 0, 0)


@contextmanager
def _restoring(parameters: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    originals = [parameter.detach().clone() for parameter in parameters]
    try:
        yield originals
    finally:
        for parameter, original in zip(parameters, originals, strict=True):
            parameter.data.copy_(original)


@dataclass(frozen=True)
class Adversary:
    model: nn.Module
    embedding: Tensor
    attack: AttackConfig
    awp: AwpConfig

    def add_gradients(self, run_pass: Callable[[], object], with_awp: bool) -> None:
        """Given the clean gradient of the whole batch in `.grad`, add the adversarial ones. Both start from it."""
        attack = self.attack
        first_step = attack.epsilon if attack.type == "fgm" else min(attack.step_size, attack.epsilon)
        delta = None if attack.type == "none" else _scaled_gradient(self.embedding, first_step)
        if with_awp:
            weights = [weight for weight in self.model.parameters() if weight.ndim > 1 and weight.grad is not None]
            with _restoring(weights):
                for weight in weights:
                    self._perturb_weight(weight)
                run_pass()
        if delta is not None:
            with _restoring([self.embedding]) as (original,):
                if attack.type == "pgd":
                    delta = self._ascend(run_pass, original, delta)
                self.embedding.data.copy_(original).add_(delta)
                run_pass()

    @torch.no_grad()
    def _perturb_weight(self, weight: Tensor) -> None:
        bound = weight.abs().mul_(self.awp.size)
        weight.add_(_scaled_gradient(weight, self.awp.step_size * weight.norm()).clamp_(-bound, bound))

    def _ascend(self, run_pass: Callable[[], object], original: Tensor, delta: Tensor) -> Tensor:
        """PGD's further steps, each projected onto the ball. Their gradients only steer, and are dropped."""
        gradients = [(parameter, parameter.grad) for parameter in self.model.parameters()]
        for _ in range(self.attack.steps - 1):
            self.model.zero_grad()
            self.embedding.data.copy_(original).add_(delta)
            run_pass()
            delta = delta + _scaled_gradient(self.embedding, self.attack.step_size)
            delta = delta * (self.attack.epsilon / delta.norm()).clamp(max=1)
        for parameter, gradient in gradients:
            parameter.grad = gradient
        return delta

    def awp_is_due(self, f1s: Sequence[float], progress: float) -> bool:
        """Whether AWP may begin, given the dev F1s so far.

        The relative gate opens once dev F1 levels off, at whatever height the data allows.
        """
        if self.awp.gate == "never":
            return False
        if progress >= self.awp.deadline:
            return True
        if self.awp.gate == "absolute":
            return bool(f1s) and f1s[-1] >= self.awp.threshold
        return len(f1s) > 1 and f1s[-2] >= self.awp.threshold * f1s[-1] > 0
