import json

from nersys.data.spans import Record, Span


def lines(*records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def random_record(rng, alphabet="华为手机壳aB5 #=🔥𠮷İ㎏\u3000\u200b\u2028\x85", labels=("a", "品牌", "x-y", "7")):
    text = "".join(rng.choices(alphabet, k=rng.randint(1, 30)))
    spans, start = [], rng.randint(0, 2)
    while (end := start + rng.randint(1, 4)) <= len(text):
        spans.append(Span(start, end, rng.choice(labels)))
        start = end + rng.randint(0, 2)
    return Record(text, tuple(spans))


def save(path, content):
    """A file of text or bytes, or a folder of them."""
    if isinstance(content, dict):
        path.mkdir()
        for name, inner in content.items():
            save(path / name, inner)
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(path)
