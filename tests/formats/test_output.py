import csv
import datetime
import os
import resource
import signal
import threading
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nersys.data.spans import Record, Span
from nersys.errors import NersysError
from nersys.formats.parquet import ENTITIES
from nersys.formats.reading import read_records, read_rows
from nersys.formats.source import ReadOptions, Row
from nersys.formats.tags import SCHEMES
from nersys.formats.writing import TABLES, WRITERS, open_output, with_header, write_rows, write_table

ROWS = [Row(f"华为手机{number}") for number in range(500)]
LINE = '{"text":"华为手机0","entities":[]}\n'.encode()


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv.gz", "out.xlsx", "out.parquet"])
def test_a_full_disk_leaves_the_old_file(tmp_path, name):
    (path := tmp_path / name).write_text("old")
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        with pytest.raises(NersysError, match=f"Cannot write .*{name}"):
            write_rows(ROWS, str(path))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert (path.read_text(), os.listdir(tmp_path)) == ("old", [name])


def test_a_link_stays_a_link_and_a_private_file_stays_private(tmp_path):
    (real := tmp_path / "real.jsonl").touch(0o600)
    (link := tmp_path / "link.jsonl").symlink_to(real)
    write_rows(ROWS[:1], str(link))
    assert (link.is_symlink(), real.read_bytes(), real.stat().st_mode & 0o777) == (True, LINE, 0o600)


def test_a_pipe_and_a_device_are_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    received = []
    reader = threading.Thread(target=lambda: received.append(pipe.read_bytes()), daemon=True)
    reader.start()
    write_rows(ROWS[:1], str(pipe))
    reader.join(10)
    with open_output(os.devnull) as out:
        out.write(LINE)
    assert (received, pipe.is_fifo(), os.path.isfile(os.devnull)) == ([LINE], True, False)


MARKED = [
    Record("华为手机", (Span(0, 2, "brand"),)),
    Record("小米手机", (Span(0, 2, "brand"),), True),
    Record("红米手机", (), True, ("brand", "颜色")),
]


@pytest.mark.parametrize("format", WRITERS)
def test_a_format_keeps_both_marks_or_refuses_partial_records(tmp_path, format):
    path = tmp_path / f"out.{format}"
    if format in SCHEMES:
        with pytest.raises(NersysError, match="cannot say that labels are partial"):
            write_rows(map(Row.of, MARKED), str(path), format)
        assert not path.exists()
    else:
        write_rows(map(Row.of, MARKED), str(path), format)
        assert read_records(str(path)) == MARKED


def test_titles_read_without_their_labels_are_not_partial(tmp_path):
    write_rows(map(Row.of, MARKED), path := str(tmp_path / "in.jsonl"))
    assert [row.record() for row in read_rows(path)] == [Record(record.text) for record in MARKED]


def test_parquet_has_the_fields_of_an_entity_or_those_stated(tmp_path):
    assert ENTITIES.value_type.names == ["start", "end", "label", "text", "score"]
    entity = {"start": 0, "end": 2, "label": "brand", "text": "华为", "score": 0.5, "value": "Huawei"}
    write_rows(
        [Row("华为", columns={"entities": [entity]}, types=pa.table({"entities": [[entity]]}).schema)],
        str(tmp_path / "out.parquet"),
    )
    assert pq.read_table(tmp_path / "out.parquet")["entities"].to_pylist() == [[entity]]


TABLE = [
    ["sku", "", " 商品标题", "note", "note", "text"],
    ["007", "x", "=1+1 华为", "@a", "<r>b</r>", "12345678901234567890"],
    ["008", "", " 小米\x08_x0041_\r\n🔥 ", "", "http://a.example", "1e5"],
]


def fill(source, out):
    header, types, rows = with_header(read_rows(str(source), ReadOptions(text_column="商品标题")))
    write_table([*header.names, "brand"], ([*header.cells(row), "=华为"] for row in rows), str(out), types=types)


@pytest.mark.parametrize("format", TABLES)
def test_a_table_comes_back_as_it_went_in(tmp_path, format):
    with (tmp_path / "in.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(TABLE)
    fill(tmp_path / "in.csv", out := tmp_path / f"out.{format}")
    header, _, rows = with_header(read_rows(str(out), ReadOptions(text_column="商品标题")))
    names = ["sku", "column_2", "商品标题", "note", "note_5", "text"] if format == "parquet" else TABLE[0]
    assert [list(header.names), *map(header.cells, rows)] == [[*names, "brand"], *([*r, "=华为"] for r in TABLE[1:])]
    if format == "xlsx":
        assert b"<f>" not in zipfile.ZipFile(out).read("xl/worksheets/sheet1.xml")


def test_numbers_and_dates_of_a_workbook_read_as_shown_and_go_back_as_they_were(tmp_path):
    book, cells = openpyxl.Workbook(), [7, "华为", 27.5, datetime.datetime(2026, 1, 2), 6901234567892, True]
    book.active.append(["sku", "商品标题", "price", "day", "barcode", "new"])
    book.active.append(cells)
    book.active["A2"].number_format, book.active["C2"].number_format = "00000", "0.00"
    book.save(tmp_path / "in.xlsx")
    (row,) = read_rows(str(tmp_path / "in.xlsx"))
    assert list(row.columns.values()) == ["00007", "27.50", "2026-01-02", "6901234567892", "TRUE"]
    fill(tmp_path / "in.xlsx", tmp_path / "out.xlsx")
    back = openpyxl.load_workbook(tmp_path / "out.xlsx").active[2]
    assert ([cell.value for cell in back], back[0].number_format) == ([*cells, "=华为"], "00000")


def test_a_workbook_refuses_a_cell_that_it_would_cut(tmp_path):
    with pytest.raises(NersysError, match="Row 2 has a cell of 40,000 characters"):
        write_rows([Row("长" * 40_000)], str(tmp_path / "out.xlsx"))
