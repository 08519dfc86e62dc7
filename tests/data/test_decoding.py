import random

import pytest

from nersys.data.decoding import Decoder, learn_decoder
from nersys.data.spans import Span, SpanTable, count_overlaps


def decode(decoder, *candidates):
    return [entry[1:] for entry in decoder(SpanTable.of([(0, *c) for c in candidates]).sorted()).entries()]


def random_candidates(seed):
    rng = random.Random(seed)
    spans = {(rng.randrange(4), s := rng.randrange(20), s + rng.randint(1, 5), rng.randrange(3)) for _ in range(30)}
    return [(*span, rng.random()) for span in sorted(spans)]


@pytest.mark.parametrize("seed", range(30))
def test_without_rules_it_is_plain_nms(seed):
    kept = []
    for row, start, end, label, prob in sorted(random_candidates(seed), key=lambda c: -c[4]):
        if prob >= 0.3 and not any(r == row and s < end and start < e for r, s, e, _ in kept):
            kept.append((row, start, end, label))
    assert list(Decoder(0.3)(SpanTable.of(random_candidates(seed))).entries()) == sorted(kept)


@pytest.mark.parametrize("seed", range(30))
def test_entities_never_overlap_under_any_rule(seed):
    entities = Decoder(0.3, [0], [1], triples=True)(SpanTable.of(random_candidates(seed)))
    assert len(entities)
    assert not any(map(count_overlaps, entities.to_spans(4, "abc")))


def test_the_overlap_rules():
    rules = Decoder(0.4, longer=[0], shorter=[1], triples=True)
    assert decode(rules, (0, 2, 0, 0.9), (0, 4, 0, 0.5)) == [(0, 4, 0)]
    assert decode(rules, (0, 2, 1, 0.5), (0, 4, 1, 0.9)) == [(0, 2, 1)]
    assert decode(rules, (0, 2, 2, 0.5), (0, 4, 2, 0.9)) == [(0, 4, 2)]
    assert decode(rules, (0, 2, 2, 0.9), (2, 4, 2, 0.9), (0, 4, 2, 0.5)) == [(0, 4, 2)]
    assert decode(rules, (0, 1, 1, 0.5), (0, 3, 2, 0.6), (0, 4, 2, 0.9)) == [(0, 1, 1)]
    assert decode(rules, (0, 2, 0, 0.9), (2, 5, 0, 0.5)) == [(0, 2, 0), (2, 5, 0)]  # touching is no overlap
    assert count_overlaps([Span(0, 2, "a"), Span(2, 3, "a")]) == 0


def test_rules_are_learned_only_where_they_pay():
    candidates, gold = [], []
    for row in range(60):
        label = row % 3  # 0 should be long, 1 short, and for 2 the probability is right
        candidates += [(row, 0, 2, label, 0.9 if label == 0 else 0.5), (row, 0, 4, label, 0.7)]
        gold.append((row, 0, 2 if label == 1 else 4, label, 1))
    assert learn_decoder(SpanTable.of(candidates), SpanTable.of(gold), 0.4) == Decoder(0.4, [0], [1], False)
    assert learn_decoder(SpanTable.of(candidates[:6]), SpanTable.of(gold), 0.4) == Decoder(0.4)
