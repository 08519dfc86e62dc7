import csv
import datetime
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nersys.errors import NersysError
from nersys.formats.options import ReadOptions
from nersys.formats.reading import read_rows
from nersys.formats.source import MAX_RECORD, Row
from nersys.formats.writing import write_rows
from tests.formats.helpers import save


@pytest.fixture
def read(tmp_path):
    def read(content, name="titles.txt", **options):
        (tmp_path / name).write_bytes(content.encode())
        return [(row.text, dict(row.columns)) for row in read_rows(str(tmp_path / name), ReadOptions(**options))]

    return read


@pytest.mark.parametrize(
    "titles",
    [
        ["  华为   Mate60  手机壳 ", "", "a\u2028b\x85c\x08\u200b\ufeff", "红"],
        ["三星 S-Pen", "手写笔 S-Pen"],
        ["[包邮] 华为", "{新品} 小米"],
        ["华为,手机,黑色", "小米,手机,白色"],
    ],
)
def test_plain_lines_come_back_unchanged(read, titles):
    assert [text for text, _ in read("\r\n".join(titles))] == titles


def test_one_character_a_line(read):
    assert [text for text, _ in read("华\n为\n \n壳\n\n红\n米\n")] == ["华为 壳", "红米"]


def test_a_labelled_file_gives_its_titles(read):
    assert read("华 B-a\n为 I-a\n\n红 O\n") == [("华为", {}), ("红", {})]


ROWS = [('华为, 手机; "黑"\n第二行', {"sku": "007", "price": "1,5"}), ("", {"sku": "008", "price": ""})]


def sheet(delimiter=",", title="title", above=(), between=()):
    out = io.StringIO()
    rows = [[columns["sku"], text, columns["price"]] for text, columns in ROWS]
    csv.writer(out, delimiter=delimiter).writerows([*above, ["sku", title, "price"], rows[0], *between, rows[1]])
    return out.getvalue()


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    "saved",
    [
        {},
        {"title": "商品标题"},
        {"title": "label_zh"},
        {"between": [[], ["", "", ""]]},
        {"above": [["商品目录 2026"], []]},
        {"above": [["Title", "", ""], ["", "", ""]]},
        {"above": [["Catalogue", "", ""]], "title": "label_zh"},
    ],
)
def test_a_catalogue_as_a_spreadsheet_saves_it(read, delimiter, saved):
    content = "\ufeff" + sheet(delimiter, **saved)
    assert read(content, "c.csv") == read(content, "c.csv", text_column=saved.get("title", "title")) == ROWS


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a,b\n华为,手机\n", {}, "line 1: cannot tell which of 'a', 'b'.*--text-column"),
        ("a,b\n华为,手机\n", {"text_column": "c"}, "no column 'c', only 'a', 'b'"),
        ("华为手机\n小米手机\n", {}, "line 1: cannot tell whether '华为手机' is a header"),
        ("id,title\n1,华为\n2,小米,白色\n", {}, "line 3: 3 cells under a header of 2"),
        ('id,title\n1,华为\n2,"小米\n3,红米\n', {}, "line 3: broken quoting"),
    ],
)
def test_an_ambiguous_table_names_the_cause(read, content, options, message):
    with pytest.raises(NersysError, match=message):
        read(content, "c.csv", **options)


def test_a_table_typed_with_spaces_after_its_commas(read):
    assert read('品牌, 商品名称\n华为, "手机, 黑色"\n', "c.csv") == [("手机, 黑色", {"品牌": "华为"})]


def test_input_fields_named_like_ours_are_kept(read):
    record = {"title": "华为", "text": "note", "entities": 3}
    assert read(json.dumps(record), "t.jsonl", text_column="title") == [
        ("华为", {"input_text": "note", "input_entities": 3})
    ]


def test_folders_and_globs_read_in_natural_order(tmp_path):
    for name in ("part-10.txt", "part-2.txt", "_SUCCESS", ".hidden"):
        (tmp_path / name).write_text(f"{name}\n")
    for location in (tmp_path, tmp_path / "part-*.txt"):
        assert [row.text for row in read_rows(str(location))] == ["part-2.txt", "part-10.txt"]
    with pytest.raises(NersysError, match="no such file"):
        list(read_rows(str(tmp_path / "none*")))


def test_parquet_columns_keep_their_types(tmp_path):
    columns = {"id": pa.array([1, 2], pa.int16()), "day": [None, datetime.date(2026, 1, 2)]}
    pq.write_table(pa.table({"标题": ["华为", None], **columns}), tmp_path / "in.parquet")
    write_rows(read_rows(str(tmp_path / "in.parquet")), str(tmp_path / "out.parquet"))
    out = pq.read_table(tmp_path / "out.parquet")
    assert out["text"].to_pylist() == ["华为", ""]
    assert out.select(["id", "day"]).equals(pa.table(columns))


def test_csv_output_holds_no_formulas_and_reads_back(tmp_path):
    texts, path = ["=1+1", "@SUM(A1)", "-华为", "'=quoted", "+86 手机"], tmp_path / "out.csv"
    write_rows([Row(text, columns={"delta": "-1.5"}) for text in texts], str(path))
    cells = list(csv.DictReader(io.StringIO(path.read_text("utf-8-sig"))))
    assert [(row["text"], row["delta"]) for row in cells] == [(f"'{text}", "-1.5") for text in texts]
    assert [row.text for row in read_rows(str(path))] == texts


def test_an_endless_line_is_refused(read):
    with pytest.raises(NersysError, match="line 1: the line is over the limit"):
        read("x" * (MAX_RECORD + 5))


def test_decimal_commas_are_no_delimiters_in_a_table_without_a_header(tmp_path):
    path = save(tmp_path / "titles.csv", "1;松风围巾;27,00\n2;远山绿茶;9,50\n")
    assert [row.text for row in read_rows(path, ReadOptions(text_column="2"))] == ["松风围巾", "远山绿茶"]
