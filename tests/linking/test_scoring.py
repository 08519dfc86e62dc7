import json
import random

import pytest

from nersys.errors import NersysError
from nersys.inference.linking.mentions import parse_document, read_documents
from nersys.inference.linking.scoring import auc, is_right, roc
from nersys.linking.cleaning import doubts
from tests.linking.world import write_lines


def text(*answers, **more):
    items = [{"mention": "苹果", "offset": str(2 * i), "kb_id": a, **more} for i, a in enumerate(answers) if a]
    return {"text": "苹果" * 4, "mention_data": items}


@pytest.mark.parametrize(
    ("answer", "gold", "right"),
    [
        ("7", "7", True),
        ("7", "7|8", False),
        ("NIL_Work", "NIL_Person|NIL_Work", True),
        ("NIL_Person|NIL_Work", "NIL_Person|NIL_Work", False),
        ("NIL", "NIL_Work", False),
        ("NIL", "NIL", True),
        ("NILE", "NIL", False),
    ],
)
def test_the_official_rule(answer, gold, right):
    assert is_right(answer, gold) == right


def test_auc_is_the_share_of_pairs_in_order():
    rng = random.Random(0)
    margins, nil = [rng.choice([0, 1, 2, 3, float("inf")]) for _ in range(60)], [rng.random() < 0.4 for _ in range(60)]
    pairs = [(a, b) for a, x in zip(margins, nil, strict=True) if x for b, y in zip(margins, nil, strict=True) if not y]
    assert auc(roc(margins, nil)) == pytest.approx(sum((a > b) + (a == b) / 2 for a, b in pairs) / len(pairs))


def test_evaluate_counts_missing_answers_and_reads_scores(cli, tmp_path):
    gold = write_lines(tmp_path / "gold.json", [text("7", "8", "NIL_Food", "NIL_Work")])
    predicted = text("7", "7", "NIL_Food", "", candidates=[{"kb_id": "7", "score": 0.5}], nil_score=0.0)
    predicted["mention_data"][2]["nil_score"] = 0.9
    _, out, _ = cli("link", "evaluate", gold, "--pred", write_lines(tmp_path / "pred.json", [predicted]), "--json")
    scores = json.loads(out)
    assert scores["f1"] == pytest.approx(2 * 2 / (3 + 4))
    wanted = {"nil_auc": 1, "in_kb_accuracy": 0.5, "nil_accuracy": 0.5, "candidate_recall": 0.5, "unanswered": 1}
    assert {key: scores[key] for key in wanted} == wanted
    assert "1.0000" in cli("link", "evaluate", gold, "--pred", gold)[1]
    other = write_lines(tmp_path / "other.json", [text("7") | {"text": "苹果派"}])
    assert "the same texts" in cli("link", "evaluate", gold, "--pred", other)[2]


def test_other_shapes_of_mentions():
    context = {
        "left_context": "a 🔥 ",
        "mention": "kegg",
        "right_context": "!",
        "answer": "K",
        "candidate_title": ["K"],
    }
    assert parse_document(context, "", labelled=True).document == ("a 🔥 kegg!", ((4, 8, "K"),), (("K",),))
    tagged = parse_document({"text": "华为手机", "entities": [{"start": 0, "end": 2, "label": "brand"}]}, "")
    assert tagged.record["mention_data"] == [{"mention": "华为", "offset": 0, "label": "brand"}]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"text": "苹果"}, "no list of mentions"),
        ({"mention_data": []}, "no 'text'"),
        ({"text": "苹果", "mention_data": [{"mention": "果", "offset": "0", "kb_id": "1"}]}, "is not at 0"),
        ({"text": "苹果", "mention_data": [{"mention": "果", "offset": "x", "kb_id": "1"}]}, "cannot read the mention"),
        ({"text": "苹果", "mention_data": ["果"]}, "cannot read the mention"),
        ({"text": "苹果", "mention_data": [{"mention": "果", "offset": 1}]}, 'no "kb_id"'),
        (text("7", candidate_ids="7"), "must be a list"),
    ],
)
def test_a_bad_record_is_named(tmp_path, record, message):
    with pytest.raises(NersysError, match=f"line 1: .*{message}"):
        list(read_documents(str(write_lines(tmp_path / "a.json", [record])), labelled=True))


def test_confident_learning_doubts_the_clearest_contradictions_up_to_its_cap():
    sure, flipped = {"7": 0.9, "NIL_A": 0.1}, {"7": 0.02, "NIL_A": 0.98}
    cases = [("7", sure)] * 10 + [("NIL_A", flipped)] * 6
    cases += [("7", {"7": 0.4, "NIL_A": 0.6}), ("9", flipped), ("NIL_A", sure), ("7", flipped)]
    labels, beliefs = zip(*cases, strict=True)
    assert [doubt[:2] for doubt in doubts(labels, beliefs, 0.1)] == [(19, "NIL_A"), (18, "7")]
    assert [doubt.mention for doubt in doubts(labels, beliefs, 0.05)] == [19]
    certain = [{"7": 1.0, "NIL_A": 0.0}] * 9 + [{"7": 0.0, "NIL_A": 1.0}] * 9
    assert [doubt[:2] for doubt in doubts(["7"] * 9 + ["NIL_A"] * 10, [*certain, sure], 0.1)] == [(18, "7")]
