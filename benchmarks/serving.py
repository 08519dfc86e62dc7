"""`nersys serve` beside FastAPI and uvicorn around `nersys.load`, taking turns under load from wrk on loopback."""

from __future__ import annotations

import argparse
import itertools
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import orjson
import psutil

import nersys
from nersys.formats.reading import read_rows
from nersys.serving.schema import MAX_BYTES, MAX_CHARACTERS
from nersys.terminal import show_table

# It sends the lines of a file in turn, and prints the requests, the failures, the duration, p50 and p99 (microseconds).
WRK_SCRIPT = """
local requests, at = {}, 0
function init(args)
  for line in io.lines(args[1]) do
    requests[#requests + 1] = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, line)
  end
end
function request() at = at % #requests + 1; return requests[at] end
function done(all, latency)
  local e = all.errors
  print(all.requests, e.connect + e.read + e.write + e.status + e.timeout, all.duration,
        latency:percentile(50), latency:percentile(99))
end
"""


class Server(NamedTuple):
    process: psutil.Popen
    url: str
    start_seconds: float

    def cpu_seconds(self) -> float:
        return sum(self.process.cpu_times()[:2])


def post(url: str, texts: Sequence[str]) -> list[object]:
    request = urllib.request.Request(url, orjson.dumps({"texts": texts}), {"Content-Type": "application/json"})
    with urllib.request.urlopen(request) as reply:
        return orjson.loads(reply.read())["results"]


@contextmanager
def started(arguments: Sequence[str], route: str, model: str) -> Iterator[Server]:
    """Its start lasts until its first answer."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command, url = [sys.executable, "-m", *arguments, f"--port={port}"], f"http://127.0.0.1:{port}{route}"
    began = time.perf_counter()
    with psutil.Popen(command, env={**os.environ, "MODEL": model}, stdout=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with suppress(OSError):
                    post(url, ["华为手机"])
                    break
                time.sleep(0.02)
            yield Server(process, url, time.perf_counter() - began)
        finally:
            process.terminate()


def load(server: Server, folder: Path, bodies: str, connections: int, seconds: int) -> dict[str, float]:
    flags = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=60s", f"--script={folder / 'wrk.lua'}"]
    before = server.cpu_seconds()
    output = subprocess.check_output(["wrk", *flags, server.url, "--", folder / bodies], text=True)
    requests, failed, duration, p50, p99 = map(float, output.splitlines()[-1].split())
    assert not failed, output
    cpu = server.cpu_seconds() - before
    return {"rate": 1e6 * requests / duration, "cpu rate": requests / cpu, "p50": p50 / 1000, "p99": p99 / 1000}


def beside_the_largest(server: Server, largest: Sequence[str], texts: Sequence[str]) -> dict[str, float]:
    """One-title requests for as long as the largest request runs, each sent 5 ms after the last was answered."""
    waits = []
    with ThreadPoolExecutor(1) as pool:
        body = orjson.dumps({"texts": largest})
        request = urllib.request.Request(server.url, body, {"Content-Type": "application/json"})
        began, large = time.perf_counter(), pool.submit(lambda: urllib.request.urlopen(request).read())
        for text in itertools.takewhile(lambda _: not large.done(), itertools.cycle(texts)):
            time.sleep(0.005)
            sent = time.perf_counter()
            post(server.url, [text])
            waits.append(1000 * (time.perf_counter() - sent))
        large.result()
    return {"p99": sorted(waits)[int(0.99 * len(waits))], "seconds": time.perf_counter() - began}


def measure(server: Server, folder: Path, texts: Sequence[str], seconds: int) -> dict[str, float]:
    # The most characters that a request can hold: long titles of the titles' Latin letters, digits and spaces.
    latin = "".join(itertools.islice(filter(str.isascii, itertools.cycle("".join(texts))), MAX_CHARACTERS))
    latin = latin.replace('"', " ").replace("\\", " ")
    many, one = load(server, folder, "1", 32, seconds), load(server, folder, "1", 1, seconds)
    batches = load(server, folder, "32", 8, seconds)
    beside = beside_the_largest(server, [latin] * (MAX_BYTES // (MAX_CHARACTERS + 3)), texts)
    return {
        "One title, 32 connections: requests/s": many["rate"],
        "The same, for each CPU second of the server": many["cpu rate"],
        "The same: p99, ms": many["p99"],
        "One title, one connection: p50, ms": one["p50"],
        "32 titles, 8 connections: titles/s": 32 * batches["rate"],
        "One title beside the largest request: p99, ms": beside["p99"],
        "The largest request, s": beside["seconds"],
    }


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("model")
    arguments.add_argument("titles")
    arguments.add_argument("--rounds", type=int, default=5, help="each figure is their median")
    arguments.add_argument("--seconds", type=int, default=2, help="of each load")
    args = arguments.parse_args()
    texts = [row.text for row in itertools.islice(read_rows(args.titles), 2048)]
    expected = nersys.load(args.model).predict(texts[:200])
    uvicorn = ["uvicorn", "benchmarks.serving_baseline:app", "--log-level=warning", "--no-access-log"]
    sides = {
        "nersys serve": (["nersys", "serve", args.model], "/predict"),
        "FastAPI, def": (uvicorn, "/def/predict"),
        "FastAPI, async def": (uvicorn, "/async/predict"),
    }
    figures: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch)).joinpath("wrk.lua").write_text(WRK_SCRIPT)
        for size in (1, 32):
            bodies = (orjson.dumps({"texts": batch}) for batch in itertools.batched(texts, size, strict=False))
            (folder / str(size)).write_bytes(b"\n".join(bodies))
        for turn, (name, side) in itertools.product(range(args.rounds), sides.items()):
            with started(*side, args.model) as server:
                found = {"Start to the first answer, s": server.start_seconds, "The same, CPU s": server.cpu_seconds()}
                assert [post(server.url, [text])[0]["entities"] for text in texts[:200]] == expected
                found["Memory, MB"] = server.process.memory_info().rss / 1e6
                found |= measure(server, folder, texts, args.seconds)
                found["Memory after those loads, MB"] = server.process.memory_info().rss / 1e6
                if turn == 0:
                    before = server.cpu_seconds()
                    time.sleep(10)
                    found["Idle, % of a core"] = 10 * (server.cpu_seconds() - before)
            for figure, value in found.items():
                figures[figure][name].append(value)

    def cell(values: Sequence[float]) -> str:
        return f"{median:,.0f}" if (median := statistics.median(values)) >= 100 else f"{median:.2f}"

    show_table([["", *sides], *([figure, *map(cell, by_side.values())] for figure, by_side in figures.items())])


if __name__ == "__main__":
    main()
