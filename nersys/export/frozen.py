"""A frozen encoder's linear layers in int8, for CPUs that have nothing faster than fp32 in torch."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn

_NARROWEST = 256  # inputs of a layer, below which rounding them takes longer than it saves


class Int8Linear(nn.Module):
    """It has no gradient, and a token's result does not depend on what shares its batch."""

    def __init__(self, linear: nn.Linear) -> None:
        # Imported here, since most workers never need ONNX.
        from nersys.export.int8 import row_int8_graph
        from nersys.export.products import FloatProduct, array
        from nersys.graph.builder import Graph
        from nersys.inference.sessions import open_session

        super().__init__()
        graph, bias = Graph(), None if linear.bias is None else array(linear.bias)
        product = FloatProduct()(graph.input("x", np.float32, None), array(linear.weight), bias)
        graph.output("y", product, np.float32, None)
        self._session = open_session(row_int8_graph(graph.finish()), "cpu", torch.get_num_threads())

    def forward(self, x: Tensor) -> Tensor:
        return torch.from_numpy(self._session.run(None, {"x": x.numpy()})[0])


def ready_on[M: nn.Module](encoder: M, device: torch.device) -> M:
    """Move it to `device`. On an x86 CPU without autocast, its wide layers then become int8 for good."""
    if device.type == "cpu" and torch.cpu._is_avx2_supported() and not torch.is_autocast_enabled("cpu"):
        for name, layer in list(encoder.named_modules()):
            if type(layer) is nn.Linear and layer.in_features >= _NARROWEST:
                encoder.set_submodule(name, Int8Linear(layer))
    return encoder.to(device)
