import re

import pytest

from nersys.data.checks import Contents, check
from nersys.data.spans import Record, Span, SpanTable
from nersys.ner.report import run_page
from nersys.report.pages import check_page
from nersys.report.summary import search_line, summary_rows
from tests.processes import open_in_browser

MARKUP = "<script>document.title='ran'</script><img src=x>"
LABEL = "品牌<b>$x$"
DEV = [Record(f"华为手机{MARKUP}", (Span(0, 2, LABEL), Span(2, 4, "产品")))]
FOUND = check({"训练<i>.txt": Contents([*DEV, Record(DEV[0].text)], {})})


def results():
    history = [{"step": step, "loss": 1 / step, "f1": step / 10} for step in (1, 2)]
    model = {"f1": 0.5, "bytes": 10**6, "titles_a_second": 10, "history": history}
    trials = [
        {"number": n, "state": "COMPLETE", "f1": 0.5, "params": {"train.lr": 0.1}, "error": None} for n in range(2)
    ]
    tune = {"trials": trials, "winner": 0, "challenger": 1, "default": {}, "importances": {"train.lr": 1.0}}
    folds = [{**model, "held_out_f1": 0.5, "held_out_interval": [0.4, 0.6]}] * 2
    return {
        "data": {"check": FOUND, "notes": [MARKUP], "counts": {"train": 9, "dev": 1, "unlabeled": 0}},
        "tune": {**tune, "gain": {"value": 0.0, "low": -0.1, "high": 0.1}},
        "folds": {"folds": folds, "out_of_fold_f1": 0.5, "ensemble_f1": 0.5},
        "finetuned": {**model, "f1": 0.61, "weight": 0.4, "ensemble_f1": 0.72},
        "student": model,
    }


PREDICTED = [DEV[0]._replace(spans=(Span(0, 2, "产品"),))]
LABELS = sorted({span.label for record in DEV + PREDICTED for span in record.spans})
PAGES = {
    "check": lambda: check_page(FOUND),
    "run": lambda: run_page(results(), DEV, SpanTable.from_records(PREDICTED, LABELS), LABELS),
}


@pytest.mark.parametrize("name", PAGES)
def test_pages_load_nothing_and_keep_text_as_text(name):
    page = PAGES[name]()
    assert not re.search(r"<(script|img|link|i>\.txt|b>\$)", page)
    assert not re.search(r'(src|href)="[^#]', page)
    assert "&lt;script&gt;" in page
    assert all(title in page for title in ("Text length", "Entity length", "Label frequency"))


def test_the_report_in_a_browser(tmp_path):
    (tmp_path / "report.html").write_text(PAGES["run"](), "utf-8")
    dom = open_in_browser((tmp_path / "report.html").as_uri(), tmp_path)
    assert "<title>nersys run report</title>" in dom
    assert '<mark class="wrong">华为<small>品牌&lt;b&gt;$x$</small></mark>' in dom
    assert ">品牌&lt;b&gt;$x$ → 产品</text>" in dom
    assert dom.count("<svg") == 12


def test_the_report_opens_with_advice_and_scores_that_claim_no_more_than_dev_shows():
    page = PAGES["run"]()
    assert re.findall("<h2>(.*)</h2>", page)[:3] == ["What to do next", "Scores by type on dev", "Teachers and student"]
    assert "<td>0.50</td>" in page and not re.search(r"<td>0\.\d{3}", page.partition("<h2>Training")[0])


def test_the_ensemble_includes_the_fine_tuned_encoder():
    scores = {row[0]: row[2] for row in summary_rows(results())}
    assert (scores["Fine-tuned encoder"], scores["Ensemble"]) == ("0.61", "0.72")


def test_a_winning_trial_is_given_as_short_settings():
    params = {"train.lr": 0.004410439992, "train.body.layer": 6, "train.awp.gate": "never"}
    line = search_line({**results()["tune"], "winner": 1, "params": params})
    assert line.startswith("trial 1 wins with train.lr=0.00441, train.body.layer=6, train.awp.gate=never; it differs")
