"""For CPUs and for CUDA, the lowest precision at which a model keeps its accuracy."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import nn

from nersys.errors import NersysError
from nersys.inference.bundle import store
from nersys.inference.sessions import best_device
from nersys.results import GraphResult
from nersys.storage import Folder
from nersys.training.device import device_of, inference

type Graphs = Mapping[str, bytes]  # the parts of one model
_LADDERS = {"cpu": ("int8", "fp32"), "cuda": ("fp16", "fp32")}
_TIMED_TEXTS = 2000


class Judgement(NamedTuple):
    """Of a graph, against the torch model."""

    f1: float
    loss: float
    agreement: float


@contextmanager
def reference(model: nn.Module) -> Iterator[None]:
    """The torch model as graphs are scored against it: in fp32, and on the GPU if there is one."""
    home = device_of(model)
    try:
        with inference(model.to("cuda" if torch.cuda.is_available() else home), torch.float32):
            yield
    finally:
        model.to(home)


def _a_second(predict: Callable[[Any], Sequence[Any]], inputs: Sequence[Any]) -> float:
    """Text in to answers out, for about a second at most."""
    started, count, size, stream = time.perf_counter(), 0, 16, itertools.cycle(inputs)
    while (elapsed := time.perf_counter() - started) < 1 and count < _TIMED_TEXTS:
        count += len(predict(itertools.islice(stream, size)))
        size = min(4 * size, _TIMED_TEXTS)
    return count / elapsed


def choose_graphs(
    build: Callable[[str], Graphs],
    load: Callable[..., Any],
    judge: Callable[[Any], Judgement],
    inputs: Sequence[Any],
    max_loss: float,
    out: Folder,
) -> tuple[dict[str, dict[str, str]], dict[str, GraphResult]]:
    """Store the chosen graphs. Gives their names and their scores, by device.

    `build` takes a precision, `load` takes graphs, a device and threads, and `judge` takes what that gives.
    """

    @cache
    def attempt(precision: str, device: str) -> tuple[Graphs, GraphResult]:
        graphs = build(precision)
        model, size = load(graphs, device, None), sum(map(len, graphs.values()))
        f1, loss, agreement = judge(model)
        return graphs, GraphResult(
            precision=precision, bytes=size, scored_on=model.device, f1=f1, loss=loss, agreement=agreement
        )

    names: dict[str, dict[str, str]] = {}
    chosen: dict[str, GraphResult] = {}
    for target, ladder in _LADDERS.items():
        refused = []
        for precision in ladder:
            graphs, scores = attempt(precision, best_device() if target == "cuda" else "cpu")
            if scores["loss"] <= max_loss or precision == "fp32":
                break
            refused.append(scores)
        if scores["loss"] > max(max_loss, 0.02):
            raise NersysError(
                f"Even the fp32 graph loses {scores['loss']:.3f} F1: this network does not export to ONNX."
            )
        names[target] = {part: store(out, f"{precision}.onnx", graph) for part, graph in graphs.items()}
        chosen[target] = {**scores, "refused": refused}
        if scores["scored_on"] == target:
            chosen[target]["titles_a_second"] = _a_second(load(graphs, target, 1).predict, inputs)
    return names, chosen
