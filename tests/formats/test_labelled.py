import gzip
import json

import pytest

from nersys.data.spans import Record, Span
from nersys.errors import NersysError
from nersys.formats.options import ReadOptions
from nersys.formats.reading import read_records
from nersys.formats.source import MAX_TITLE, Row
from nersys.formats.writing import write_rows
from tests.formats.helpers import lines, save

CLEAN = "华 B-brand\n为 I-brand\n  O\n壳 B-product\n\n红 B-colour\n# O\n\n"
RECORDS = [Record("华为 壳", (Span(0, 2, "brand"), Span(3, 4, "product"))), Record("红#", (Span(0, 1, "colour"),))]


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.txt", notes=None, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_records(str(tmp_path / name), ReadOptions(**options), notes)

    return read


def each_line(change):
    return "".join(f"{change(line) if line else ''}\n" for line in CLEAN.splitlines())


VARIANTS = {
    "clean": CLEAN,
    "tabs": each_line(lambda line: f"{line[0]}\t{line[2:]}"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "bom": "\ufeff" + CLEAN,
    "no final newline": CLEAN.rstrip("\n"),
    "several blank lines": "\n\n" + CLEAN.replace("\n\n", "\n\n \n\n"),
    "docstart": "-DOCSTART- -X- -X- O\n\n" + CLEAN,
    "columns before the tag": each_line(lambda line: f"{line[0]} n B-NP {line[2:]}"),
    "one column before the tag": each_line(lambda line: f"{line[0]} w {line[2:]}"),
    "columns after the tag": each_line(lambda line: f"{line} 0.98"),
    "trailing spaces": each_line(lambda line: f"{line}  "),
    "indented": each_line(lambda line: f"  {line}"),
    "stripped space token": CLEAN.replace("  O", " O"),
    "bioes": "华 B-brand\n为 E-brand\n  O\n壳 S-product\n\n红 S-colour\n# O\n",
    "bilou": "华 B-brand\n为 L-brand\n  O\n壳 U-product\n\n红 U-colour\n# O\n",
    "words": "华为 B-brand\n  O\n壳 B-product\n\n红 B-colour\n# O\n",
}


@pytest.mark.parametrize("name", ["data.txt", "data.tsv"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_column_files_as_people_save_them(read, variant, name):
    assert read(VARIANTS[variant], name) == RECORDS


@pytest.mark.parametrize("label", ["4", "品牌", "sub-type-2"])
def test_bmes_and_any_label(read, label):
    assert read(f"甲 B-{label}\n乙 M-{label}\n丙 E-{label}\n") == [Record("甲乙丙", (Span(0, 3, label),))]


def test_latin_words_stay_apart(read):
    assert read("红米 B-a\n12 I-a\n5G B-b\n手机 O\n") == [Record("红米12 5G手机", (Span(0, 4, "a"), Span(5, 7, "b")))]


def test_stray_inside_tags_follow_conlleval_and_are_counted(read):
    from collections import Counter

    notes = Counter()
    (record,) = read("甲 I-a\n乙 I-a\n丙 I-b\n丁 O\n", notes=notes)
    assert record.spans == (Span(0, 2, "a"), Span(2, 3, "b"))
    assert list(notes.values()) == [2]


TEXT = "🔥𠮷野家牛肉饭"
VALUE = {"start": 6, "end": 9, "text": "牛肉饭", "labels": ["菜"]}
TASK = {"id": 1, "data": {"text": TEXT}, "annotations": [{"result": [{"type": "labels", "value": VALUE}]}]}


@pytest.mark.parametrize(
    "content",
    [
        lines({"text": TEXT, "entities": [{"start": 4, "end": 7, "label": "菜", "text": "牛肉饭", "score": 0.5}]}),
        lines({"text": TEXT, "entities": [{"start": "4", "end": "7", "label": "菜"}]}),
        lines({"text": TEXT, "entities": [{"start": 4, "end": 6, "label": "菜", "text": "牛肉饭"}]}),
        lines({"id": 1, "text": TEXT, "label": [[6, 9, "菜"]], "Comments": []}),
        lines({"id": 1, "data": TEXT, "label": [[6, 9, "菜"]]}),
        lines({"text": TEXT, "entities": [{"start_offset": 6, "end_offset": 9, "label": "菜"}], "relations": []}),
        lines({"text": TEXT, "label": {"菜": {"牛肉饭": [[4, 6]]}}}),
        json.dumps([TASK, {"id": 2, "data": {"text": "not labelled yet"}, "annotations": []}], indent=2),
        json.dumps([{"text": TEXT, "annotation_id": 1, "label": [VALUE]}]),
    ],
)
def test_each_json_dialect_gives_the_same_span(read, content):
    assert read(content, "data.json") == read(content, "data.txt") == [Record(TEXT, (Span(4, 7, "菜"),))]


def test_duel_offsets_are_strings(read):
    content = lines(
        {"text_id": "1", "text": TEXT, "mention_data": [{"mention": "牛肉饭", "offset": "4", "kb_id": "7"}]}
    )
    assert read(content)[0].spans == (Span(4, 7, "mention"),)


def test_a_mention_between_its_contexts(read):
    content = lines({"left_context": "an ", "mention": "apple", "right_context": " pie", "answer": "NIL"})
    assert read(content) == [Record("an apple pie", (Span(3, 8, "mention"),))]


GOOD = lines({"text": "华为", "entities": []})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "孤\n", "line 9: expected a token and a tag"),
        (CLEAN + "孤 X-brand\n", "line 9: expected a token and a tag"),
        (GOOD + '{"text": \n', "line 2: not valid JSON"),
        (GOOD + "[1]\n", "line 2: expected an object"),
        (GOOD + lines({"text": "华为"}), "line 2: the record has no labels"),
        (GOOD + lines({"text": 5, "label": []}), "line 2: 'text' must be text"),
        (GOOD + lines({"text": "华为", "label": [[0, 3, "a"]]}), "line 2: the offsets 0..3"),
        (GOOD + lines({"text": "华为", "label": [[-1, 1, "a"]]}), "line 2: the offsets -1..1"),
        (GOOD + lines({"text": "华为", "label": [[0, 1.5, "a"]]}), "line 2: cannot read"),
        (GOOD + lines({"text": "华为", "label": "positive"}), "line 2: cannot read"),
        (GOOD + lines({"text": "华为手机", "label": {"a": {"手机": [[0, 1]]}}}), "line 2: the entity '手机' is not at"),
        (GOOD + '{"text": "\\ud83d", "label": []}', "line 2: the title holds half"),
        (GOOD + lines({"text": "长" * (MAX_TITLE + 1), "label": []}), "line 2: a title of 100,001 characters"),
        ("长 O\n" * (MAX_TITLE + 1), "line 1: a title is over the limit"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_malformed_record_names_its_file_and_line(read, content, message):
    with pytest.raises(NersysError, match=rf"data\.txt, {message}"):
        read(content)


@pytest.mark.parametrize("encoding", ["gbk", "utf-16"])
def test_other_encodings_need_the_option(read, encoding):
    assert read(CLEAN.encode(encoding), encoding=encoding) == RECORDS
    with pytest.raises(NersysError, match=r"data\.txt.*--encoding"):
        read(CLEAN.encode(encoding))


def test_gzip(read):
    assert read(gzip.compress(CLEAN.encode()), "data.txt.gz") == RECORDS
    with pytest.raises(NersysError, match=r"data\.txt\.gz"):
        read(gzip.compress(CLEAN.encode())[:-12], "data.txt.gz")


def test_tags_refuse_overlaps_and_leave_the_old_file(tmp_path):
    path = tmp_path / "out.bio"
    path.write_text("old")
    with pytest.raises(NersysError, match="Record 1 has overlapping"):
        write_rows([Row("华为", (Span(0, 2, "a"), Span(1, 2, "b")))], str(path))
    assert path.read_text() == "old"


@pytest.mark.parametrize(("header", "line"), [("word,tag\n", 2), ("", 1)])
def test_a_mistyped_first_tag_is_not_taken_for_a_header(tmp_path, header, line):
    rows = ["松,Bbrand", "风,I-brand", *(f"{char},O" for char in "羊毛围巾女包邮新款冬季")]
    with pytest.raises(NersysError, match=f"line {line}: expected a tag"):
        read_records(save(tmp_path / "tags.csv", header + "\n".join(rows)))
