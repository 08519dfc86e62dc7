import numpy as np
import pytest

from nersys.data.calibration import LEVELS, calibrate, calibration_error, outcomes, uncalibrated
from nersys.data.spans import Record, Span, SpanTable

THRESHOLD = 0.45


def entities(count, truth, seed):
    """Eight a title, each right with the chance that `truth` gives for its probability."""
    rng = np.random.default_rng(seed)
    probs = (1 - (1 - THRESHOLD) * rng.random(count) ** 3).astype(np.float32)
    zeros = np.zeros(count, np.int64)
    return SpanTable(np.arange(count) // 8, zeros, zeros + 1, zeros, probs), rng.random(count) < truth(probs)


def overconfident(probs):
    return 0.95 * probs**1.4


def test_the_error_is_the_weighted_mean_of_each_bins_gap():
    scores, right = np.array([0.55, 0.55, 0.95, 0.95, 0.95, 1.0]), np.array([1, 1, 1, 1, 0, 1], bool)
    assert calibration_error(scores, right) == pytest.approx(2 / 6 * 0.45 + 4 / 6 * (3.85 / 4 - 0.75))


@pytest.mark.parametrize("truth", [overconfident, lambda probs: probs**0.4], ids=["overconfident", "underconfident"])
def test_scores_come_true_on_other_titles_and_keep_their_order_and_the_threshold(truth):
    scores, (table, right) = calibrate(*entities(8000, truth, 0), THRESHOLD), entities(20_000, truth, 1)
    after = scores[(table.prob * LEVELS).round().astype(int)]
    assert calibration_error(after, right) < 0.02 < 0.05 < calibration_error(table.prob, right)
    assert (np.diff(scores) >= 0).all()
    assert scores[-1] <= 1
    assert np.array_equal(scores >= THRESHOLD, uncalibrated() >= THRESHOLD)


@pytest.mark.parametrize("count", [0, 1, 7, 40, 400, 4000])
def test_honest_scores_are_left_alone(count):
    for seed in range(10):
        assert np.array_equal(calibrate(*entities(count, lambda probs: probs, seed), THRESHOLD), uncalibrated())


def test_partial_labels_judge_only_the_types_that_they_are_whole_for():
    spans = (Span(0, 1, "brand"),)
    gold = [Record("甲乙", spans), Record("甲乙", spans, True), Record("甲乙", spans, True, ("colour",))]
    found = SpanTable.of([(row, i, i + 1, i, 0.9) for row in range(4) for i in range(2)])
    known, right = outcomes(found, gold, ["brand", "colour"])
    assert (known.row.tolist(), known.label.tolist(), right.tolist()) == ([0, 0, 2], [0, 1, 1], [True, False, False])
