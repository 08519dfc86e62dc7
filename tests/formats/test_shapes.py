"""The same labelled titles in the shapes of annotation tools and data sets."""

import csv
import gzip
import io
import json
import zipfile
from collections import Counter

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nersys.data.spans import Record, Span
from nersys.errors import NersysError
from nersys.formats.options import ReadOptions
from nersys.formats.reading import check_files, read_records, read_rows
from tests.formats.helpers import lines, save

RECORDS = [
    Record("松风羊毛围巾女", (Span(0, 2, "brand"), Span(2, 4, "material"), Span(4, 6, "goods"))),
    Record("🔥远山𠮷祥茶", (Span(1, 3, "brand"), Span(5, 6, "goods"))),
    Record("包邮新款", ()),
]
WORDS = [["松风", "羊毛", "围巾", "女"], ["🔥", "远山", "𠮷祥", "茶"], ["包邮", "新款"]]
WORD_TAGS = [["B-brand", "B-material", "B-goods", "O"], ["O", "B-brand", "O", "B-goods"], ["O", "O"]]
WORD_SPANS = [[(0, "brand"), (1, "material"), (2, "goods")], [(1, "brand"), (3, "goods")], []]
TAGS = [
    ["B-brand", "I-brand", "B-material", "I-material", "B-goods", "I-goods", "O"],
    ["O", "B-brand", "I-brand", "O", "O", "B-goods"],
    ["O"] * 4,
]
NAMES = ["O", "B-brand", "I-brand", "B-material", "I-material", "B-goods", "I-goods"]
TAGGED = [(list(record.text), tags) for record, tags in zip(RECORDS, TAGS, strict=True)]
NUMBERED = [{"id": str(i), "tokens": t, "ner_tags": [*map(NAMES.index, tags)]} for i, (t, tags) in enumerate(TAGGED)]
FEATURES = {"features": {"ner_tags": {"feature": {"names": NAMES, "_type": "ClassLabel"}, "_type": "List"}}}


def units(text, offset):
    return len(text[:offset].encode("utf-16-le")) // 2


def each(entity, field="entities", title="text", **more):
    """Records whose entities are `entity(start, end, label, quote)`."""
    return [
        {"id": i, title: text, field: [entity(a, b, label, text[a:b]) for a, b, label in spans], **more}
        for i, (text, spans, *_) in enumerate(RECORDS)
    ]


def doccano(**more):
    return [
        {"id": i, "text": text, **more, "label": [[units(text, a), units(text, b), label] for a, b, label in spans]}
        | {"Comments": []}
        for i, (text, spans, *_) in enumerate(RECORDS)
    ]


def region(start, end, label, quote):
    return {"start": start, "end": end, "text": quote, "labels": [label]}


def result(record):
    return [{"from_name": v["labels"][0], "type": "labels", "value": v} for v in record["entities"]]


def tasks(key="annotations"):
    return [{"id": r["id"], "data": {"标题": r["text"]}, key: [{"result": result(r)}]} for r in each(region)]


def short_export(**more):
    """Label Studio's JSON-MIN, with a group for each type. It leaves out a group that has nothing."""
    return [
        {"text": r["text"], "id": r["id"], **more, **{v["labels"][0]: [v] for v in r["entities"]}, "annotation_id": 7}
        for r in each(region)
    ]


def table(rows, delimiter=","):
    csv.writer(out := io.StringIO(), delimiter=delimiter).writerows(rows)
    return out.getvalue()


def cells(records, show=json.dumps):
    names = list(dict.fromkeys(name for record in records for name in record))
    return [names, *([show(v) if isinstance(v := r.get(name), list) else v for name in names] for r in records)]


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(out := io.BytesIO())
    return out.getvalue()


def zipped(files):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return out.getvalue()


def parquet(records, **metadata):
    pq.write_table(pa.Table.from_pylist(records, metadata=metadata), out := io.BytesIO())
    return out.getvalue()


def column_file(line):
    return "".join("".join(f"{line(*pair)}\n" for pair in zip(*title, strict=True)) + "\n" for title in TAGGED)


def suffixed(tag):
    return tag if tag == "O" else f"{tag[2:]}-{tag[0]}"


def halves(token, tag):
    codes = token.encode("utf-16-le")
    return "\n".join(f"{chr(int.from_bytes(codes[i : i + 2], 'little'))}\t{tag}" for i in range(0, len(codes), 2))


def brat(records, newline="\n"):
    text, entities = "", ["#1\tAnnotatorNotes T1\tsure", "R1\tmade_of Arg1:T1 Arg2:T2"]
    for title, spans, *_ in records:
        entities += [f"T1\t{label} {len(text) + a} {len(text) + b}\t{title[a:b]}" for a, b, label in spans]
        text += title + newline
    return text, "\n".join(entities)


def prompts():
    return [
        {"content": text, "result_list": found, "prompt": prompt}
        for prompt in ("brand", "material", "goods")
        for text, spans, *_ in RECORDS
        for found in [[{"text": text[a:b], "start": a, "end": b} for a, b, label in spans if label == prompt]]
    ]


def word_spans(entity, tokens="tokens", field="spans"):
    return [{tokens: w, field: [entity(*span) for span in s]} for w, s in zip(WORDS, WORD_SPANS, strict=True)]


STALE = [{"start": 0, "end": 4, "label": "goods", "text": "过时", "score": 0.5}]
TOKENS = [{"id": str(i), "tokens": tokens, "ner_tags": tags} for i, (tokens, tags) in enumerate(TAGGED)]
PAIRS = [[r["text"], {"entities": r["entities"]}] for r in each(lambda a, b, label, _: [a, b, label])]
SPACED = [[" ".join(tokens), " ".join(tags)] for tokens, tags in TAGGED]
TOKEN_ROWS = [row for title in TAGGED for row in [*zip(*title, strict=True), ("", "")]]
BRAT = {f"t{i}.{s}": c for i, r in enumerate(RECORDS) for s, c in zip(("txt", "ann"), brat([r]), strict=True)}
PER_USER = {
    f"{user}.jsonl": lines(*(r if i % 2 == turn else {**r, "label": []} for i, r in enumerate(doccano())))
    for turn, user in enumerate(["admin", "li"])
}
SHAPES = {
    "doccano.jsonl": lines(*doccano()),
    "doccano-stale.jsonl": lines(*doccano(entities=STALE)),
    "doccano-relations.jsonl": lines(
        *(
            {
                "text": r["text"],
                "entities": [{"start_offset": a, "end_offset": b, "label": c} for a, b, c in r["label"]],
            }
            | {"relations": []}
            for r in doccano()
        )
    ),
    "doccano-graphemes.jsonl": lines(*each(lambda a, b, label, _: [a, b, label], "label", Comments=[])),
    "past-the-end.jsonl": lines(*({"text": r["text"], "labels": r["label"]} for r in doccano())),
    "doccano.zip": zipped({"all.jsonl": lines(*doccano()), "__MACOSX/._all.jsonl": b"\xff"}),
    "doccano-users": PER_USER,
    "doccano-users.zip": zipped(PER_USER),
    "doccano.csv": table(cells(doccano())),
    "tasks.json": json.dumps(tasks(), indent=1),
    "completions.json": json.dumps(tasks("completions")),
    "storage": {
        str(t["id"]): json.dumps({"result": t["annotations"][0]["result"], "task": {"data": t["data"]}}, indent=2)
        for t in tasks()
    },
    "groups.json": json.dumps(short_export()),
    "groups-stale.json": json.dumps(short_export(entities=STALE)),
    "groups.csv": table(cells(short_export())),
    "groups.xlsx": workbook(notes=[["Read me"]], labels=cells(short_export())),
    "prodigy.jsonl": lines(
        *each(lambda a, b, c, _: {"start": a, "end": b, "token_start": 0, "label": c}, "spans", answer="accept")
    ),
    "adaseq.jsonl": lines(*each(lambda a, b, label, _: {"start": a, "end": b, "type": label}, "spans")),
    "inclusive.json": json.dumps(
        each(lambda a, b, c, quote: {"start_idx": a, "end_idx": b - 1, "type": c, "entity": quote})
    ),
    "inclusive-unquoted.json": json.dumps(each(lambda a, b, c, _: {"start_pos": a, "end_pos": b - 1, "label_type": c})),
    "camel.jsonl": lines(
        *each(lambda a, b, c, _: {"beginOffset": a, "endOffset": b, "entityType": c}, "found", "sentence")
    ),
    "length.jsonl": lines(*each(lambda a, b, label, _: {"offset": a, "length": b - a, "category": label})),
    "pair.jsonl": lines(*each(lambda a, b, label, quote: {"span": [a, b], "tag": label, "word": quote}, "mentions")),
    "nested.jsonl": lines(
        *each(lambda a, b, c, q: {"at": {"begin": a, "end": b}, "entity_type": c, "entity": q}, "list")
    ),
    "rasa.jsonl": lines(*each(lambda a, b, label, _: {"start": a, "end": b, "entity": label, "value": "synonym"})),
    "quoted-lists.jsonl": lines(*each(lambda a, b, label, quote: [quote, label, a, b], "实体")),
    "two-lists.jsonl": lines(
        *(
            {"text": r["text"], "first": r["entities"][:1], "rest": r["entities"][1:]}
            for r in each(lambda a, b, label, _: {"start": a, "end": b, "type": label})
        )
    ),
    "spacy.json": json.dumps(PAIRS),
    "spacy.jsonl": lines(*PAIRS),
    "wrapped.json": json.dumps({"classes": ["brand"], "annotations": [*PAIRS, None]}, indent=2),
    "uie.txt": lines(*prompts()),
    "tokens.jsonl": lines(*({**r, "pos_tags": [1] * len(r["tokens"])} for r in TOKENS)),
    "text-and-tags.jsonl": lines(*({"text": "".join(tokens), "labels": tags} for tokens, tags in TAGGED)),
    "words.jsonl": lines(*({"words": w, "tags": t} for w, t in zip(WORDS, WORD_TAGS, strict=True))),
    "text-and-words.jsonl": lines(
        *({"text": "".join(w), "tokens": w, "ner": t} for w, t in zip(WORDS, WORD_TAGS, strict=True))
    ),
    "bare-types.jsonl": lines(*({"tokens": t, "ner_tags": [x[2:] or x for x in tags]} for t, tags in TAGGED)),
    "token-pairs.jsonl": lines(*(list(zip(*title, strict=True)) for title in TAGGED)),
    "tokens.csv": table(cells(TOKENS, repr)),
    "arrays.csv": table(cells(TOKENS, lambda items: repr(items).replace(",", ""))),
    "numbers.parquet": parquet(NUMBERED, huggingface=json.dumps({"info": FEATURES})),
    "numbers": {"train.jsonl": lines(*NUMBERED), "dataset_info.json": json.dumps(FEATURES), "README.md": "# Data"},
    "numbers-listed": {"train.jsonl": lines(*NUMBERED), "labels.txt": "\n".join(NAMES)},
    "gliner.json": json.dumps(word_spans(lambda i, label: [i, i, label], "tokenized_text", "ner")),
    "token-spans.jsonl": lines(*word_spans(lambda i, label: {"start": i, "end": i + 1, "type": label})),
    "positions.json": json.dumps(word_spans(lambda i, label: {"index": [i], "type": label}, "sentence", "ner")),
    "paddle.tsv": "text_a\tlabel\n"
    + "".join(f"{'\x02'.join(t)}\t{'\x02'.join(map(suffixed, x))}\n" for t, x in TAGGED),
    "spaced.txt": "".join(f"{tokens}\t{tags}\n" for tokens, tags in SPACED),
    "spaced.csv": table([["text", "labels"], *SPACED]),
    "spaced-with-ids.tsv": table([["id", "text", "tags"], *([i, *row] for i, row in enumerate(SPACED))], "\t"),
    "one-line.txt": "".join(f"{tokens} {tags}\n" for tokens, tags in SPACED),
    "headerless.csv": table([r["text"], json.dumps(r["entities"])] for r in each(region)),
    "two-files": {name: "\n".join(row[i] for row in SPACED) for i, name in enumerate(["seq.in", "seq.out"])},
    "slashes.txt": "\n".join(
        " ".join(f"{word}/{tag[2:] or 'o'}" for word, tag in zip(*title, strict=True))
        for title in zip(WORDS, WORD_TAGS, strict=True)
    ),
    "token-rows.csv": table([("字", "标签"), *TOKEN_ROWS]),
    "token-rows.txt": table(TOKEN_ROWS),
    "token-rows.xlsx": workbook(data=TOKEN_ROWS),
    "sentence-ids.csv": table(
        [("Sentence #", "Word", "Tag")]
        + [("" if j else f"S{i}", *pair) for i, t in enumerate(TAGGED) for j, pair in enumerate(zip(*t, strict=True))]
    ),
    "sentence-ids.tsv": table([(i, *pair) for i, t in enumerate(TAGGED) for pair in zip(*t, strict=True)], "\t"),
    "header.tsv": "word\ttag\n# id = 1\n" + column_file(lambda token, tag: f"{token}\t{tag}"),
    "suffixed.txt": column_file(lambda token, tag: f"{token} {suffixed(tag)}"),
    "weibo.txt": column_file(lambda token, tag: f"{token}{int(tag[0] == 'I')}\t{tag}"),
    "halves.txt": column_file(halves).encode("utf-8", "surrogatepass"),
    "brat": {**BRAT, "annotation.conf": "[entities]"},
    "brat.zip": zipped({f"corpus/{name}": content for name, content in BRAT.items()}),
    "brat-lines": dict(zip(["all.txt", "all.ann"], brat(RECORDS, "\r\n"), strict=True)),
}


@pytest.mark.parametrize("name", SHAPES)
def test_every_shape_gives_the_same_records(tmp_path, name):
    path = save(tmp_path / name, SHAPES[name])
    assert read_records(path) == RECORDS
    assert list(dict.fromkeys(row.text for row in read_rows(path))) == [record.text for record in RECORDS]
    (file,) = check_files([path], ReadOptions())["files"]
    assert (file["labelled"], file["records"], file["entities"], file["implausible"]) == (True, 3, 5, [])


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.jsonl", **options):
        notes = Counter()
        return read_records(save(tmp_path / name, content), ReadOptions(**options), notes), notes

    return read


UNDONE = {
    "short.json": json.dumps([*short_export(), {"text": "未标", "id": 8, "annotation_id": None}, {"text": "未标"}]),
    "short.csv": table(cells([*short_export(), {"text": "未标", "id": 8}, {"text": "未标", "id": 9}])),
    "tasks.json": json.dumps(
        [
            *tasks(),
            {"data": {"标题": "未标"}, "predictions": tasks()[0]["annotations"]},
            {"data": {"标题": "跳过"}, "annotations": [{"result": [], "was_cancelled": True}]},
        ]
    ),
    "prodigy.jsonl": SHAPES["prodigy.jsonl"]
    + lines({"text": "未标", "answer": "ignore"}, {"text": "错的", "spans": [[0, 1, "a"]], "answer": "reject"}),
    "blank.csv": table(cells([*each(region), {"text": "未标"}, {"text": "也未标"}])),
    "brat": {**BRAT, "u1.txt": "未标", "u2.txt": "也未标"},
}


@pytest.mark.parametrize("name", UNDONE)
def test_what_a_file_marks_as_undone_is_left_out_with_a_count(read, name):
    records, notes = read(UNDONE[name], name)
    assert (records, list(notes.values()), "left out" in next(iter(notes))) == (RECORDS, [2], True)


def project(empty):
    return lines(*({"text": f"松风{i}", "label": [] if empty(i) else [[0, 2, "brand"]]} for i in range(100)))


@pytest.mark.parametrize(("empty", "count"), [(lambda i: i % 8, 87), (lambda i: i >= 88, 12)])
def test_implausibly_many_empty_titles_stop_with_both_ways_on(read, empty, count):
    with pytest.raises(NersysError, match=rf"{count} of 100 titles.*--empty-titles skip.*--empty-titles keep"):
        read(project(empty))
    records, notes = read(project(empty), empty_titles="skip")
    assert (len(records), list(notes.values())) == (100 - count, [count])
    assert len(read(project(empty), empty_titles="keep")[0]) == 100


def test_real_negatives_stay(read):
    assert len(read(project(lambda i: i % 7 == 0))[0]) == 100
    assert read(SHAPES["suffixed.txt"], "dev.txt", empty_titles="skip")[0] == RECORDS


def test_a_list_that_is_not_read_is_counted_and_can_be_asked_for(read):
    content = lines({"text": "松风围巾", "entities": [[0, 4, "goods"]], "label": [[0, 2, "brand"]]})
    (record,), notes = read(content)
    assert (record.spans, ["'entities'" in note for note in notes]) == (((0, 2, "brand"),), [True])
    assert read(content, label_column="entities") == ([Record("松风围巾", (Span(0, 4, "goods"),))], {})


def test_predictions_beat_the_labels_that_their_input_had(read):
    predicted = [{"start": 0, "end": 1, "label": "x", "text": "松", "score": 0.9}]
    records, _ = read(lines({**doccano()[0], "entities": predicted}, {**doccano()[1], "entities": []}))
    assert [record.spans for record in records] == [((0, 1, "x"),), ()]


def test_offsets_that_the_file_does_not_explain_are_asked_for(read):
    content = lines({"text": "🔥华为手机壳", "label": [[2, 4, "brand"]]})
    with pytest.raises(
        NersysError, match=r"line 1: .*'华为', pass --offsets utf-16.*'为手', pass --offsets code-points"
    ):
        read(content)
    found = [read(content, offsets=unit)[0][0].spans[0][:2] for unit in ("utf-16", "code-points", "inclusive")]
    assert found == [(1, 3), (2, 4), (2, 5)]


def test_label_studio_quotes_collapse_spaces_and_its_labels_may_have_them(read):
    content = lines({"text": "Pine  Wind 围巾", "label": [region(0, 10, "Brand Name", "Pine Wind")]})
    assert read(content)[0][0].spans == ((0, 10, "Brand Name"),)
    conll = "-DOCSTART- -X- O\nPine -X- _ B-Brand Name\nWind -X- _ I-Brand Name\nscarf -X- _ O\n"
    for content in (conll, conll.replace(" -X- _", "")):
        assert read(content, "a.conll")[0] == [Record("Pine Wind scarf", (Span(0, 9, "Brand Name"),))]


@pytest.mark.parametrize("content", ["松 B-a\n风 UNK\n\n茶 O\n", "松 风\tB-a UNK\n茶\tO\n"])
def test_unknown_tags_make_a_title_partial(read, content):
    assert read(content, "a.txt")[0] == [Record("松风", (Span(0, 1, "a"),), partial=True), Record("茶")]


def test_integer_tags_take_their_names_from_the_option(read):
    assert read(lines(*NUMBERED), tag_names=",".join(NAMES))[0] == RECORDS


REFUSED = [
    ("a.jsonl", lines(*NUMBERED), "line 1: the tags in 'ner_tags' are integers.*--tag-names"),
    ("a.jsonl", lines({"tokens": ["松", "风"], "tags": ["B-a"]}), "line 1: 1 tags for 2 tokens"),
    ("a.jsonl", lines({"text": "松风", "entities": [{"entity": "松风", "type": "a"}]}), "needs a start, an end"),
    ("a.jsonl", lines({"text": "松风茶", "a": [[0, 2, "x"]], "b": [[1, 3, "x"]]}), "disagree.*--label-column"),
    ("a.json", json.dumps(doccano())[:-1], "the file ends inside its array"),
    (
        "a.conll",
        "松风羊毛围巾 -X- _ B-brand\n\n远山茶 -X- _ B-brand\n",
        "every entity is a whole title.*Export as JSON",
    ),
    ("a.txt", "松 O\n\ud83d O\n".encode("utf-8", "surrogatepass"), "line 1: the title holds half of a UTF-16 pair"),
    ("a.txt", "松 brand\n风 brand\n", "line 1: expected a token and a tag"),
    ("a.ann", BRAT["t0.ann"], "the .txt of the same name is not beside it"),
    ("tags.txt", SPACED[0][1], "holds only tags"),
    ("a.zip", SHAPES["doccano.zip"][:-30], "damaged or unfinished zip"),
    ("a.xlsx", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "old .xls workbook, or one with a password"),
    ("a.xlsx", "<table></table>", "is not a workbook"),
    ("a.docx", zipped({"[Content_Types].xml": ""}), "an office document"),
    ("a.jsonl", gzip.compress(b"{}"), "compressed with gzip"),
    ("mixed", {"a.jsonl": lines(*doccano()), "b.txt": "松风围巾"}, "b.txt.*The files beside it are labelled"),
]


@pytest.mark.parametrize(("name", "content", "message"), REFUSED, ids=[message for *_, message in REFUSED])
def test_a_refusal_names_its_cause_and_check_gives_the_same(tmp_path, name, content, message):
    path = save(tmp_path / name, content)
    for action in (read_records, lambda path: check_files([path], ReadOptions())):
        with pytest.raises(NersysError, match=message) as error:
            action(path)
        assert "--encoding" not in str(error.value)


@pytest.mark.parametrize("name", ["a.json.gz", "a.zip"])
def test_a_small_file_that_expands_without_end_is_refused(read, monkeypatch, name):
    monkeypatch.setattr("nersys.formats.source.MAX_EXPANDED", 2_000_000)
    content = b"[" + b" " * 3_000_000 + b"]"
    with pytest.raises(NersysError, match="expands to more than the limit of 2 MB"):
        read(gzip.compress(content) if name.endswith(".gz") else zipped({"a.json": content}), name)


def test_the_sheet_with_titles_is_read_unless_another_is_named(tmp_path):
    path = save(tmp_path / "a.xlsx", workbook(说明=[["请填写"]], 一月=[["标题"], ["松风"]], 二月=[["标题"], ["远山"]]))
    notes = Counter()
    assert [row.text for row in read_rows(path, notes=notes)] == ["松风"]
    assert list(notes.values()) == [2]
    assert [row.text for row in read_rows(path, ReadOptions(sheet="二月"))] == ["远山"]


@pytest.mark.parametrize("header", ["", "编号,描述,价格\n", "id,title,price\n"])
def test_a_column_is_named_by_its_number_with_or_without_a_header(tmp_path, header):
    path = save(tmp_path / "a.csv", header + "1001,松风围巾,27.00\n1002,远山茶,9\n")
    assert [row.text for row in read_rows(path, ReadOptions(text_column="2"))] == ["松风围巾", "远山茶"]
