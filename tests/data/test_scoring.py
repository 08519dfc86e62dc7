import random

import numpy as np
import pytest
from seqeval.metrics import classification_report

from nersys.data.checks import Contents, check
from nersys.data.mistakes import confusions, mistakes
from nersys.data.scoring import bootstrap, f1_of, latency_penalty, score
from nersys.data.spans import Record, Span
from nersys.formats.tags import tags_to_spans


@pytest.mark.parametrize("prefixes", ["BI", "BIES"])
@pytest.mark.parametrize("seed", range(10))
def test_scores_equal_seqeval_even_on_broken_tags(seed, prefixes):
    rng = random.Random(seed)
    tags = ["O", "O", *(f"{prefix}-{label}" for prefix in prefixes for label in "abc")]
    gold = [rng.choices(tags, k=rng.randint(1, 25)) for _ in range(40)]
    predicted = [[tag if rng.random() < 0.8 else rng.choice(tags) for tag in title] for title in gold]
    theirs = classification_report(gold, predicted, output_dict=True, zero_division=0)
    ours = score(*([tags_to_spans(title)[0] for title in side] for side in (gold, predicted)))
    for name, scores in [("micro avg", ours), *ours["per_type"].items()]:
        wanted = [theirs[name][key] for key in ("precision", "recall", "f1-score", "support")]
        assert [scores[key] for key in ("precision", "recall", "f1", "support")] == pytest.approx(wanted)


@pytest.mark.parametrize(("gold", "predicted"), [([], []), ([Span(0, 1, "a")], []), ([], [Span(0, 1, "a")])])
def test_nothing_to_count_scores_zero(gold, predicted):
    scores = score([gold], [predicted])
    assert (scores["precision"], scores["recall"], scores["f1"]) == (0, 0, 0)


def test_the_bootstrap_equals_resampling_titles():
    rng = np.random.default_rng(0)
    gold = rng.integers(1, 9, 300)
    ours, theirs = (np.stack([rng.binomial(gold, p), gold, gold], axis=1) for p in (0.8, 0.7))
    samples = rng.integers(300, size=(4000, 300))
    gains = f1_of(ours[samples].sum(axis=1)) - f1_of(theirs[samples].sum(axis=1))
    interval = bootstrap(ours, theirs)
    assert interval.value == pytest.approx(f1_of(ours.sum(axis=0)) - f1_of(theirs.sum(axis=0)))
    assert interval[1:] == pytest.approx(np.quantile(gains, [0.025, 0.975]), abs=0.004)
    assert bootstrap(ours, ours) == (0, 0, 0)


def test_the_latency_penalty():
    assert [latency_penalty(ms) for ms in (10, 360, 560, 9000)] == pytest.approx([1, 1, 0.9, 0])


def test_each_kind_of_mistake():
    gold = [Span(0, 2, "a"), Span(2, 4, "a"), Span(5, 8, "b"), Span(10, 12, "b")]
    predicted = [Span(0, 2, "a"), Span(2, 4, "b"), Span(5, 7, "b"), Span(7, 8, "b"), Span(13, 14, "a")]
    assert [mistake.kind for mistake in mistakes(gold, predicted)] == ["type", "boundary", "missed", "spurious"]
    assert confusions([gold], [predicted]) == {("a", "b"): 1}


def test_check_finds_leaks_conflicts_overlaps_and_new_types():
    brand = (Span(0, 4, "brand"),)
    train = [Record("SONY耳机", brand), Record("sony 耳机", brand), Record("华为手机", brand), Record("华为手机", ())]
    dev = [Record("ＳＯＮＹ耳机", (Span(0, 4, "brand"), Span(2, 6, "product"))), Record("小米")]
    found = check({"train": Contents(train, {}), "dev": Contents(dev, {})})
    assert (found["records"], found["entities"]) == (6, 5)
    assert found["overlap"] == [{"file": "dev", "also_in": "train", "records": 1, "share": 0.5}]
    first, second = found["files"]
    assert (first["duplicates"], first["conflict_examples"], first["rare_types"]) == (2, ["华为手机"], ["brand"])
    assert second["overlapping_entities"] == 1
    assert "dev: types that train lacks: product" in found["warnings"]
