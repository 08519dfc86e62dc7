import pytest

from nersys.data.crops import crop
from nersys.data.spans import SpanTable
from tests.helpers import LABELS, TITLES


@pytest.mark.parametrize("seed", range(3))
def test_a_crop_keeps_whole_entities_with_their_labels(seed):
    # No character occurs twice, so a crop's text says where each part of it came from.
    codes = iter(range(0x4E00, 0x9FFF))
    titles = [r._replace(text="".join(c if c == " " else chr(next(codes)) for c in r.text)) for r in TITLES[:50]]
    entities = {r.text[s.start : s.end]: s.label for r in titles for s in r.spans}
    texts, spans = crop([r.text for r in titles], SpanTable.from_records(titles, LABELS).sorted(), 200, seed)
    assert len(texts) == 200 and all(texts) and spans.row.tolist() == sorted(spans.row.tolist())
    for text, found in zip(texts, spans.to_spans(200, LABELS), strict=True):
        touched = {word: label for word, label in entities.items() if set(word.replace(" ", "")) & set(text)}
        assert {text[s.start : s.end]: s.label for s in found} == touched


def test_words_come_in_either_order_and_keep_their_soft_labels():
    spans = SpanTable.of([(0, 0, 2, 0, 0.75), (0, 0, 2, 1, 0.125), (0, 1, 3, 1, 0.0625), (0, 2, 4, 1, 1)])
    texts, found = crop(["罗技鼠标"], spans, 60, 0)
    assert set(texts) == {"罗技", "鼠标", "罗技鼠标", "鼠标罗技", "罗技 鼠标", "鼠标 罗技"}
    own = found[found.row == texts.index("鼠标 罗技")]
    assert [entry[1:] for entry in own.entries()] == [(0, 2, 1), (3, 5, 0), (3, 5, 1)]
    assert own.prob.tolist() == [1, 0.75, 0.125]
