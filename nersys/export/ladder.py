"""For CPUs and for CUDA, the lowest precision at which a model keeps its accuracy."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from nersys.errors import NersysError
from nersys.inference.bundle import store
from nersys.inference.sessions import has_cuda
from nersys.storage import Folder

type Graphs = Mapping[str, bytes]  # the parts of one model
_LADDERS = {"cpu": ("int8", "fp32"), "cuda": ("fp16", "fp32")}


def _a_second(predict: Callable[[Any], Sequence[Any]], inputs: Sequence[Any]) -> float:
    """Text in to answers out, for about a second."""
    started, count, size, stream = time.perf_counter(), 0, 16, itertools.cycle(inputs)
    while (elapsed := time.perf_counter() - started) < 1:
        count += len(predict(itertools.islice(stream, size)))
        size = min(4 * size, 2000)
    return count / elapsed


def choose_graphs(
    build: Callable[[str], Graphs],
    load: Callable[..., Any],
    judge: Callable[[Any], dict[str, float]],
    inputs: Sequence[Any],
    max_loss: float,
    out: Folder,
) -> tuple[dict[str, dict[str, str]], dict[str, Any]]:
    """Store the chosen graphs. Gives their names and their scores, by device.

    `build` takes a precision, `load` takes graphs, a device and threads, and `judge` gives a loaded model's "loss".
    """

    @cache
    def attempt(precision: str, device: str) -> tuple[Graphs, dict[str, Any]]:
        graphs = build(precision)
        model, size = load(graphs, device, None), sum(map(len, graphs.values()))
        return graphs, {"precision": precision, "bytes": size, "scored_on": model.device, **judge(model)}

    names, chosen = {}, {}
    for target, ladder in _LADDERS.items():
        refused = []
        for precision in ladder:
            graphs, scores = attempt(precision, "cuda" if target == "cuda" and has_cuda() else "cpu")
            if scores["loss"] <= max_loss or precision == "fp32":
                break
            refused.append(scores)
        if scores["loss"] > max(max_loss, 0.02):
            raise NersysError(
                f"Even the fp32 graph loses {scores['loss']:.3f} F1: this encoder does not export to ONNX."
            )
        names[target] = {part: store(out, f"{precision}.onnx", graph) for part, graph in graphs.items()}
        chosen[target] = {**scores, "refused": refused}
        if scores["scored_on"] == target:
            chosen[target]["titles_a_second"] = _a_second(load(graphs, target, 1).predict, inputs)
    return names, chosen
