"""The DeepSpeed engine, behind the same interface as the plain one."""

from __future__ import annotations

import itertools
import os

import torch
import torch.distributed as dist
from torch import Tensor, nn

from nersys.cluster import private
from nersys.config.schema import Optimization
from nersys.training.device import device_of
from nersys.training.engine import MOMENTS, LossFn, build_optimizer


def require_group(device: torch.device) -> None:
    """DeepSpeed needs a process group even on one device, where Ray Train would take half a minute to make it."""
    if not dist.is_initialized():
        os.environ["LOCAL_RANK"] = str(device.index or 0)
        backend = dist.get_default_backend_for_device(device)
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)


class ZeroEngine:
    def __init__(self, model: nn.Module, config: Optimization, dtype: torch.dtype, stage: int) -> None:
        self.dtype = dtype
        self.optimizer = build_optimizer(model, config)
        settings = {
            "train_micro_batch_size_per_gpu": 1,
            "managed_gradient_accumulation": False,
            "gradient_clipping": config.clip,
            "zero_optimization": {"stage": stage, "reduce_bucket_size": 50_000_000},
            "bf16": {"enabled": dtype == torch.bfloat16, "check_grad_overflow": False},
            "fp16": {"enabled": dtype == torch.float16, "initial_scale_power": 12},
        }
        require_group(device_of(model))
        deepspeed = private.import_deepspeed(device_of(model).type)
        self.zero = deepspeed.utils
        self.parameters = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
        exact = {name: parameter.detach().clone() for name, parameter in self.parameters.items()}
        self.engine = deepspeed.initialize(model=model, optimizer=self.optimizer, config=settings)[0]
        self._set_weights(exact)  # DeepSpeed copies its master weights from the ones that it has rounded to 16 bits

    def accumulate(self, loss: LossFn, last: bool) -> Tensor:
        value = loss(self.engine)
        self.engine.backward(value)
        return value.detach()

    def step(self) -> None:
        self.engine.step()

    def close(self) -> None:
        """Its hooks would keep the model and Adam's state in a process that goes on to other jobs."""
        self.engine.destroy()

    def full_weights(self) -> dict[str, Tensor]:
        """The fp32 master weights, gathered from all workers."""
        return {name: self.zero.safe_get_full_fp32_param(p).cpu() for name, p in self.parameters.items()}

    def _set_weights(self, weights: dict[str, Tensor]) -> None:
        for name, parameter in self.parameters.items():
            self.zero.safe_set_full_fp32_param(parameter, weights[name].to(parameter.device))
            parameter.data.copy_(weights[name])

    def state(self) -> dict[str, Tensor]:
        private.link_moments(self.engine)
        state = {f"weight/{name}": weight for name, weight in self.full_weights().items()}
        for (name, parameter), kind in itertools.product(self.parameters.items(), MOMENTS):
            state[f"{kind}/{name}"] = self.zero.safe_get_full_optimizer_state(parameter, kind).cpu()
        return {**state, "step": next(iter(self.optimizer.state.values()))["step"].cpu()}

    def restore(self, state: dict[str, Tensor]) -> None:
        # Adam has no state to overwrite until it has stepped once.
        self.engine.backward(torch.stack([parameter.sum() * 0 for parameter in self.parameters.values()]).sum())
        self.engine.step()
        private.link_moments(self.engine)
        self._set_weights({name: state[f"weight/{name}"] for name in self.parameters})
        for (name, parameter), kind in itertools.product(self.parameters.items(), MOMENTS):
            self.zero.safe_set_full_optimizer_state(parameter, state[f"{kind}/{name}"].to(parameter.device), kind)
        for partition in self.optimizer.state.values():
            partition["step"].copy_(state["step"])
