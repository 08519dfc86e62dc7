"""CUDA graphs of a body's forward and backward passes.

A fine-tuning batch is so small that a GPU spends most of a step waiting for Python to launch its thousands of kernels.
A graph launches them all at once.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from nersys.nn.encoder import Replayable

_STEP = 8  # batches are padded to a multiple of this both ways, so that a few graphs serve them all
_MOST_TOKENS = 6144  # a larger batch keeps the GPU busy by itself
_MOST_GRAPHS = 64


class _Graphs(NamedTuple):
    """The two passes for one shape of batch, and the memory that they read and write."""

    forward: torch.cuda.CUDAGraph
    backward: torch.cuda.CUDAGraph
    ids: Tensor
    lengths: Tensor
    hidden: Tensor
    upstream: Tensor  # the gradient of `hidden`


def padded(ids: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """The batch in the shape of its graph. An encoder adds two tokens, and runs fastest on a multiple of eight."""
    rows, columns = -len(ids) % _STEP, -(ids.shape[1] + 2) % _STEP
    return F.pad(ids, (0, columns, 0, rows)), F.pad(lengths, (0, rows), value=1)


class Replay:
    """Stands in for `body.forward` in training. Each call's backward pass must come before the next call."""

    def __init__(self, body: Replayable) -> None:
        self.body, self.eager = body, body.forward
        self.parameters = [parameter for parameter in body.parameters() if parameter.requires_grad]
        self.gradients = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.graphs: dict[torch.Size, _Graphs] = {}
        self.most_graphs = _MOST_GRAPHS
        self.stream, self.pool, self.calls = torch.cuda.Stream(), torch.cuda.graph_pool_handle(), 0

    @contextmanager
    def installed(self) -> Iterator[None]:
        vars(self.body)["forward"] = self
        try:
            yield
        except torch.OutOfMemoryError:  # smaller micro-batches follow, and a graph needs room for all gradients twice
            self.graphs, self.most_graphs = {}, 0
            raise
        finally:
            del vars(self.body)["forward"]

    def __call__(self, ids: Tensor, lengths: Tensor) -> Tensor:
        inputs = padded(ids, lengths)
        shape = inputs[0].shape
        if shape not in self.graphs:
            if shape.numel() > _MOST_TOKENS or shape[1] > self.body.longest or len(self.graphs) == self.most_graphs:
                return self.eager(ids, lengths)
            self.graphs[shape] = self._capture(*inputs)
        self.calls += 1
        hidden: Tensor = _Replayed.apply(self, self.graphs[shape], *inputs, *self.parameters)
        return hidden[: len(ids), : ids.shape[1]]

    def _backward(self, hidden: Tensor, upstream: Tensor) -> None:
        with torch.autocast("cuda", enabled=False):
            found = torch.autograd.grad(hidden, self.parameters, upstream, materialize_grads=True)
        torch._foreach_copy_(self.gradients, found)

    def _capture(self, ids: Tensor, lengths: Tensor) -> _Graphs:
        forward, backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        # A cached cast of a weight would be left out of the graph, which must read the weight anew each time.
        uncached = torch.autocast("cuda", enabled=torch.is_autocast_enabled("cuda"), cache_enabled=False)
        torch.cuda.synchronize()
        # A rehearsal lets cuDNN plan. Its random draws are taken back, so that a resumed run draws the same dropout.
        with uncached, torch.random.fork_rng([ids.device]), torch.cuda.stream(self.stream):
            hidden = self.eager(ids, lengths)
            self._backward(hidden, upstream := torch.zeros_like(hidden))
            # All graphs share one pool of memory, since nothing in it has to outlast a pass.
            with torch.cuda.graph(forward, self.pool, self.stream):
                hidden = self.eager(ids, lengths)
            with torch.cuda.graph(backward, self.pool, self.stream):
                self._backward(hidden, upstream)
        return _Graphs(forward, backward, ids, lengths, hidden.detach(), upstream)


class _Replayed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, replay: Replay, graphs: _Graphs, ids: Tensor, lengths: Tensor, *_: Tensor) -> Tensor:
        ctx.replay, ctx.graphs, ctx.call = replay, graphs, replay.calls
        graphs.ids.copy_(ids)
        graphs.lengths.copy_(lengths)
        graphs.forward.replay()
        return graphs.hidden.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        assert ctx.call == ctx.replay.calls, "A later call has overwritten this one's activations."
        ctx.graphs.upstream.copy_(upstream)
        ctx.graphs.backward.replay()
        return None, None, None, None, *ctx.replay.gradients
