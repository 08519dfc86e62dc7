"""An engine runs the forward pass, the backward pass and the optimizer, on one device or several."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import Protocol

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from nersys.config.schema import Finetuning, Optimization
from nersys.nn.encoder import Replayable
from nersys.training.device import autocast, device_of
from nersys.training.replay import Replay

MOMENTS = ("exp_avg", "exp_avg_sq")
type LossFn = Callable[[Callable[..., Tensor]], Tensor]


def rank_and_world() -> tuple[int, int]:
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def build_optimizer(model: nn.Module, config: Optimization) -> torch.optim.AdamW:
    """AdamW with the pretrained encoder at its own learning rate, and no decay on vectors."""
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in model.named_parameters():
        fresh = not name.startswith("body.encoder.")
        lr = config.lr if isinstance(config, Finetuning) and fresh else config.encoder_lr
        groups.setdefault((lr, config.weight_decay if parameter.ndim > 1 else 0.0), []).append(parameter)
    settings = [{"params": p, "lr": lr, "peak_lr": lr, "weight_decay": decay} for (lr, decay), p in groups.items()]
    return torch.optim.AdamW(settings, eps=1e-8, fused=True)


class Engine(Protocol):
    @property
    def optimizer(self) -> torch.optim.Optimizer: ...

    @property
    def dtype(self) -> torch.dtype: ...

    def accumulate(self, loss: LossFn, last: bool) -> Tensor:
        """Add the gradient of `loss`. On the `last` micro-batch of a pass, average gradients over the workers."""

    def step(self) -> None:
        """Clip, update and clear the gradients."""

    def state(self) -> dict[str, Tensor]:
        """Whole fp32 weights and Adam's state, as "weight/NAME", "exp_avg/NAME" and so on. Every worker calls this."""

    def restore(self, state: dict[str, Tensor]) -> None: ...


class TorchEngine:
    """Autocast on one device, perhaps with CUDA graphs, or DDP where a process group is up."""

    def __init__(self, model: nn.Module, config: Optimization, dtype: torch.dtype, graphs: bool = False) -> None:
        self.model, self.dtype, self.clip = model, dtype, config.clip
        self.device = device_of(model)
        self.optimizer = build_optimizer(model, config)
        self.scaler = torch.amp.GradScaler(self.device.type, init_scale=2**12, enabled=dtype == torch.float16)
        self.ddp = DistributedDataParallel(model) if rank_and_world()[1] > 1 else None
        replayed = graphs and self.device.type == "cuda" and not self.ddp
        self.replays = [Replay(part) for part in model.modules() if replayed and isinstance(part, Replayable)]

    def accumulate(self, loss: LossFn, last: bool) -> Tensor:
        with ExitStack() as stack:
            if self.ddp and not last:
                stack.enter_context(self.ddp.no_sync())
            for replay in self.replays:
                stack.enter_context(replay.installed())
            with autocast(self.device, self.dtype):
                value = loss(self.ddp or self.model)
            self.scaler.scale(value).backward()
        return value.detach()

    def step(self) -> None:
        self.scaler.unscale_(self.optimizer)
        nn.utils.clip_grad_norm_(self.model.parameters(), self.clip, foreach=True)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.model.zero_grad()

    def state(self) -> dict[str, Tensor]:
        state = {"loss_scale": torch.tensor(self.scaler.get_scale())}
        for name, parameter in self.model.named_parameters():
            kinds = {"weight": parameter, **self.optimizer.state[parameter]}
            state |= {f"{kind}/{name}": tensor.detach().cpu() for kind, tensor in kinds.items()}
        return state

    def restore(self, state: dict[str, Tensor]) -> None:
        for name, parameter in self.model.named_parameters():
            parameter.data.copy_(state[f"weight/{name}"])
            keys = {kind: f"{kind}/{name}" for kind in ("step", *MOMENTS)}
            self.optimizer.state[parameter] = {
                kind: state[key].to(self.device, copy=True) for kind, key in keys.items() if key in state
            }
        self.scaler.load_state_dict({**self.scaler.state_dict(), "scale": state["loss_scale"].item()})
