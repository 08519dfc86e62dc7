"""The device of this process and the precision that suits it."""

from __future__ import annotations

import ctypes
import gc
import os
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from nersys.config.resources import Precision
from nersys.nn.encoder import CPU_HAS_BF16

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_MAX = 1, -1, -4


def pick_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    """`auto` takes a 16-bit type only where the hardware computes in it."""
    if precision != "auto":
        return _DTYPES[precision]
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if CPU_HAS_BF16 else torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[Any]:
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32)


def device_of(model: nn.Module) -> torch.device:
    return next(model.parameters()).device


def seed_draws(device: torch.device, seed: int) -> None:
    """`torch.manual_seed` takes milliseconds to note the call's stack for each kind of device that is not in use."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed_all(seed)


@contextmanager
def inference(model: nn.Module, dtype: torch.dtype) -> Iterator[None]:
    model.eval()
    with torch.no_grad(), autocast(device_of(model), dtype):
        yield


def to_device(model: nn.Module, *arrays: NDArray[Any]) -> list[Tensor]:
    device = device_of(model)
    return [torch.from_numpy(np.ascontiguousarray(array)).to(device, non_blocking=True) for array in arrays]


def keep_freed_memory() -> None:
    """Stop glibc from returning large tensors to the kernel, which would fault their pages in again at every step."""
    # oneDNN compiles a kernel for each shape, which takes longer than running it, so it may keep those of every length.
    # torch would keep each one's buffers as well, and these add up to gigabytes.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "4096")
    os.environ.setdefault("LRU_CACHE_CAPACITY", "1")
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_MXFAST, 0)  # fast bins would keep freed neighbours from merging
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def release_memory() -> None:
    """Give back what `keep_freed_memory` has kept, before the process waits for its next job."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def set_up_kernels() -> None:
    """cuDNN's attention plans anew for each shape of batch, which takes longer than it saves."""
    torch.backends.cuda.enable_cudnn_sdp(False)
