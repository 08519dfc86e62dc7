import random

import pytest

from nersys.data.scoring import score
from nersys.data.spans import Span, SpanTable
from nersys.data.tradeoff import curves
from nersys.report.pages import TEMPLATES
from nersys.report.tradeoff import tradeoff_section

LABELS = ["<b>", "_$x$", "unused"]


def test_each_point_of_a_curve_equals_scoring_at_its_threshold():
    rng = random.Random(0)
    found = SpanTable.of([(row, i, i + 1, i % 2, round(rng.random(), 2)) for row in range(60) for i in range(4)])
    gold = found[found.prob > [rng.random() / 2 for _ in found.row]].to_spans(60, LABELS)
    gold[0].append(Span(8, 9, LABELS[0]))
    by_type = curves(gold, found, LABELS)
    assert by_type.keys() == set(LABELS[:2])
    for label, curve in by_type.items():
        for point in curve:
            scores = score(gold, found[found.prob > point["threshold"] - 1e-5].to_spans(60, LABELS))["per_type"][label]
            assert (point["precision"], point["recall"]) == pytest.approx((scores["precision"], scores["recall"]))
    page = TEMPLATES.get_template("tradeoff.html").render(tradeoff=tradeoff_section(by_type))
    assert "<svg" in page and page.count("_$x$") == 2 and "<b>" not in page
