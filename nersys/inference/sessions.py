"""ONNX Runtime sessions, the choice of their device, and the threads that share them."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from functools import cache

import numpy as np
import onnxruntime

from nersys.errors import NersysError

_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
BATCH_TOKENS = {"cpu": 512, "cuda": 16384}  # on a CPU, what keeps the activations in its cache
_TEXTS_A_THREAD = 32, 2048  # fewest and most at a time
# The graph y = MatMul(x, x), as bytes, so that trying a device does not import the `onnx` package.
_SQUARE = bytes.fromhex(
    "08093a420a130a01780a017812017922064d61744d756c3a001201735a130a0178120e0a0c080112080a0208020a02080262"
    "130a0179120e0a0c080112080a0208020a02080242040a001014"
)


def has_cuda() -> bool:
    """Whether this build of ONNX Runtime has the CUDA provider. `cuda_fault` says whether it works."""
    return _CUDA in onnxruntime.get_available_providers()


@cache
def _load_cuda_libraries() -> None:
    """The copies of CUDA and cuDNN that pip installs are not on the loader's path."""
    with redirect_stdout(sys.stderr):  # it prints what it misses, and predictions may be going to stdout
        onnxruntime.preload_dlls()


def open_session(graph: bytes, device: str, threads: int = 1) -> onnxruntime.InferenceSession:
    """Whole batches in parallel scale better than single operators, so most sessions have one thread."""
    if device == "cuda":
        _load_cuda_libraries()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # which would take other sessions' cores
    options.enable_mem_pattern = False  # it plans anew for each shape, and shapes rarely repeat
    options.log_severity_level = 3
    providers = [_CUDA, _CPU] if device == "cuda" else [_CPU]
    # With its fallback, a session that fails on the GPU prints to stdout and goes on with the CPU.
    return onnxruntime.InferenceSession(graph, options, providers, enable_fallback=0)


def device_in_use(session: onnxruntime.InferenceSession) -> str:
    return "cuda" if _CUDA in session.get_providers() else "cpu"


def cuda_fault() -> str | None:
    """Run a matrix product on the GPU. Gives what is wrong and how to mend it, or None if it ran there."""
    if not has_cuda():
        return "This onnxruntime has no CUDA provider: pip uninstall onnxruntime && pip install onnxruntime-gpu"
    try:
        session = open_session(_SQUARE, "cuda")
        session.run(None, {"x": np.ones((2, 2), np.float32)})
    except Exception as error:  # ONNX Runtime's errors have no base class of their own
        return f"ONNX Runtime's CUDA provider fails: {' '.join(str(error).split())}"
    if device_in_use(session) != "cuda":
        return "ONNX Runtime cannot load CUDA or cuDNN: pip install 'onnxruntime-gpu[cuda,cudnn]'"
    return None


def best_device(device: str = "auto") -> str:
    """`auto` is a GPU where ONNX Runtime can run on one."""
    fault = None if device == "cpu" else cuda_fault()
    if fault and device == "cuda":
        raise NersysError(f"ONNX Runtime cannot use a GPU here. {fault}")
    return "cpu" if fault or device == "cpu" else "cuda"


def on_best_device[M](device: str, threads: int | None, build: Callable[[str], M]) -> M:
    if device not in ("auto", "cpu", "cuda") or (threads is not None and threads < 1):
        raise NersysError(
            f"Expected a device of auto, cpu or cuda and 1 or more threads, found {device!r} and {threads}."
        )
    return build(best_device(device))


def in_threads[T, U](work: Callable[[Sequence[T]], list[U]], texts: Sequence[T], threads: int) -> list[U]:
    fewest, most = _TEXTS_A_THREAD
    size = min(max(fewest, -(-len(texts) // threads)), most)
    if len(texts) <= size:
        return work(texts)
    with ThreadPoolExecutor(threads) as pool:
        parts = pool.map(work, (texts[i : i + size] for i in range(0, len(texts), size)))
        return list(itertools.chain.from_iterable(parts))
