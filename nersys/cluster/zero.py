"""The DeepSpeed engine, behind the same interface as the plain one."""

from __future__ import annotations

import os
from typing import Any

import torch
from torch import Tensor, nn

from nersys.config.schema import Optimization
from nersys.storage import Folder
from nersys.training.device import device_of
from nersys.training.engine import LossFn, build_optimizer


def _deepspeed(device: torch.device) -> Any:
    os.environ["DS_ACCELERATOR"] = device.type
    import deepspeed

    # With a torch optimizer and without this op, nothing is compiled at run time.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    if device.type == "cpu":  # or each step copies the gradients to fp64, just to take their norm
        deepspeed.get_accelerator().is_fp64_supported = lambda: False
    return deepspeed


class ZeroEngine:
    def __init__(self, model: nn.Module, config: Optimization, dtype: torch.dtype, stage: int) -> None:
        self.dtype = dtype
        self.optimizer = build_optimizer(model, config)
        device = device_of(model)
        settings = {
            "train_micro_batch_size_per_gpu": 1,
            "managed_gradient_accumulation": False,
            "gradient_clipping": config.clip,
            "zero_optimization": {"stage": stage, "reduce_bucket_size": 50_000_000},
            "bf16": {"enabled": dtype == torch.bfloat16, "check_grad_overflow": False},
            "fp16": {"enabled": dtype == torch.float16, "initial_scale_power": 12},
        }
        self.engine = _deepspeed(device).initialize(model=model, optimizer=self.optimizer, config=settings)[0]

    def accumulate(self, loss: LossFn, last: bool) -> Tensor:
        value = loss(self.engine)
        self.engine.backward(value)
        return value.detach()

    def step(self) -> None:
        self.engine.step()

    def full_weights(self) -> dict[str, Tensor]:
        """The fp32 master weights, gathered from all workers."""
        from deepspeed.utils import safe_get_full_fp32_param

        masters = ((name, p, safe_get_full_fp32_param(p)) for name, p in self.engine.module.named_parameters())
        return {name: (p if master is None else master).detach().float().cpu() for name, p, master in masters}

    def save(self, folder: Folder) -> None:
        with folder.staging() as local:
            (local / "zero").mkdir()
            self.engine.save_checkpoint(local, tag="zero", save_latest=False)

    def load(self, folder: Folder) -> None:
        with folder.local() as local:
            self.engine.load_checkpoint(str(local), tag="zero")
