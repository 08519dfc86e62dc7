import socket
import time

import psutil
import pytest

from nersys.cluster import runtime
from nersys.errors import NersysError
from tests.processes import running


@pytest.mark.parametrize("prefix", ["", "ray://"])
@pytest.mark.parametrize("port", ["closed", "silent"])
def test_an_address_that_nobody_answers_fails_soon(monkeypatch, port, prefix):
    assert runtime._JOIN_SECONDS < 30
    monkeypatch.setattr(runtime, "_JOIN_SECONDS", 0.2)
    monkeypatch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
    with socket.create_server(("127.0.0.1", 0)) as server:
        address, started = f"{prefix}127.0.0.1:{server.getsockname()[1]}", time.monotonic()
        if port == "closed":
            server.close()
        monkeypatch.setenv("RAY_ADDRESS", address)
        with pytest.raises(NersysError, match=f"RAY_ADDRESS={address}: No Ray answered"), runtime.connect():
            pass
    assert time.monotonic() - started < 30


def test_a_node_that_never_comes_up_is_tried_again_and_leaves_one_message_and_no_process(monkeypatch):
    before, seen = set(psutil.Process().children()), set()

    def not_registered(*_):
        seen.update(set(psutil.Process().children()) - before)
        raise RuntimeError("not yet")

    monkeypatch.setattr("ray._private.services.get_node", not_registered)
    monkeypatch.setattr(runtime, "_START_SECONDS", 0.3)
    with pytest.raises(NersysError, match=r"did not start in 2 tries\. Its node was not up"), runtime.connect():
        pass
    assert len(seen) >= 2 * 3
    deadline = time.monotonic() + 5
    while running(seen) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not running(seen)
