"""Padding masks, the inputs of a transformer that reads one character a token, and a BiLSTM."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

CPU_HAS_BF16 = torch.cpu._is_avx512_bf16_supported()
_LSTM_IN_FP32 = [("cuda", torch.bfloat16), ("cpu", torch.float16)]
if not CPU_HAS_BF16:
    _LSTM_IN_FP32.append(("cpu", torch.bfloat16))


class Replayable(nn.Module):
    """A network from `ids` and `lengths` to states, which training may pad further and record as a CUDA graph.

    Padding must change no other state, and its forward pass must copy nothing between the GPU and the host.
    """

    longest = sys.maxsize  # the most characters that it can read


def length_mask(ids: Tensor, lengths: Tensor) -> Tensor:
    return torch.arange(ids.shape[1], device=ids.device) < lengths[:, None]


def transformer_inputs(transformer: Any, ids: Tensor, lengths: Tensor) -> dict[str, Tensor]:
    """Each title between [CLS] and [SEP], which moves character i to position i + 1."""
    first, last = transformer.config.boundary_token_ids
    framed = F.pad(F.pad(ids, (1, 0), value=first), (0, 1))
    positions = torch.arange(framed.shape[1], device=ids.device)
    # A ready additive mask passes through transformers untouched, and -1e4 is finite in fp16.
    bias = (~length_mask(framed, lengths + 2))[:, None, None, :].to(transformer.dtype) * -1e4
    return {"input_ids": framed.masked_fill(positions == lengths[:, None] + 1, last), "attention_mask": bias}


def reverser(x: Tensor, lengths: Tensor) -> Callable[[Tensor], Tensor]:
    """Reverses each title within its own length, so that padding changes nothing and the fused kernels still apply."""
    positions = torch.arange(x.shape[1], device=x.device)
    mirror = torch.where(length_mask(x, lengths), lengths[:, None] - 1 - positions, positions)
    index = (mirror + torch.arange(x.shape[0], device=x.device)[:, None] * x.shape[1]).flatten()
    return lambda states: states.flatten(0, 1).index_select(0, index).view(states.shape)


class Lstm(nn.LSTM):
    """One layer, batch first. It computes in fp32 where autocast would go wrong.

    cuDNN takes fp16 even under bf16, when no loss scaling saves the small gradients. Few CPUs have an fp16 kernel,
    and only some a bf16 one.
    """

    def __init__(self, inputs: int, size: int) -> None:
        super().__init__(inputs, size, batch_first=True)

    def forward(self, input: Any, hx: Any = None) -> Any:
        device = input.device.type
        if torch.is_autocast_enabled(device) and (device, torch.get_autocast_dtype(device)) in _LSTM_IN_FP32:
            with torch.autocast(device, enabled=False):
                return super().forward(input.float(), hx)
        return super().forward(input, hx)


class BiLstm(nn.Module):
    def __init__(self, width: int, size: int, layers: int) -> None:
        super().__init__()
        inputs = [width] + [2 * size] * (layers - 1)
        self.forwards = nn.ModuleList(Lstm(n, size) for n in inputs)
        self.backwards = nn.ModuleList(Lstm(n, size) for n in inputs)
        self.project = nn.Identity() if 2 * size == width else nn.Linear(2 * size, width)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        reverse = reverser(x, lengths)
        for forwards, backwards in zip(self.forwards, self.backwards, strict=True):
            x = torch.cat([forwards(x)[0], reverse(backwards(reverse(x))[0])], dim=-1)
        projected: Tensor = self.project(x)
        return projected
