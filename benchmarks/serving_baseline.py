"""What a user would write in place of `nersys serve`: MODEL=RUN/model uvicorn benchmarks.serving_baseline:app"""

import os
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel

import nersys

app, model = FastAPI(), nersys.load(os.environ["MODEL"])


class Titles(BaseModel):
    texts: list[str]


def answer(body: Titles) -> dict[str, Any]:
    found = model.predict(body.texts)
    return {"results": [{"text": text, "entities": own} for text, own in zip(body.texts, found, strict=True)]}


app.post("/def/predict")(answer)  # as FastAPI's manual advises for blocking work, which it gives to a thread


@app.post("/async/predict")
async def on_the_event_loop(body: Titles) -> dict[str, Any]:
    """Faster, but one large request holds up all others."""
    return answer(body)
