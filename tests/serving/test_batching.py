import asyncio
import json
import random
import threading

import pytest

from nersys.serving.batching import Batcher
from nersys.serving.models import Served


class Echo(Served):
    """A model that answers with the text, fails on "bad", and holds long texts until it is released."""

    device = "cpu"

    def __init__(self, is_quick):
        self.is_quick, self.batches, self.released = is_quick, [], threading.Event()

    def size(self, text):
        return len(text)

    def answer(self, texts):
        self.batches.append(texts)
        if "bad" in texts:
            raise ValueError("bad")
        assert all(len(text) < 5000 for text in texts) or self.released.wait(30)
        return [{"text": text} for text in texts]


@pytest.fixture(params=[True, False], ids=["inline", "in threads"])
def batcher(request):
    return Batcher(Echo(request.param), 1, lambda *_: None)


async def ask(batcher, texts):
    return [result["text"] for result in json.loads(b"[%s]" % await batcher.answer(texts))]


def test_requests_of_every_size_get_their_own_results_in_order(batcher):
    rng = random.Random(0)
    counts = rng.choices([0, 1, 1, 2, 30, 1000], k=200)
    requests = [[f"{i}.{j}" * rng.choice([0, 1, 9]) for j in range(count)] for i, count in enumerate(counts)]

    async def together():
        return await asyncio.gather(*(ask(batcher, texts) for texts in requests))

    assert asyncio.run(together()) == requests
    assert max(sum(map(len, batch)) for batch in batcher.model.batches) <= 4096


def test_requests_that_arrive_together_share_a_batch(batcher):
    async def together():
        await asyncio.gather(*(ask(batcher, [str(i)]) for i in range(32)))

    asyncio.run(together())
    assert batcher.model.batches == [[str(i) for i in range(32)]]


def test_a_small_request_does_not_wait_for_a_large_one(batcher):
    async def both():
        large = asyncio.create_task(ask(batcher, ["长" * 10_000] * 3))
        while not batcher.model.batches:
            await asyncio.sleep(0.001)
        assert (await ask(batcher, ["短"]), large.done()) == (["短"], False)
        batcher.model.released.set()
        assert len(await large) == 3

    asyncio.run(both())


def test_a_failed_batch_and_a_cancelled_request_leave_the_rest_working(batcher):
    async def scenario():
        with pytest.raises(ValueError, match="bad"):
            await ask(batcher, ["bad"])
        cancelled = asyncio.create_task(ask(batcher, ["gone"]))
        await asyncio.sleep(0)
        cancelled.cancel()
        return await ask(batcher, ["next"])

    assert asyncio.run(scenario()) == ["next"]
