"""Feeds the readers damaged files, of which only a NersysError may come: python -m tests.formats.fuzz SECONDS [SEED]"""

import json
import random
import re
import sys
import tempfile
import time
import traceback
from pathlib import Path

from nersys.errors import NersysError
from nersys.formats.options import ReadOptions
from nersys.formats.reading import READERS, check_files, read_rows
from tests.formats.helpers import save
from tests.formats.test_shapes import SHAPES

VALUES = [None, True, -1, 0, 1.5, 10**30, "", " ", "0", "B-", "\ud83d", [], {}, [[]], [None], [0, 1], {"start": 0}]
PIECES = [b"\n", b"\r", b"\t", b" ", b",", b'"', b"[", b"{", b"\0", b"\xff", b"-1", b"9" * 5000, "🔥²".encode()]
OPTIONS = [
    *[{}] * 20,
    *({"format": name} for name in READERS),
    *({"offsets": unit} for unit in ("utf-16", "inclusive")),
    *({"text_column": "1"}, {"label_column": "id"}, {"empty_titles": "skip"}, {"tag_names": "O"}),
]


def changed(value, rng):
    """The JSON value with one part of it replaced or removed."""
    if not value or not isinstance(value, dict | list) or rng.random() < 0.15:
        return rng.choice(VALUES)
    value, key = value.copy(), rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.15:
        del value[key]
    else:
        value[key] = changed(value[key], rng)
    return value


def damaged(content, rng):
    if isinstance(content, dict):
        return content | {(name := rng.choice(list(content))): damaged(content[name], rng)}
    if isinstance(content, str) and rng.random() < 0.7:
        lines = content.splitlines()
        line = rng.randrange(len(lines) or 1)
        try:
            return "\n".join([*lines[:line], json.dumps(changed(json.loads(lines[line]), rng)), *lines[line + 1 :]])
        except (ValueError, IndexError):
            pass
    data = content if isinstance(content, bytes) else content.encode()
    at, other = (rng.randrange(len(data) + 1) for _ in range(2))
    piece = rng.choice([*PIECES, b"", data[other : other + 20], rng.randbytes(1)])
    return data[:at] + piece + data[at + rng.choice([0, 1, 1, 5, 40, len(data)]) :]


def failures(seconds, seed):
    """Each other exception's traceback, with the file that caused it."""
    rng, end = random.Random(seed), time.monotonic() + seconds
    while time.monotonic() < end:
        name, content = rng.choice(list(SHAPES.items()))
        for _ in range(rng.choice([1, 1, 2, 4])):
            content = damaged(content, rng)
        with tempfile.TemporaryDirectory() as folder:
            path, options = save(Path(folder) / name, content), ReadOptions(**rng.choice(OPTIONS))
            try:
                check_files([path], options) if rng.random() < 0.7 else list(read_rows(path, options))
            except NersysError:
                pass
            except Exception:
                yield traceback.format_exc(limit=-3), f"{name} {options}: {content!r:.600}"


if __name__ == "__main__":
    found = {}
    for trace, file in failures(float(sys.argv[1]), "".join(sys.argv[2:])):
        found.setdefault(tuple(re.findall(r"line \d+, in \w+", trace)), f"{trace}{file}\n")
    print(*found.values(), f"{len(found)} kinds of failure", sep="\n")
    sys.exit(bool(found))
