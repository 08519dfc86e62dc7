"""`nersys serve` under load from this process: throughput, latency, and every reply checked against `nersys.load`."""

from __future__ import annotations

import asyncio
import socket
import subprocess
import sys
import time

import aiohttp
import numpy as np
import orjson

import nersys
from benchmarks.common import parser, report, titles

# Clients, titles a request, and titles in all.
LOADS = [(1, 1, 2_000), (64, 1, 10_000), (1, 32, 20_000), (64, 32, 100_000)]


async def load(url: str, texts: list[str], expected: dict[str, object], clients: int, size: int) -> list[str]:
    pending = (texts[i : i + size] for i in range(0, len(texts), size))
    replies, latencies = [], []

    async def client(session: aiohttp.ClientSession) -> None:
        for batch in pending:
            sent = time.perf_counter()
            async with session.post(url, data=orjson.dumps({"texts": batch})) as reply:
                replies.append((batch, reply.status, await reply.read()))
            latencies.append(1000 * (time.perf_counter() - sent))

    started = time.perf_counter()
    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(client(session) for _ in range(clients)))
    rate = len(texts) / (time.perf_counter() - started)
    wrong = sum(
        status != 200 or orjson.loads(body)["results"] != [{"text": text, "entities": expected[text]} for text in batch]
        for batch, status, body in replies
    )
    return [f"{rate:,.0f}", *(f"{ms:.1f}" for ms in np.percentile(latencies, [50, 99])), str(wrong)]


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--preset", default="cpu", help="of the run that benchmarks.accuracy left in WORK")
    args = arguments.parse_args()
    model, texts = args.work / args.preset / "model", titles(args.data, max(total for *_, total in LOADS))
    distinct = list(set(texts))
    expected = dict(zip(distinct, nersys.load(model).predict(distinct), strict=True))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    rows = [["Clients", "Titles a request", "Titles", "Titles/s", "p50 ms", "p99 ms", "Failed or wrong"]]
    with subprocess.Popen(
        [sys.executable, "-m", "nersys", "serve", model, f"--port={port}"], stdout=subprocess.PIPE
    ) as server:
        try:
            next(line for line in server.stdout if b"Serving on" in line)
            for clients, size, total in LOADS:
                found = asyncio.run(load(f"http://127.0.0.1:{port}/predict", texts[:total], expected, clients, size))
                rows.append([str(clients), str(size), f"{total:,}", *found])
        finally:
            server.terminate()
    report(rows)


if __name__ == "__main__":
    main()
