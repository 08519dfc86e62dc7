"""From a sheet to a filled sheet, through the commands."""

import csv
import json
import shutil
import subprocess
import sys
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nersys
from nersys.commands.customize import fill_sample
from nersys.formats.reading import read_rows
from nersys.formats.wordlists import read_listed
from nersys.formats.writing import with_header
from nersys.inference.drift import Profile
from nersys.sample import SAMPLE
from tests.helpers import TITLES, write_jsonl

TEXTS = [row.text for row in read_rows(str(SAMPLE / "catalogue.csv"))]


@pytest.fixture(scope="module")
def customized(model_dir, tmp_path_factory):
    """Made from copies that are then deleted, since the folder must hold all that it needs."""
    folder = tmp_path_factory.mktemp("customized")
    model, lists = shutil.copytree(model_dir, folder / "plain"), shutil.copytree(SAMPLE, folder / "lists")
    nersys.customize(model, lists / "attributes.yaml", folder / "model")
    shutil.rmtree(model), shutil.rmtree(lists)
    return folder / "model"


def table(path):
    header, _, rows = with_header(read_rows(str(path)))
    return [list(header.names), *([cell or "" for cell in header.cells(row)] for row in rows)]


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_a_sheet_comes_back_filled_and_flagged(cli, customized, tmp_path, suffix):
    code, _, notes = cli("predict", customized, SAMPLE / "catalogue.csv", "--out", out := tmp_path / f"a.{suffix}")
    header, *rows = table(out)
    assert (code, header) == (0, ["sku", "标题", "brand", "颜色", "品类", "brand_conflict"])
    assert [row[:2] for row in rows] == [[f"000{i}", text] for i, text in enumerate(TEXTS, start=1)]
    assert [row[2] for row in rows] == [
        "华为（HUAWEI）",
        "索尼（SONY）",
        "鸿星尔克（ERKE）",
        "LI-NING",
        "美的",
        "认养一头牛",
        "",
    ]
    assert [row[3] for row in rows] == ["绿色", "黑色", "白色", "蓝色", "金色", "", ""]
    assert [row[5] for row in rows] == ["", "", "", "", "苏泊尔（SUPOR）", "", ""]
    assert "brand: 1 titles contradict their cell" in notes
    cli("predict", customized, out, "--out", again := tmp_path / f"b.{suffix}")
    assert [row[:6] for row in table(again)] == [header, *rows]


def test_any_model_gives_a_column_for_each_type(cli, model_dir, tmp_path):
    pq.write_table(
        pa.table({"id": [7], "Brand": pa.nulls(1), "title": ["华为手机 黑色 白色"]}), tmp_path / "in.parquet"
    )
    [row] = csv.DictReader(cli("predict", model_dir, tmp_path / "in.parquet", "--to", "table")[1][1:].splitlines())
    assert list(row)[:4] == ["id", "Brand", "title", "audience"] and "brand" not in row
    assert (row["Brand"], row["product"], row["colour"], row["size"]) == ("华为", "手机", "黑色; 白色", "")
    nersys.predict(model_dir, tmp_path / "in.parquet", tmp_path / "out.parquet", to="table")
    assert pq.read_table(tmp_path / "out.parquet").select(["id", "Brand"]).to_pylist() == [{"id": 7, "Brand": "华为"}]


def test_every_interface_gives_the_same_records(cli, customized, tmp_path):
    model, texts = nersys.load(customized, threads=2), [*TEXTS, "", *(record.text for record in TITLES[:40])]
    records = model.records(texts)
    assert records == [{"entities": model.predict([t])[0], "attributes": model.attributes([t])[0]} for t in texts]
    assert (records[0]["entities"][0]["text"], records[0]["entities"][0]["value"]) == ("HUAWEI", "华为（HUAWEI）")
    (tmp_path / "in.txt").write_text("\n".join(texts), "utf-8")
    lines = [json.loads(line) for line in cli("predict", customized, tmp_path / "in.txt")[1].splitlines()]
    assert lines == [{"text": text, **record} for text, record in zip(texts, records, strict=True)]
    for record in records:
        record["entities"] = [{"value": None, **entity} for entity in record["entities"]]
    assert pa.table(model.columns(texts)[0]).to_pylist() == records
    cli("predict", customized, tmp_path / "in.txt", "--to", "parquet", "--out", tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").drop_columns("text").to_pylist() == records
    assert "brand: 鸿星尔克（ERKE）" in cli("predict", customized, "--text", "erke 跑鞋")[1]


def test_customizing_needs_no_torch_and_reports_a_precision(model_dir, tmp_path):
    (tmp_path / "a.yaml").write_text("颜色: {type: colour, precision: 0.9, never: [007, NO]}", "utf-8")
    arguments = ["customize", model_dir, tmp_path / "a.yaml", "--out", tmp_path / "new", "--json", "--dev"]
    code = "import sys; from nersys.cli.main import main; sys.modules['torch'] = None; sys.exit(main(sys.argv[1:]))"
    gold = write_jsonl(tmp_path / "gold.jsonl", TITLES[340:])
    done = subprocess.run([sys.executable, "-c", code, *arguments, gold], capture_output=True, check=True)
    report = json.loads(done.stdout)["颜色"]
    assert (report["verdict"], report["scored_on"]) == ("reached", "dev")
    scores = nersys.evaluate(gold, tmp_path / "new")
    assert scores["attributes"]["颜色"] == report["scores"] and scores["per_type"]["colour"]["precision"] >= 0.9


def test_examples_are_read_from_a_table_and_too_few_are_said_to_be(cli, model_dir, tmp_path):
    (tmp_path / "a.yaml").write_text("brand: {type: brand, values: [华为], single: true, precision: 0.95}", "utf-8")
    (tmp_path / "known.csv").write_text("标题,Brand\nHUAWEI 手机,华为\n海尔冰箱,海尔\n李宁卫衣,\n", "gbk")
    arguments = ["--examples", tmp_path / "known.csv", "--encoding", "gbk", "--out", tmp_path / "new"]
    code, output, notes = cli("customize", model_dir, tmp_path / "a.yaml", *arguments)
    assert code == 0 and "too little to tell" in notes and "It has 2 known values" in notes
    assert "its list lacks are 海尔 (1)" in output
    assert nersys.load(tmp_path / "new").attributes(["HUAWEI 鼠标"]) == [{"brand": "华为"}]


def test_evaluate_scores_columns_of_a_model_and_of_a_filled_sheet(cli, customized, tmp_path):
    cells = [
        ("ERKE 运动鞋 黑色 白色", "鸿星尔克(erke)", "黑/红"),
        ("华为手机", "苹果", ""),
        ("新款手机壳", "图拉斯", ""),
    ]
    (gold := tmp_path / "gold.csv").write_text("\n".join(map(",".join, [("title", "brand", "颜色"), *cells])), "utf-8")
    scores = nersys.evaluate(gold, customized)["attributes"]
    found = {name: [own[key] for key in ("precision", "recall", "support")] for name, own in scores.items()}
    assert found == {"brand": [1 / 2, 1 / 3, 3], "颜色": [1 / 2, 1 / 2, 2]}
    assert "0.333 (0.061 to 0.792)" in cli("evaluate", gold, "--model", customized)[1]
    (tmp_path / "titles.txt").write_text("\n".join(row[0] for row in cells), "utf-8")
    cli("predict", customized, tmp_path / "titles.txt", "--out", filled := tmp_path / "filled.csv")
    assert nersys.evaluate(gold, filled)["attributes"]["brand"] == scores["brand"]
    (tmp_path / "other.csv").write_text("title,sku\n华为手机,1\n", "utf-8")
    assert "no filled column" in cli("evaluate", tmp_path / "other.csv", "--model", customized)[2]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "must hold a line for each attribute"),
        ("a: brand", "attribute a: expected its settings"),
        ("a: {single: true}", "type is missing"),
        ("a: {type: 1}", "no type '1', only audience"),
        ("a: {type: brand, singel: true}", "singel is not a setting. Use single"),
        ("a: {type: brand, precision: 95}", "precision is '95'"),
        ("a: {type: brand, precision: 0.9, threshold: 0.5}", "either precision or threshold"),
        ("a: {type: brand, values: none.csv}", "none.csv: no such file"),
        ("a: {type: brand, values: brands}", "Name a file"),
        ("a: {type: brand}\na: {type: size}", "given twice"),
    ],
)
def test_mistakes_in_the_file_are_named(cli, model_dir, tmp_path, content, message):
    (tmp_path / "a.yaml").write_text(content)
    code, _, error = cli("customize", model_dir, tmp_path / "a.yaml", "--out", tmp_path / "new")
    assert (code, message in error, (tmp_path / "new").exists()) == (2, True, False)


def test_only_a_customized_model_is_replaced(cli, model_dir, customized, tmp_path):
    (tmp_path / "a.yaml").write_text("size: {type: size}")
    for source, code in ((model_dir, 2), (customized, 0), (SAMPLE, 2)):
        out = shutil.copytree(source, tmp_path / f"out-{len(list(tmp_path.iterdir()))}")
        assert cli("customize", customized, tmp_path / "a.yaml", "--out", out)[0] == code
    assert nersys.load(tmp_path / "out-2").attribute_names == ["size"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "\ufeff牌子,数量,别名\r\n苹果,3,Apple；iPhone\r\n,,\r\n华为,4\r\n"),
        ("a.csv", "id,alias 1,name,alias 2\n1,Apple,苹果,iPhone\n2,,华为,\n"),
        ("a.csv", "苹果,Apple,iPhone\n华为,,\n"),
        ("a.txt", "苹果\t12\tApple|iPhone\n\n华为"),
    ],
)
def test_lists_of_values_as_people_keep_them(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert read_listed(str(tmp_path / name), heading="牌子") == [("苹果", ("Apple", "iPhone")), ("华为", ())]


def test_the_demo_ends_with_a_filled_sheet(model_dir, tmp_path, capsys):
    shutil.copytree(model_dir, tmp_path / "model")
    with pytest.warns(UserWarning, match="contradict"):
        fill_sample(tmp_path)
    assert "鸿星尔克（ERKE）" in capsys.readouterr().out and len(table(tmp_path / "filled.xlsx")) == 8


def test_a_profile_counts_what_the_model_found(model_dir):
    model, texts = nersys.load(model_dir), [*(record.text for record in TITLES[:50]), "", "ΩΩ"]
    profile, found = Profile.of(model, texts[:9]) + Profile.of(model, texts[9:]), model.predict(texts)
    assert (profile.titles, profile.unknown >= 2) == (51, True)
    assert profile.titles_with == Counter(label for own in found for label in {entity["label"] for entity in own})
    scores = [entity["score"] for own in found for entity in own if entity["label"] == "brand"]
    assert profile.mean_score("brand") == pytest.approx(sum(scores) / len(scores), abs=1e-4)
