"""The choice of a device, with a stand-in for a GPU build of ONNX Runtime."""

import onnxruntime
import pytest

from nersys.errors import NersysError
from nersys.inference import sessions

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"


@pytest.fixture
def gpu(monkeypatch):
    """As the real one, it lists CUDA regardless, and opens a session on the CPU if the libraries are not loaded."""
    state = {"installed": True, "loaded": False, "fault": None}

    def preload():
        state["loaded"] = state["installed"]
        print("Failed to load libcudnn")

    class Session(onnxruntime.InferenceSession):
        def __init__(self, graph, options, providers, **settings):
            self.on = providers if state["loaded"] else [CPU]
            super().__init__(graph, options, [CPU], **settings)

        def get_providers(self):
            return self.on

        def run(self, *arguments):
            if state["fault"]:
                raise RuntimeError(state["fault"])
            return super().run(*arguments)

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA, CPU])
    monkeypatch.setattr(onnxruntime, "preload_dlls", preload)
    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    sessions._load_cuda_libraries.cache_clear()
    yield state
    sessions._load_cuda_libraries.cache_clear()


def test_the_libraries_are_loaded_before_the_first_session_and_stdout_stays_clean(gpu, capsys):
    assert (sessions.cuda_fault(), sessions.best_device(), sessions.best_device("cpu")) == (None, "cuda", "cpu")
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(("state", "said"), [({"installed": False}, "cuDNN"), ({"fault": "old\ndriver"}, "old driver")])
def test_a_listed_provider_that_does_not_run_is_a_fault(gpu, state, said):
    gpu.update(state)
    assert said in sessions.cuda_fault()
    assert sessions.best_device() == "cpu"
    with pytest.raises(NersysError, match=said):
        sessions.best_device("cuda")


def test_a_session_never_moves_to_the_cpu_by_itself():
    assert sessions.open_session(sessions._SQUARE, "cpu")._enable_fallback is False
