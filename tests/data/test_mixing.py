import random

import numpy as np
import pytest

from nersys.data.mixing import best_weight, mix
from nersys.data.spans import SpanTable

PLACES = [(row, start, start + 2, label) for row in range(6) for start in range(3) for label in range(2)]


def table(probs):
    return SpanTable.of([(*place, prob) for place, prob in probs.items()])


def votes(rng):
    return {place: rng.random() for place in rng.sample(PLACES, 20)}


def plain_mix(first, second, weight):
    return {place: (1 - weight) * first.get(place, 0) + weight * second.get(place, 0) for place in first | second}


@pytest.mark.parametrize("seed", range(10))
def test_the_mixture_and_its_best_weight_match_a_plain_search(seed):
    rng = random.Random(seed)
    first, second, gold = votes(rng), votes(rng), dict.fromkeys(rng.sample(PLACES, 12), 1)
    mixed = mix(table(first), table(second), 0.3)
    assert dict(zip(mixed.entries(), mixed.prob, strict=True)) == pytest.approx(plain_mix(first, second, 0.3))

    def error(weight):
        probs = plain_mix(first, second, weight)
        return sum((probs.get(place, 0) - gold.get(place, 0)) ** 2 for place in PLACES)

    wanted = min(np.linspace(0, 1, 201), key=error)
    assert best_weight(table(first), table(second), table(gold)) == pytest.approx(wanted, abs=0.005)


def test_a_model_that_finds_nothing_gets_no_vote_even_where_half_would_keep_f1():
    gold, nothing = table(dict.fromkeys(PLACES[:5], 1)), table({})
    assert best_weight(gold.times(0.99), nothing, gold) == 0
    assert best_weight(nothing, gold.times(0.99), gold) == 1
    assert best_weight(nothing, nothing, nothing) == 0
