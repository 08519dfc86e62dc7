"""The HTTP interface of a served model: its routes and its limits."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import BaseModel, Field, ValidationError

import nersys
from nersys.errors import NersysError
from nersys.formats.jsonl import dumps
from nersys.inference.linking.linker import Linker
from nersys.inference.predictor import Predictor

MAX_TEXTS, MAX_CHARACTERS, MAX_MENTIONS, MAX_BYTES = 1000, 10_000, 10_000, 2**20
type Predict = Callable[[list[Any]], Awaitable[list[Any]]]
Text = Annotated[str, Field(max_length=MAX_CHARACTERS)]


class Titles(BaseModel):
    texts: Annotated[list[Text], Field(max_length=MAX_TEXTS)]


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


class Texts(BaseModel):
    """Records in DuEL's shape or, if the linker has an NER model, strings."""

    texts: Annotated[list[dict[str, Any] | Text], Field(max_length=MAX_TEXTS)]


class Option(BaseModel):
    kb_id: str
    name: str
    score: float


class Link(BaseModel):
    mention: str
    offset: str
    kb_id: str
    candidates: list[Option]
    nil_score: float


class Linked(BaseModel):
    text: str
    mention_data: list[Link]


class Links(BaseModel):
    results: list[Linked]


def _route(body: type[BaseModel], reply: type[BaseModel]) -> dict[str, Any]:
    return {
        "response_model": reply,
        "openapi_extra": {
            "requestBody": {"required": True, "content": {"application/json": {"schema": body.model_json_schema()}}}
        },
        "responses": {
            413: {"description": f"The body is over {MAX_BYTES:,} bytes"},
            422: {"description": "The body is malformed, or over a limit on its titles"},
            503: {"description": "The queue is full; try again"},
        },
    }


async def _answer(body: bytearray, predict: Predict, model: Predictor | Linker) -> list[Any]:
    if isinstance(model, Predictor):
        titles = Titles.model_validate_json(body).texts
        return [{"text": text, "entities": found} for text, found in zip(titles, await predict(titles), strict=True)]
    # Checked before they join a batch, where a bad one would fail other clients' requests.
    texts = await asyncio.to_thread(model.parse, Texts.model_validate_json(body).texts)
    if sum(len(text.document.spans) for text in texts) > MAX_MENTIONS:
        raise NersysError(f"There are over {MAX_MENTIONS:,} mentions. Send fewer.")
    return await predict(texts)


def build_api(predict: Predict, model: Predictor | Linker) -> FastAPI:
    # FastAPI's own documentation pages load scripts from the internet.
    api = FastAPI(title="nersys", version=nersys.__version__, docs_url=None, redoc_url=None)
    kind = "ner" if isinstance(model, Predictor) else "chain" if model.ner else "link"
    page = (Path(__file__).parent / "page.html").read_text("utf-8").replace("KIND", kind)

    @api.post("/predict", **(_route(Titles, Results) if kind == "ner" else _route(Texts, Links)))
    async def predict_titles(request: Request) -> Response:
        """The entities or links of each title, in the order given. Offsets are half-open code points."""
        body = bytearray()
        async for part in request.stream():
            body += part
            if len(body) > MAX_BYTES:
                return JSONResponse({"detail": f"The body is over {MAX_BYTES:,} bytes. Send fewer titles."}, 413)
        try:
            results = await _answer(body, predict, model)
        except NersysError as problem:
            return JSONResponse({"detail": str(problem)}, 422)
        except ValidationError as invalid:
            error = invalid.errors()[0]
            where = ".".join(map(str, error["loc"])) or "body"
            return JSONResponse({"detail": f'{where}: {error["msg"]}. Send {{"texts": ["...", ...]}}.'}, 422)
        return Response(dumps({"results": results}), media_type="application/json")

    @api.get("/health")
    async def health() -> dict[str, Any]:
        return {"status": "ok", "labels": model.labels}

    @api.get("/", include_in_schema=False)
    async def try_it() -> HTMLResponse:
        return HTMLResponse(page)

    return api
