"""The public benchmark files read right. Set NERSYS_DATA to the folder that holds them."""

import os
from pathlib import Path

import pytest

from nersys.data.checks import Contents, check
from nersys.formats.reading import read_records, read_rows

DATA = Path(os.environ.get("NERSYS_DATA", ""))
pytestmark = pytest.mark.skipif(not (DATA / "jd").is_dir(), reason="NERSYS_DATA is not set")


@pytest.mark.parametrize(
    ("name", "records", "types"),
    [
        ("jd/dev.txt", 1011, None),
        ("taobao/train.txt", 5994, 4),
        ("nel_en/valid.jsonl", 992, 1),
        ("cluener/dev.json", 1343, 10),
        ("duel_derived/dev.json", 632, 1),
    ],
)
def test_published_counts(name, records, types):
    found = read_records(str(DATA / name))
    assert len(found) == records
    assert [row.text for row in read_rows(str(DATA / name))] == [record.text for record in found]
    assert types in (None, len({span.label for record in found for span in record.spans}))


def test_check_finds_the_leak_in_taobao():
    files = {name: Contents(read_records(str(DATA / f"taobao/{name}.txt")), {}) for name in ("train", "test")}
    assert check(files)["overlap"][0]["share"] == pytest.approx(0.46, abs=0.02)
