"""Seeded random titles, with characters beyond the BMP, through every writer and reader."""

import json
import random

import numpy as np
import pytest

from nersys.formats.options import ReadOptions
from nersys.formats.reading import READERS, check_files, read_records, read_rows
from nersys.formats.source import Row
from nersys.formats.tags import SCHEMES, find_spans, spans_to_tags, tags_to_spans
from nersys.formats.writing import WRITERS, write_rows
from tests.formats.helpers import lines, random_record, save

AWKWARD = "华为aB5 ,;\"'\t\r\n\\[]{}=-_🔥𠮷\x02\u2028"
UNSPACED = '华为手机壳aB5#=,/"🔥𠮷İ㎏'


def titles(seed, *alphabet):
    rng = random.Random(seed)
    return [random_record(rng, *alphabet) for _ in range(40)]


def tags(record):
    return spans_to_tags(len(record.text), record.spans, "bio")


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    """Characters, line ends, titles and records then straddle the pieces in which a file is read."""
    monkeypatch.setattr("nersys.formats.source._BYTES_AT_ONCE", 301)


@pytest.mark.parametrize("format", WRITERS)
@pytest.mark.parametrize("seed", range(5))
def test_every_format_gives_back_what_was_written(tmp_path, format, seed):
    records = titles(seed, AWKWARD) if seed % 2 and format not in SCHEMES else titles(seed)
    path = str(tmp_path / f"out.{format}{'.gz' * (seed == 4)}")
    write_rows(map(Row.of, records), path, format)
    assert read_records(path) == records
    assert [row.text for row in read_rows(path)] == [record.text for record in records]


@pytest.mark.parametrize("seed", range(3))
def test_doccano_gets_utf16_units_and_label_studio_code_points(tmp_path, seed):
    records = titles(seed)
    for format in ("doccano", "label-studio"):
        write_rows(map(Row.of, records), str(tmp_path / format), format)
    tasks = json.loads((tmp_path / "label-studio").read_bytes())
    for (text, spans, *_), line, task in zip(
        records, (tmp_path / "doccano").read_bytes().splitlines(), tasks, strict=True
    ):
        units = text.encode("utf-16-le")
        quotes = [units[2 * start : 2 * end].decode("utf-16-le") for start, end, _ in json.loads(line)["label"]]
        values = [result["value"] for result in task["annotations"][0]["result"]]
        assert quotes == [text[v["start"] : v["end"]] for v in values] == [text[a:b] for a, b, _ in spans]


def brat(records):
    files = {}
    for i, (text, spans, *_) in enumerate(records):
        files[f"{i}.txt"] = text
        files[f"{i}.ann"] = "".join(f"T{a}\t{label} {a} {b}\t{text[a:b]}\n" for a, b, label in spans)
    return files


def per_character(records, line):
    return "".join(
        "".join(f"{line(*pair)}\r\n" for pair in zip(r.text, tags(r), strict=True)) + "\r\n" for r in records
    )


ONLY_READ = {
    "brat": ("brat", brat),
    "tokens.jsonl": ("json", lambda rs: lines(*({"tokens": list(r.text), "ner_tags": tags(r)} for r in rs))),
    "gliner.json": (
        "json",
        lambda rs: json.dumps(
            [{"tokenized_text": list(r.text), "ner": [[a, b - 1, c] for a, b, c in r.spans]} for r in rs], indent=1
        ),
    ),
    "spacy.jsonl": ("json", lambda rs: lines(*([r.text, {"entities": r.spans}] for r in rs))),
    "two": (
        "tags-beside",
        lambda rs: {
            "sentences.txt": "\n".join(" ".join(r.text) for r in rs),
            "tags.txt": "\n".join(" ".join(tags(r)) for r in rs),
        },
    ),
    "paddle.tsv": ("tags-after", lambda rs: "".join(f"{'\x02'.join(r.text)}\t{'\x02'.join(tags(r))}\n" for r in rs)),
    "slashes.txt": (
        "word/tag",
        lambda rs: "\n".join(" ".join(map("/".join, zip(r.text, tags(r), strict=True))) for r in rs),
    ),
    "rows.csv": ("csv", lambda rs: per_character(rs, lambda char, tag: f'"{char.replace('"', '""')}",{tag}')),
    "weibo.txt": ("columns", lambda rs: per_character(rs, lambda char, tag: f"{char}0\t{tag}")),
}


@pytest.mark.parametrize("name", ONLY_READ)
@pytest.mark.parametrize("seed", range(3))
def test_formats_that_are_only_read(tmp_path, name, seed):
    (format, write), records = ONLY_READ[name], titles(seed, UNSPACED)
    path = save(tmp_path / name, write(records))
    assert read_records(path) == records
    assert format in READERS and check_files([path], ReadOptions())["files"][0]["format"] == format


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_plain_titles_keep_their_text_and_line(tmp_path, newline):
    texts = [record.text for seed in range(10) for record in titles(seed)]
    path = save(tmp_path / "titles.txt", newline.join(texts))
    assert [(r.text, r.place) for r in read_rows(path)] == [(t, f"{path}, line {i}") for i, t in enumerate(texts, 1)]
    path = save(tmp_path / "characters.txt", (newline * 2).join(map(newline.join, texts)))
    assert [row.text for row in read_rows(path)] == texts


@pytest.mark.parametrize("seed", range(10))
def test_spans_found_in_arrays_are_those_found_tag_by_tag(seed):
    names = ["O", *(f"{prefix}-{label}" for prefix in "BIMELSU" for label in "ab")]
    ids = np.random.default_rng(seed).integers(len(names), size=300)
    spans, repaired = tags_to_spans([names[i] for i in ids])
    starts, ends, count = find_spans(ids, names)
    assert ([*zip(starts, ends, strict=True)], count) == ([span[:2] for span in spans], repaired)
