"""ONNX Runtime sessions, the choice of their device, and the threads that share them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

import onnxruntime

from nersys.errors import NersysError

_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
BATCH_TOKENS = {"cpu": 512, "cuda": 16384}  # on a CPU, what keeps the activations in its cache
_TEXTS_A_THREAD = 32, 2048  # fewest and most at a time


class _OnDevice(Protocol):
    device: str


def has_cuda() -> bool:
    return _CUDA in onnxruntime.get_available_providers()


def open_session(graph: bytes, device: str) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # whole batches in parallel scale better than single operators
    options.enable_mem_pattern = False  # it plans anew for each shape, and shapes rarely repeat
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(graph, options, [_CUDA, _CPU] if device == "cuda" else [_CPU])


def device_in_use(session: onnxruntime.InferenceSession) -> str:
    return "cuda" if _CUDA in session.get_providers() else "cpu"


def on_best_device[M: _OnDevice](device: str, threads: int | None, build: Callable[[str], M]) -> M:
    if device not in ("auto", "cpu", "cuda") or (threads is not None and threads < 1):
        raise NersysError(
            f"Expected a device of auto, cpu or cuda and 1 or more threads, found {device!r} and {threads}."
        )
    if device != "cpu" and has_cuda() and (model := build("cuda")).device == "cuda":
        return model
    if device == "cuda":
        raise NersysError("ONNX Runtime cannot use a GPU here. Install onnxruntime-gpu in place of onnxruntime.")
    return build("cpu")


def in_threads[T, U](work: Callable[[Sequence[T]], list[U]], texts: Sequence[T], threads: int) -> list[U]:
    fewest, most = _TEXTS_A_THREAD
    size = min(max(fewest, -(-len(texts) // threads)), most)
    if len(texts) <= size:
        return work(texts)
    with ThreadPoolExecutor(threads) as pool:
        parts = pool.map(work, (texts[i : i + size] for i in range(0, len(texts), size)))
        return list(itertools.chain.from_iterable(parts))
