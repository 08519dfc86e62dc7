"""The routes of a served model, as a plain ASGI application. A framework would cost more a request than the model."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from prometheus_client import Metric
from pydantic import ValidationError

from nersys.errors import NersysError
from nersys.formats.jsonl import dumps
from nersys.serving import metrics
from nersys.serving.batching import Batcher
from nersys.serving.models import Refusal, Served, ServedLinker
from nersys.serving.schema import MAX_BYTES, Health, Texts, Titles, openapi

type Message = Mapping[str, Any]
type Receive = Callable[[], Awaitable[Message]]


class Reply(NamedTuple):
    status: int
    body: bytes
    content_type: bytes = b"application/json"
    headers: tuple[tuple[bytes, bytes], ...] = ()


def _problem(status: int, detail: str, *headers: tuple[bytes, bytes]) -> Reply:
    return Reply(status, dumps({"detail": detail}), headers=headers)


async def _read_body(receive: Receive) -> bytearray:
    """It stops once the body is over the limit."""
    body, more = bytearray(), True
    while more and len(body) <= MAX_BYTES:
        message = await receive()
        body += message.get("body", b"")
        more = message.get("more_body", False)
    return body


class Application:
    def __init__(self, model: Served, threads: int, max_queue: int) -> None:
        self.metrics, self._threads, self._max_queue = metrics.Metrics(), threads, max_queue
        self._queued = 0
        self._refused: str | None = None
        self._batcher = self._batcher_for(model)
        self._routes: dict[str, tuple[tuple[str, ...], Callable[[Receive], Awaitable[Reply]]]] = {
            "/predict": (("POST",), self._predict),
            "/health": (("GET", "HEAD"), self._health),
            "/metrics": (("GET", "HEAD"), self._metrics),
            "/openapi.json": (("GET", "HEAD"), self._openapi),
            "/": (("GET", "HEAD"), self._page),
        }

    @property
    def model(self) -> Served:
        return self._batcher.model

    def _batcher_for(self, model: Served) -> Batcher:
        self.metrics.add_model(model)
        return Batcher(model, self._threads, self.metrics.observe)

    def take(self, found: Served | Refusal) -> None:
        """Answer later requests with another model. Those under way end with the one they began with."""
        old = self.model
        self._refused = found.reason if isinstance(found, Refusal) else None
        if isinstance(found, Refusal):
            self.metrics.refusals.inc()
        elif found is not old:
            self.metrics.replicas.labels(old.id).set(0)
            self._batcher = self._batcher_for(found)

    async def collect_metrics(self) -> Iterable[Metric]:
        return self.metrics.collect()

    async def __call__(self, scope: Message, receive: Receive, send: Callable[[Message], Awaitable[None]]) -> None:
        if scope["type"] == "lifespan":
            for _ in ("startup", "shutdown"):
                await send({"type": f"{(await receive())['type']}.complete"})
            return
        methods, route = self._routes.get(scope["path"], ((), None))
        if route is None:
            reply = _problem(404, f"There is no such route. The routes are {', '.join(self._routes)}.")
        elif scope["method"] not in methods:
            reply = _problem(405, f"This route takes {methods[0]}.", (b"allow", ", ".join(methods).encode()))
        else:
            reply = await route(receive)
        headers = [(b"content-type", reply.content_type), (b"content-length", b"%d" % len(reply.body)), *reply.headers]
        await send({"type": "http.response.start", "status": reply.status, "headers": headers})
        await send({"type": "http.response.body", "body": reply.body})

    async def _predict(self, receive: Receive) -> Reply:
        body, started = await _read_body(receive), time.perf_counter()
        if len(body) > MAX_BYTES:
            reply = _problem(413, f"The body is over {MAX_BYTES:,} bytes. Send fewer titles.")
        elif self._queued >= self._max_queue:
            reply = _problem(503, "The queue is full. Try again.", (b"retry-after", b"1"))
        else:
            self._count_queued(1)
            try:
                reply = await self._answer(body)
            finally:
                self._count_queued(-1)
        self.metrics.seconds(reply.status).observe(time.perf_counter() - started)
        return reply

    def _count_queued(self, change: int) -> None:
        self._queued += change
        self.metrics.queue.set(self._queued)

    async def _answer(self, body: bytearray) -> Reply:
        batcher = self._batcher  # which `take` may replace meanwhile
        model = batcher.model
        try:
            if isinstance(model, ServedLinker):
                results = await batcher.answer(
                    await asyncio.to_thread(model.parse, Texts.model_validate_json(body).texts)
                )
            else:
                results = await batcher.answer(Titles.model_validate_json(body).texts)
        except ValidationError as invalid:
            faults = (f"{'.'.join(map(str, e['loc'])) or 'body'}: {e['msg']}" for e in invalid.errors()[:3])
            return _problem(422, f'{"; ".join(faults)}. Send {{"texts": ["...", ...]}}.')
        except NersysError as problem:
            return _problem(422, str(problem))
        except Exception:
            logging.getLogger(__name__).exception("Model %s failed on a request", model.id)
            return _problem(500, "The model failed. The server's log says why.")
        return Reply(200, b'{"model":"%s","results":[%s]}' % (model.id.encode(), results))

    async def _health(self, _: Receive) -> Reply:
        model = self.model
        facts = Health(
            status="ok",
            model=model.id,
            device=model.device,
            labels=model.labels,
            attributes=list(model.attribute_names),
            refused=self._refused,
        )
        return Reply(200, dumps(facts))

    async def _metrics(self, _: Receive) -> Reply:
        return Reply(200, metrics.exposition(await self.collect_metrics()), metrics.CONTENT_TYPE)

    async def _openapi(self, _: Receive) -> Reply:
        return Reply(200, dumps(openapi(self.model.kind)))

    async def _page(self, _: Receive) -> Reply:
        page = (Path(__file__).parent / "page.html").read_text("utf-8").replace("KIND", self.model.kind)
        return Reply(200, page.encode(), b"text/html; charset=utf-8")
