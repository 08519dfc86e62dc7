import itertools

import numpy as np
import pytest

from nersys.data.batching import Examples, Shards
from nersys.data.spans import SpanTable
from nersys.data.splits import assign_folds, hold_out
from nersys.data.tables import from_table, to_table
from nersys.data.tokenizer import Tokens, title_key
from nersys.data.windows import find_spans
from tests.helpers import LABELS, TITLES


def numbered(lengths, first=0):
    """Titles whose every token is the title's number."""
    lengths = np.array(lengths)
    return Tokens(np.repeat(np.arange(first, first + len(lengths)), lengths), lengths)


@pytest.mark.parametrize("seed", range(20))
def test_windows_give_every_span_exactly_once(seed):
    rng = np.random.default_rng(seed)
    size = 2 * int(rng.integers(4, 12))
    band = int(rng.integers(1, size // 2 + 1))
    lengths = rng.integers(0, 5 * size, 8)

    def every_span(ids, lengths):
        assert ids.shape[1] <= size
        spans = [(r, s, e) for r, n in enumerate(lengths) for s in range(n) for e in range(s + 1, min(s + band, n) + 1)]
        return SpanTable.of([(r, s, e, ids[r, s], 1) for r, s, e in spans])

    found = find_spans(numbered(lengths), every_span, size, band, batch_tokens=50)
    wanted = [(r, s, e, r) for r, n in enumerate(lengths) for s in range(n) for e in range(s + 1, min(s + band, n) + 1)]
    assert list(found.entries()) == wanted


def test_a_long_title_trains_on_all_its_entities():
    examples = Examples(Tokens(np.arange(100), np.array([100])), SpanTable.of([(0, s, s + 8, 0, 1) for s in range(93)]))
    batch = examples.batch(np.array([0]), window=16)
    assert set(batch.ids[batch.targets.row, batch.targets.start].tolist()) == set(range(93))
    assert (batch.targets.end <= batch.lengths[batch.targets.row]).all()


def test_each_epoch_sees_each_title_once_in_a_new_order_and_resumes_anywhere():
    shards = Shards([23, 9], lambda i: Examples(numbered(np.arange([23, 9][i]) % 7 + 1, first=23 * i)))
    steps = shards.steps_per_epoch(4)

    def titles(skip, count):
        return [batch.ids[:, 0].tolist() for batch in itertools.islice(shards.batches(4, 16, 0, skip), count)]

    both = titles(0, 2 * steps)
    assert sorted(itertools.chain(*both[:steps])) == sorted(itertools.chain(*both[steps:])) == list(range(32))
    assert both[:steps] != both[steps:]
    for skip in range(2 * steps):
        assert titles(skip, 2 * steps - skip) == both[skip:]


def test_copies_of_a_title_never_straddle_a_split():
    records = [*TITLES[:100], *(r._replace(text=f" {r.text.upper()}") for r in TITLES[:100])]
    folds = assign_folds(records, 5, seed=3)
    assert folds[:100].tolist() == folds[100:].tolist()
    assert np.bincount(folds).tolist() == [40] * 5
    train, dev = hold_out(records, 0.1, seed=3)
    assert len(dev) == 20
    assert not {title_key(r.text) for r in train} & {title_key(r.text) for r in dev}


def test_the_mean_counts_a_missing_span_as_zero():
    first, second = SpanTable.of([(0, 0, 2, 1, 0.8), (1, 0, 1, 0, 0.2)]), SpanTable.of([(0, 0, 2, 1, 0.4)])
    mean = SpanTable.mean([first, second], 2)
    assert list(mean.entries()) == [(0, 0, 2, 1), (1, 0, 1, 0)]
    assert mean.prob.tolist() == pytest.approx([0.6, 0.1])
    assert len(SpanTable.mean([SpanTable.of([])] * 2, 2)) == 0


@pytest.mark.parametrize("records", [TITLES[:20], [r._replace(spans=()) for r in TITLES[:3]]])
def test_span_tables_survive_arrow(records):
    spans = SpanTable.from_records(records, LABELS)
    texts, back = from_table(to_table([r.text for r in records], spans, LABELS), LABELS)
    assert texts == [r.text for r in records]
    assert back.to_spans(len(records), LABELS) == [list(r.spans) for r in records]
