"""The shapes of requests and replies, and their OpenAPI description."""

from typing import Annotated, Any, TypedDict

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

import nersys
from nersys.inference.extractor import Prediction
from nersys.serving.models import Kind

MAX_TEXTS, MAX_CHARACTERS, MAX_BYTES = 1000, 10_000, 2**20
Text = Annotated[str, Field(max_length=MAX_CHARACTERS)]


class Titles(BaseModel):
    model_config = ConfigDict(extra="forbid")
    texts: Annotated[list[Text], Field(max_length=MAX_TEXTS)]


class Texts(BaseModel):
    """Records in DuEL's shape or, if the linker has an NER model, strings."""

    model_config = ConfigDict(extra="forbid", defer_build=True)
    texts: Annotated[list[dict[str, Any] | Text], Field(max_length=MAX_TEXTS)]


class Tagged(Prediction):
    text: str


class Results(TypedDict):
    model: str
    results: list[Tagged]


class Option(TypedDict):
    kb_id: str
    name: str
    score: float


class Link(TypedDict):
    mention: str
    offset: str
    kb_id: str
    candidates: list[Option]
    nil_score: float


class Linked(TypedDict):
    text: str
    mention_data: list[Link]


class Links(TypedDict):
    model: str
    results: list[Linked]


class Problem(TypedDict):
    detail: str


class Health(TypedDict):
    """`refused` says why the latest files were not taken up, if they were not."""

    status: str
    model: str
    device: str
    labels: list[str]
    attributes: list[str]
    refused: str | None


def openapi(kind: Kind) -> dict[str, Any]:
    components: dict[str, Any] = {}

    def content(shape: type) -> dict[str, Any]:
        schema = TypeAdapter(shape).json_schema(ref_template="#/components/schemas/{model}")
        components.update(schema.pop("$defs", {}))
        return {"content": {"application/json": {"schema": schema}}}

    body, reply = (Titles, Results) if kind == "ner" else (Texts, Links)
    problems = {
        "413": f"The body is over {MAX_BYTES:,} bytes",
        "422": "The body is malformed, has an unknown field, or is over a limit on its titles",
        "503": "The queue is full; try again",
    }
    predict = {
        "summary": "The entities or links of each title, in the order given. Offsets are half-open code points.",
        "requestBody": {"required": True, **content(body)},
        "responses": {
            "200": {"description": "The results, and the id of the model that gave them", **content(reply)},
            **{status: {"description": meaning, **content(Problem)} for status, meaning in problems.items()},
        },
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "nersys", "version": nersys.__version__},
        "paths": {
            "/predict": {"post": predict},
            "/health": {"get": {"responses": {"200": {"description": "The model in use", **content(Health)}}}},
            "/metrics": {"get": {"responses": {"200": {"description": "Metrics in Prometheus's text format"}}}},
        },
        "components": {"schemas": components},
    }
