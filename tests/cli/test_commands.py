import csv
import io
import json
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

import nersys
from nersys.data.spans import Record, Span
from nersys.formats.reading import read_records
from nersys.formats.source import Row
from nersys.inference.streaming import tag_rows
from tests.helpers import TITLES, write_jsonl

TEXTS = ["华为手机", "", "  李宁 卫衣\u2028黑色 ", "=1+1 海尔冰箱"]


@pytest.fixture
def gold(tmp_path):
    return write_jsonl(tmp_path / "gold.jsonl", TITLES[340:])


def test_predict_writes_a_line_for_each_line_of_standard_input(model_dir):
    command = [sys.executable, "-m", "nersys", "predict", model_dir, "-"]
    output = subprocess.run(command, input="\n".join(TEXTS).encode(), capture_output=True, check=True).stdout.decode()
    wanted = [{"text": t, "entities": e} for t, e in zip(TEXTS, nersys.load(model_dir).predict(TEXTS), strict=True)]
    assert [json.loads(line) for line in output.splitlines()] == wanted
    assert list(wanted[0]["entities"][0]) == ["start", "end", "label", "text", "score"]


def test_predict_carries_columns_into_each_format(cli, model_dir, tmp_path):
    (tmp_path / "in.csv").write_text("sku;标题\n007;华为手机\n008;海尔冰箱\n", "gbk")
    for name in ("out.jsonl", "out.csv", "out.parquet"):
        assert cli("predict", model_dir, tmp_path / "in.csv", "--encoding", "gbk", "--out", tmp_path / name)[0] == 0
    lines = [json.loads(line) for line in (tmp_path / "out.jsonl").read_bytes().splitlines()]
    assert [(line["sku"], line["entities"][0]["text"]) for line in lines] == [("007", "华为"), ("008", "海尔")]
    cells = csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text("utf-8-sig")))
    assert [{**row, "entities": json.loads(row["entities"])} for row in cells] == lines
    assert pq.read_table(tmp_path / "out.parquet").to_pylist() == lines


def test_the_contests_input_gives_the_contests_submission(cli, model_dir, tmp_path):
    (tmp_path / "in.txt").write_text("华\n为\n \n手\n机\n\n", "utf-8")
    _, output, _ = cli("predict", model_dir, tmp_path / "in.txt", "--to", "bio")
    assert output == "华 B-brand\n为 I-brand\n  O\n手 B-product\n机 I-product\n\n"


def test_predict_reads_only_a_chunk_ahead(model_dir):
    rows = iter([Row("华为手机")] * 100)
    next(tag_rows(nersys.load(model_dir), rows, most=10))
    assert len(list(rows)) == 90


def test_a_bad_record_leaves_the_old_output(cli, model_dir, tmp_path):
    (tmp_path / "in.jsonl").write_text('{"text": "a"}\n{"text"\n')
    (tmp_path / "out.jsonl").write_text("old")
    code, _, message = cli("predict", model_dir, tmp_path / "in.jsonl", "--out", tmp_path / "out.jsonl")
    assert (code, (tmp_path / "out.jsonl").read_text()) == (2, "old")
    assert "in.jsonl, line 2" in message


def test_text_is_shown_in_colour_and_stays_text(cli, model_dir, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    _, output, _ = cli("predict", model_dir, "--text", "华为手机 \x1b]0;")
    assert "\x1b[" in output
    assert "\x1b]" not in output


@pytest.mark.parametrize("name", ["p.jsonl", "p.csv", "p.parquet", "p.bio"])
def test_a_model_and_its_predictions_score_the_same(cli, model_dir, gold, tmp_path, name):
    cli("predict", model_dir, gold, "--out", tmp_path / name)
    by_model, by_file = (
        json.loads(cli("evaluate", gold, *source, "--json")[1])
        for source in (["--model", model_dir], ["--pred", tmp_path / name])
    )
    loosest = {label: curve[-1] for label, curve in by_model.pop("curves").items()}  # only a model has scores
    assert all(
        loosest[label][k] == own[k] for label, own in by_file["per_type"].items() for k in ("precision", "recall")
    )
    assert {**by_model, "name": ""} == {**by_file, "name": ""}
    assert 0.9 < by_model["f1"] <= 1
    assert by_model["per_type"]["brand"].keys() == {"precision", "recall", "f1", "support"}


def test_two_systems_are_compared_in_pairs_and_slowness_is_penalised(cli, model_dir, gold, tmp_path):
    halved = write_jsonl(tmp_path / "p.jsonl", [Record(text, spans[::2]) for text, spans, *_ in TITLES[340:]])
    result = json.loads(cli("evaluate", gold, "--pred", halved, "--model", model_dir, "--latency-ms", 560, "--json")[1])
    first, second = result["systems"]
    assert 0 < result["difference"]["low"] < second["f1"] - first["f1"] < result["difference"]["high"]
    assert first["penalised_f1"] == pytest.approx(0.9 * first["f1"])
    assert "after the penalty" in cli("evaluate", gold, "--model", model_dir, "--latency-penalty")[1]


def test_overlapping_and_overlong_gold_spans_count_against_recall(cli, model_dir, tmp_path):
    text, spans, *_ = TITLES[0]
    overlapping = Record(text, (*spans, Span(spans[0].start, spans[1].end, "product")))
    overlong = Record("包邮 " * 15, (Span(0, 44, "product"),))
    gold = write_jsonl(tmp_path / "gold.jsonl", [overlapping, overlong])
    scores = json.loads(cli("evaluate", gold, "--model", model_dir, "--json")[1])
    assert (scores["support"], scores["recall"]) == (len(spans) + 2, len(spans) / (len(spans) + 2))


@pytest.mark.parametrize(("records", "message"), [(TITLES[341:], "title 1 is"), (TITLES[340:-1], "has 59 titles")])
def test_predictions_for_other_titles_are_refused(cli, gold, tmp_path, records, message):
    code, _, error = cli("evaluate", gold, "--pred", write_jsonl(tmp_path / "p.jsonl", records))
    assert code == 2
    assert message in error


def test_convert_and_check(cli, gold, tmp_path):
    assert cli("convert", gold, "--out", tmp_path / "gold.bmes")[0] == 0
    assert read_records(str(tmp_path / "gold.bmes")) == TITLES[340:]
    (tmp_path / "titles.txt").write_text(f"{TITLES[340].text}\n另一个标题\n", "utf-8")
    found = json.loads(cli("check", gold, tmp_path / "titles.txt", "--json")[1])
    assert (found["records"], found["entities"]) == (62, sum(len(record.spans) for record in TITLES[340:]))
    assert "1 titles (50%) are also in" in cli("check", gold, tmp_path / "titles.txt")[1]


def test_the_python_api_gives_what_the_commands_give(cli, model_dir, gold, tmp_path):
    nersys.predict(model_dir, gold, pred := tmp_path / "p.bio")
    assert pred.read_text("utf-8") == cli("predict", model_dir, gold, "--to", "bio")[1]
    nersys.convert(gold, converted := tmp_path / "c.json", to="doccano")
    assert converted.read_text("utf-8") == cli("convert", gold, "--to", "doccano")[1]
    assert json.dumps(nersys.check(gold, pred), ensure_ascii=False) == cli("check", gold, pred, "--json")[1].strip()
    printed = cli("evaluate", gold, "--model", model_dir, "--pred", pred, "--json")[1]
    assert json.dumps(nersys.evaluate(gold, model_dir, pred), ensure_ascii=False) == printed.strip()
