"""The HTTP interface of a served model: its routes and its limits."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any

import orjson
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import BaseModel, Field, ValidationError

import nersys
from nersys.data.spans import Entity

MAX_TEXTS, MAX_CHARACTERS, MAX_BYTES = 1000, 10_000, 2**20
Predict = Callable[[list[str]], Awaitable[list[list[Entity]]]]


class Titles(BaseModel):
    texts: Annotated[list[Annotated[str, Field(max_length=MAX_CHARACTERS)]], Field(max_length=MAX_TEXTS)]


class Found(BaseModel):
    start: int
    end: int
    label: str
    text: str
    score: float


class Tagged(BaseModel):
    text: str
    entities: list[Found]


class Results(BaseModel):
    results: list[Tagged]


_PREDICT: dict[str, Any] = {
    "response_model": Results,
    "openapi_extra": {
        "requestBody": {"required": True, "content": {"application/json": {"schema": Titles.model_json_schema()}}}
    },
    "responses": {
        413: {"description": f"The body is over {MAX_BYTES:,} bytes"},
        422: {"description": "The body is malformed, or over a limit on its titles"},
        503: {"description": "The queue is full; try again"},
    },
}


def build_api(predict: Predict, labels: list[str]) -> FastAPI:
    # FastAPI's own documentation pages load scripts from the internet.
    api = FastAPI(title="nersys", version=nersys.__version__, docs_url=None, redoc_url=None)
    page = (Path(__file__).parent / "page.html").read_text("utf-8")

    @api.post("/predict", **_PREDICT)
    async def predict_titles(request: Request) -> Response:
        """The entities of each title, in the order given. Offsets are half-open code points."""
        body = bytearray()
        async for part in request.stream():
            body += part
            if len(body) > MAX_BYTES:
                return JSONResponse({"detail": f"The body is over {MAX_BYTES:,} bytes. Send fewer titles."}, 413)
        try:
            texts = Titles.model_validate_json(body).texts
        except ValidationError as invalid:
            error = invalid.errors()[0]
            where = ".".join(map(str, error["loc"])) or "body"
            return JSONResponse({"detail": f'{where}: {error["msg"]}. Send {{"texts": ["...", ...]}}.'}, 422)
        results = [{"text": text, "entities": found} for text, found in zip(texts, await predict(texts), strict=True)]
        return Response(orjson.dumps({"results": results}), media_type="application/json")

    @api.get("/health")
    async def health() -> dict[str, Any]:
        return {"status": "ok", "labels": labels}

    @api.get("/", include_in_schema=False)
    async def try_it() -> HTMLResponse:
        return HTMLResponse(page)

    return api
