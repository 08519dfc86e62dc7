"""Merging small requests into batches and cutting large ones into slices, so that neither waits for the other."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

from nersys.formats.jsonl import dumps
from nersys.serving.models import Result, Served

# In characters, with a few more for each title, since even an empty one is work.
_SMALL_REQUEST, _PER_TITLE = 1024, 8
_BATCH = {"cpu": 4096, "cuda": 32768}


class _Waiting(NamedTuple):
    texts: Sequence[Any]
    size: int
    reply: asyncio.Future[bytes]


class Batcher:
    """Answers requests with one model. Small and large requests have `threads` threads each."""

    def __init__(self, model: Served, threads: int, observe: Callable[[Served, Sequence[Result]], None]) -> None:
        self.model, self._threads, self._observe = model, threads, observe
        self._small, self._large = ThreadPoolExecutor(threads), ThreadPoolExecutor(threads)
        self._waiting: deque[_Waiting] = deque()
        self._batches = 0  # that are about to start, or running

    async def answer(self, texts: Sequence[Any]) -> bytes:
        """Their results as JSON, with commas between them."""
        sizes = [self.model.size(text) + _PER_TITLE for text in texts]
        if (size := sum(sizes)) > _SMALL_REQUEST:
            return await self._answer_in_slices(list(self._slices(texts, sizes)))
        loop = asyncio.get_running_loop()
        self._waiting.append(_Waiting(texts, size, reply := loop.create_future()))
        self._schedule(loop)
        return await reply

    def _run(self, requests: Sequence[Sequence[Any]]) -> list[bytes]:
        if not requests:
            return []
        results = self.model.answer([text for texts in requests for text in texts])
        self._observe(self.model, results)
        replies, start = [], 0
        for texts in requests:
            replies.append(dumps(results[start : (start := start + len(texts))])[1:-1])
        return replies

    def _slices(self, texts: Sequence[Any], sizes: Sequence[int]) -> Iterator[Sequence[Any]]:
        start = filled = 0
        for i, size in enumerate(sizes):
            if filled and filled + size > _BATCH[self.model.device]:
                yield texts[start:i]
                start, filled = i, 0
            filled += size
        yield texts[start:]

    async def _answer_in_slices(self, slices: Sequence[Sequence[Any]]) -> bytes:
        # A request has only a few slices in the pool's queue at a time, so that large requests take turns.
        loop, turns = asyncio.get_running_loop(), asyncio.Semaphore(self._threads)

        async def answer(texts: Sequence[Any]) -> bytes:
            async with turns:
                return (await loop.run_in_executor(self._large, self._run, [texts]))[0]

        return b",".join(await asyncio.gather(*map(answer, slices)))

    def _schedule(self, loop: asyncio.AbstractEventLoop) -> None:
        """A batch is whatever has arrived when the event loop next comes round, so a lone request never waits."""
        if self._waiting and self._batches < (1 if self.model.is_quick else self._threads):
            self._batches += 1
            loop.call_soon(self._start_batch, loop)

    def _start_batch(self, loop: asyncio.AbstractEventLoop) -> None:
        batch, room = [], _BATCH[self.model.device]
        while self._waiting and (room := room - self._waiting[0].size) >= 0:
            batch.append(self._waiting.popleft())
        run = partial(self._run, [request.texts for request in batch])
        if self.model.is_quick:
            self._finish_batch(loop, batch, run)
        else:
            running = loop.run_in_executor(self._small, run)
            running.add_done_callback(lambda done: self._finish_batch(loop, batch, done.result))
            self._schedule(loop)

    def _finish_batch(
        self, loop: asyncio.AbstractEventLoop, batch: Sequence[_Waiting], replies: Callable[[], list[bytes]]
    ) -> None:
        try:
            for (_, _, reply), answer in zip(batch, replies(), strict=True):
                if not reply.cancelled():
                    reply.set_result(answer)
        except Exception as error:
            for _, _, reply in batch:
                if not reply.done():
                    reply.set_exception(error)
        self._batches -= 1
        self._schedule(loop)
