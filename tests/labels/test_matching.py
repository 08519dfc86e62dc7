import json
import random
import re

import pytest

from nersys.data.lexicon import split_entry
from nersys.data.spans import Record, Span
from nersys.data.words import without_fragments
from nersys.errors import NersysError
from nersys.formats.reading import read_records, read_rows
from nersys.labels.matching import Matcher


def found(text, patterns=(), **lists):
    matcher = Matcher(
        [(name, [w for e in entries for w in split_entry(e)]) for name, entries in lists.items()], patterns
    )
    return [(text[start:end], label) for start, end, label in matcher.spans(["", text, "x"])[1]]


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("法雷奥（VALEO）", ["法雷奥", "valeo"]),
        (" 吊带/背心\u3000", ["吊带", "背心"]),
        ("AC/DC", ["ac/dc"]),
        ("男/女鞋", ["女鞋"]),
        ("鞋", ["鞋"]),
        ("（，）", []),
    ],
)
def test_entries_are_split(entry, words):
    assert split_entry(entry) == words


def test_case_and_width_are_folded_and_offsets_hold():
    text = "🔥İ ＶＡＬＥＯ法雷奥\u200b雨刷"
    assert found(text, brand=["法雷奥（Valeo）"]) == [("ＶＡＬＥＯ", "brand"), ("法雷奥", "brand")]


def test_the_longest_match_wins_and_then_the_first_list():
    assert found("苹果手机壳", brand=["苹果", "果手"], goods=["苹果", "手机壳"]) == [
        ("苹果", "brand"),
        ("手机壳", "goods"),
    ]
    assert found("小米手机壳", brand=["小米"], goods=["米手机"]) == [("米手机", "goods")]


def test_nothing_matches_inside_a_latin_word_or_a_number():
    assert found("CHPX hp1020 café 2.5斤 15斤 HP打印机 5斤", x=["hp", "caf", "5斤"]) == [("HP", "x"), ("5斤", "x")]


def test_training_leaves_out_matches_that_are_fragments():
    spans = tuple(Span(start, end, "x") for start, end in ((0, 1), (3, 4), (5, 6), (7, 9)))
    assert without_fragments(Record("灯泡 男 5 手机壳", spans, True)).spans == spans[1::2]


def test_patterns():
    ready = found("大米5斤 １０００Ｇ 2.5kg 64gb 12瓶 A4g", [("size", "{quantity}")])
    assert [text for text, _ in ready] == ["5斤", "１０００Ｇ", "2.5kg", "12瓶"]
    assert found("ab（XL） 红", [("size", r"（X{1,3}L）"), ("none", "z*")]) == [("（XL）", "size")]


def test_a_pattern_with_nested_repeats_does_not_hang():
    assert found("abcdefghij" * 4 + " ab-123", [("code", r"([a-z0-9]+-?)+\d{3}")]) == [("ab-123", "code")]


def test_a_pattern_that_runs_away_is_stopped_and_named_with_the_line(tmp_path, monkeypatch):
    monkeypatch.setattr("nersys.labels.matching.MAX_SECONDS", 0.05)
    (tmp_path / "titles.csv").write_text(f"title\n华为\n{'a' * 80}!\n", "utf-8")
    with pytest.raises(NersysError, match=re.escape("titles.csv, line 3: --pattern (a|aa)+$ was stopped")):
        list(Matcher([], [("code", "(a|aa)+$")]).label_rows(read_rows(str(tmp_path / "titles.csv"))))


@pytest.mark.parametrize("seed", range(20))
def test_against_trying_every_span(seed):
    rng = random.Random(seed)
    words = {"".join(rng.choices("甲乙a1", k=rng.randint(1, 4))) for _ in range(12)}
    texts = ["".join(rng.choices("甲甲乙乙a1🔥", k=rng.randint(0, 20))) for _ in range(20)]
    for text, spans in zip(texts, Matcher([("x", words)]).spans(texts), strict=True):
        cuts, wanted = {match.end() for match in re.finditer("[a1](?=[a1])", text)}, []
        for size in (4, 3, 2, 1):
            for a in range(len(text) - size + 1):
                free = all(a + size <= start or end <= a for start, end, _ in wanted)
                wanted += [(a, a + size, "x")] * (text[a : a + size] in words and not cuts & {a, a + size} and free)
        assert spans == sorted(wanted)


@pytest.fixture
def shop(tmp_path):
    (tmp_path / "titles.csv").write_text("sku,标题\n007,华为手机 500g\n008,\n", "utf-8-sig")
    (tmp_path / "brands.txt").write_bytes("\ufeff华为（HUAWEI）\t12\r\n\r\n手机".encode())
    (tmp_path / "goods.csv").write_text("品类,数量\n手机,3\n", "utf-8")
    return [tmp_path / "titles.csv", f"--dict=goods={tmp_path}/goods.csv", f"--dict=brand={tmp_path}/brands.txt"]


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_the_command_writes_labels_that_read_back_as_partial(cli, shop, tmp_path, suffix):
    code, _, messages = cli("label", *shop, "--pattern", "size={weight}", "--out", out := tmp_path / f"out.{suffix}")
    assert (code, "1 goods, 1 brand, 1 size" in messages, "1 words are listed under" in messages) == (0, True, True)
    records = read_records(str(out))
    spans = ((0, 2, "brand"), (2, 4, "goods"), (5, 9, "size"))
    assert records == [Record("华为手机 500g", spans, partial=True), Record("", (), partial=True)]


def test_labels_for_review_are_not_partial(cli, shop):
    first = json.loads(cli("label", *shop, "--to", "doccano")[1].splitlines()[0])
    assert first == {"text": "华为手机 500g", "sku": "007", "label": [[0, 2, "brand"], [2, 4, "goods"]]}


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (["--pattern", "a=("], "unterminated"),
        (["--pattern", "a={mass}"], "there is no {mass}"),
        (["--dict", "a=missing.txt"], "no such file"),
        (["--out", "labels.txt"], "cannot say that labels are partial"),
    ],
)
def test_mistakes_are_named(cli, shop, extra, message):
    code, _, messages = cli("label", *shop, *extra)
    assert (code, message in messages) == (2, True)


def test_columns_label_each_row_with_its_own_value(cli, tmp_path):
    rows = [
        "标题,品牌,颜色",
        "图拉斯 苹果手机壳 黑色/白色,图拉斯,黑色;白色",
        "ＡＰＰＬＥ2014 iPhone 手机壳 黑色,苹果,黑色;红色",
        "pineapple 果汁,苹果（Apple）,",
        "红米手机壳,红米,红",
    ]
    (tmp_path / "shop.csv").write_text("\n".join(rows), "utf-8")
    (tmp_path / "brands.csv").write_text("品牌,别名\n苹果（Apple）,iPhone\n", "utf-8")
    arguments = ["label", tmp_path / "shop.csv", "--dict", f"brand={tmp_path}/brands.csv", "--pattern", "goods=手机壳"]
    out = tmp_path / "out.csv"
    code, _, messages = cli(*arguments, "--column", "brand=品牌", "--column", "colour=颜色", "--out", out)
    records = read_records(str(out))
    assert [([(r.text[a:b], label[0]) for a, b, label in r.spans], r.partial, r.whole_for) for r in records] == [
        ([("图拉斯", "b"), ("手机壳", "g"), ("黑色", "c"), ("白色", "c")], True, ("brand", "colour")),
        ([("ＡＰＰＬＥ", "b"), ("iPhone", "b"), ("手机壳", "g"), ("黑色", "c")], True, ("brand",)),
        ([("红米", "b"), ("手机壳", "g")], True, ("brand",)),
    ]
    assert code == 0 and "brand: 3 titles name their value, 1 do not" in messages and "1 titles in which" in messages
    assert "no such column, only '品牌', '颜色'" in cli(*arguments, "--column", "brand=牌子")[2]
