"""Lists, rules and ranking, on a stand-in for the model whose spans each test states."""

import itertools
import random
import re

import numpy as np
import pytest
from ahocorasick_rs import AhoCorasick

from nersys.attributes import ranking
from nersys.attributes.attribute import disjoint
from nersys.attributes.building import build
from nersys.attributes.customization import Customization
from nersys.attributes.known import Known
from nersys.attributes.mentions import Batch, Matches, blocked_by
from nersys.attributes.spec import Spec
from nersys.attributes.thresholds import fewest_values, for_precision
from nersys.attributes.titles import Titles, name_key
from nersys.data.decoding import Decoder
from nersys.data.spans import SpanTable, overlap
from nersys.data.tradeoff import Outcomes, wilson
from nersys.errors import NersysError

LABELS = ["brand", "colour", "product"]
BRANDS = {
    "type": "brand",
    "values": ["鸿星尔克（ERKE）", "苹果（Apple）", "图拉斯", "李宁（LI-NING）", "hp"],
    "single": True,
}
COLOURS = {"type": "colour", "values": ["红（red）", "蓝色", "深蓝色", "米白"]}


def model(**words):
    """It finds each of these words, with its label and score."""

    def analyse(texts):
        found = [
            (row, *match.span(), LABELS.index(label), score)
            for word, (label, score) in words.items()
            for row, text in enumerate(texts)
            for match in re.finditer(word, text)
        ]
        candidates = SpanTable.of(found).sorted()
        return Decoder(0.4)(candidates), candidates

    return analyse


def customized(analyse, examples=(), dev=(), **specs):
    built, reports = build({name: Spec(**spec) for name, spec in specs.items()}, LABELS, analyse, examples, dev)
    stored = Customization.from_bytes(built.to_bytes())

    def resolve(*texts):
        return stored.resolve(Batch(texts, *analyse(texts)))

    resolve.reports = reports
    return resolve


def entities(resolve, text):
    spans, values, *_ = resolve(text)
    return [(text[a:b], LABELS[label], value) for (_, a, b, label), value in zip(spans.entries(), values, strict=True)]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("ＥＲＫＥ跑鞋", "鸿星尔克（ERKE）"),
        ("🔥İ 新款鸿星尔克跑鞋", "鸿星尔克（ERKE）"),
        ("APPLE/苹果 手机", "苹果（Apple）"),
        ("lining 卫衣", "李宁（LI-NING）"),
        ("Li Ning卫衣", "李宁（LI-NING）"),
        ("pineapple 果汁", None),
        ("chp 打印机", None),
        ("\ud83d", None),
        ("", None),
    ],
)
def test_a_listed_name_is_found_where_the_model_missed_it(text, value):
    assert customized(model(), brand=BRANDS)("x", text).columns["brand"] == [None, value]


def test_the_models_spans_settle_which_name_is_the_brand():
    text = "适用苹果手机壳 图拉斯"
    assert customized(model(), brand=BRANDS)(text).columns["brand"] == ["苹果（Apple）"]
    assert customized(model(图拉斯=("brand", 0.9)), brand=BRANDS)(text).columns["brand"] == ["图拉斯"]
    assert customized(model(图拉斯=("brand", 0.3)), brand=BRANDS)(text).columns["brand"] == ["图拉斯"]


def test_entities_gain_their_values():
    resolve = customized(model(苹果Apple=("brand", 0.9), 图拉斯=("brand", 0.5), 壳=("product", 0.9)), brand=BRANDS)
    assert entities(resolve, "苹果Apple 图拉斯壳") == [
        ("苹果Apple", "brand", "苹果（Apple）"),
        ("图拉斯", "brand", "图拉斯"),
        ("壳", "product", None),
    ]
    assert entities(resolve, "新 ERKE") == [("ERKE", "brand", "鸿星尔克（ERKE）")]


def test_fragments_are_no_values():
    resolve = customized(model(红米=("brand", 0.9)), colour=COLOURS)
    texts = "红米 深蓝色", "大米 白菜", "RED 蓝色 红", "red2"
    assert resolve(*texts).columns["colour"] == [["深蓝色"], [], ["红（red）", "蓝色"], []]


def test_unlisted_values_are_kept_or_dropped_and_counted():
    analyse, texts = model(紫色=("colour", 0.9)), ("紫色 蓝色", "紫色")
    dropped = customized(analyse, colour=COLOURS)(*texts)
    assert (dropped.columns["colour"], dropped.unlisted) == ([["蓝色"], []], {"colour": {"紫色": 2}})
    kept = customized(analyse, colour=COLOURS | {"unlisted": "keep"})(*texts)
    assert kept.columns["colour"] == [["紫色", "蓝色"], ["紫色"]]
    assert customized(analyse, colour={"type": "colour", "single": True})(*texts).columns["colour"] == ["紫色"] * 2


def test_always_and_never_take_effect_whatever_the_model_and_the_threshold():
    analyse = model(一头牛奶=("product", 0.999), 苹果=("brand", 0.999), 红=("colour", 0.999))
    brand = BRANDS | {"always": ["认养一头牛", "erke", "红旗"], "threshold": 1}
    resolve = customized(analyse, brand=brand, colour=COLOURS | {"never": ["口红"], "unlisted": "keep"})
    assert resolve("苹果味 认养一头牛奶", "ERKE 口红", "红旗 口红 红").columns == {
        "brand": ["认养一头牛", "鸿星尔克（ERKE）", "红旗"],
        "colour": [[], [], ["红（red）"]],
    }
    assert entities(resolve, "口红认养一头牛奶红旗") == [
        ("认养一头牛", "brand", "认养一头牛"),
        ("红旗", "brand", "红旗"),
    ]
    with pytest.raises(NersysError, match="both always and never"):
        customized(analyse, brand=BRANDS | {"always": ["A1"], "never": ["ａ1"]})


def test_a_threshold_takes_the_place_of_the_models():
    analyse = model(甲=("colour", 0.2), 乙=("colour", 0.6), 丙=("colour", 0.9))
    for threshold, wanted in ((None, "乙丙"), (0.1, "甲乙丙"), (0.6, "乙丙"), (0.7, "丙")):
        resolve = customized(analyse, colour={"type": "colour", "threshold": threshold})
        assert resolve("甲乙丙").columns["colour"] == [list(wanted)]
        assert [text for text, *_ in entities(resolve, "甲乙丙")] == list(wanted)


def known(pairs):
    return [Known(text, {"brand": [cell]}) for text, cell in pairs]


def test_examples_give_aliases_and_priors():
    brand = BRANDS | {"values": [*BRANDS["values"], "百得（BEST）", "百得（BLACK&DECKER）", "时尚"]}
    pairs = [("iPhone 手机", "Apple"), ("百得电钻", "百得（BLACK&DECKER）"), ("时尚 图拉斯壳", "图拉斯")]
    examples = known((f"{text} {i}", cell) for i in range(20) for text, cell in pairs)
    analyse, texts = model(iPhone=("brand", 0.8)), ("iPhone 15", "百得扳手", "时尚 李宁卫衣")
    assert customized(analyse, brand=brand)(*texts).columns["brand"] == [None, "百得（BEST）", "时尚"]
    resolve = customized(analyse, examples, brand=brand)
    assert resolve(*texts).columns["brand"] == ["苹果（Apple）", "百得（BLACK&DECKER）", "李宁（LI-NING）"]
    assert resolve.reports["brand"]["aliases"] == {"iphone": "苹果（Apple）"}


def test_a_few_examples_leave_the_lists_working_and_bring_values_of_their_own():
    examples = known([("飞跃 帆布鞋", "飞跃（Feiyue）"), ("苹果手机", "苹果")])
    resolve = customized(model(), examples, brand=BRANDS | {"unlisted": "keep"})
    assert resolve("FEIYUE 鞋", "新款erke").columns["brand"] == ["飞跃（Feiyue）", "鸿星尔克（ERKE）"]
    closed = customized(model(), examples, brand=BRANDS)
    assert (closed("飞跃鞋").columns["brand"], closed.reports["brand"]["unlisted"]) == ([None], {"飞跃（Feiyue）": 1})


def test_a_precision_is_reached_or_the_reason_is_given():
    analyse = model(甲甲=("brand", 0.9), 乙乙=("brand", 0.6))
    dev = known([("甲甲", "甲甲")] * 60 + [("乙乙", "乙乙"), ("乙乙", "丙")] * 20)

    def report(dev):
        return customized(analyse, dev=dev, brand={"type": "brand", "single": True, "precision": 0.95}).reports["brand"]

    found = report(dev)
    assert (found["verdict"], found["threshold"], found["scores"]["recall"]) == ("reached", 0.9, 0.6)
    assert found["scores"]["recall_interval"] == pytest.approx([0.502, 0.691], abs=1e-3)
    assert [report(part)["verdict"] for part in (dev[:10], [], dev[60:])] == ["too little data"] * 2 + ["out of reach"]


def test_the_fewest_values_that_show_a_precision():
    def verdict(count):
        return for_precision(Outcomes(np.ones(count), np.ones(count, bool), count), 0.95).verdict

    assert (verdict(fewest_values(0.95)), verdict(fewest_values(0.95) - 1)) == ("reached", "too little data")


def test_wilsons_interval_equals_scipys():
    from scipy.stats import binomtest

    for right, total in ((0, 5), (7, 9), (95, 100)):
        assert wilson(right, total) == pytest.approx(binomtest(right, total).proportion_ci(method="wilson"), abs=1e-4)


def test_the_fit_finds_the_optimum_that_scipy_finds():
    from scipy.optimize import minimize

    rng = np.random.default_rng(0)
    x, offsets, prior = rng.normal(size=(300, 4)).astype(np.float32), rng.normal(size=300), rng.normal(size=4)
    group, right = np.sort(rng.integers(100, size=300)), x[:, 0] + rng.normal(size=300) > 1

    def plain(weights):
        odds = np.exp(x @ weights + offsets)
        chances = [(odds[(group == g) & right].sum() or 1) / (1 + odds[group == g].sum()) for g in set(group)]
        return -np.log(chances).sum() + ((weights - prior) ** 2).sum()

    assert ranking.fit(x, offsets, group, right, prior) == pytest.approx(minimize(plain, prior).x, abs=0.01)


@pytest.mark.parametrize("seed", range(10))
def test_search_blocking_and_overlaps_equal_plain_ones(seed):
    rng, alphabet = random.Random(seed), "甲乙aＡ1２ .-🔥İ\u200b\n"
    texts = ["".join(rng.choices(alphabet, k=rng.randint(0, 12))) for _ in range(30)]
    keys = sorted({name_key("".join(rng.choices(alphabet, k=rng.randint(1, 3)))) for _ in range(20)} - {""})
    name, start, end = (titles := Titles(texts)).find(AhoCorasick(keys))
    wanted = [
        (row, key)
        for row, text in enumerate(texts)
        for key in keys
        for _ in re.finditer(f"(?={re.escape(key)})", name_key(text))
    ]
    assert sorted(zip(titles.rows(start).tolist(), (keys[i] for i in name), strict=True)) == wanted
    assert [name_key(text) for text in titles.quote(start, end)] == [keys[i] for i in name]

    spans = [(a := rng.randrange(60), a + rng.randint(1, 5)) for _ in range(40)]
    (start, end), phrases = np.array(spans).T, spans[:8]
    blocked = [any(overlap(s, p) and not (s[0] <= p[0] and p[1] <= s[1] and s != p) for p in phrases) for s in spans]
    assert blocked_by(Matches(start[:8], start[:8], end[:8]), start, end).tolist() == blocked
    kept = []
    for span in spans:
        kept += [span] * (not any(overlap(span, other) for other in kept))
    assert [spans[i] for i in disjoint(start, end, -np.arange(40.0))] == sorted(kept)


@pytest.mark.parametrize("seed", range(10))
def test_titles_get_the_same_answers_alone_and_the_rules_hold(seed):
    rng = random.Random(seed)

    def words(count, least=1):
        return ["".join(rng.choices("甲乙丙丁", k=rng.randint(least, 3))) for _ in range(count)]

    analyse = model(**{word: (rng.choice(LABELS), rng.random()) for word in words(12)})
    brand = {"type": "brand", "values": words(8), "single": True, "always": ["戊甲"], "unlisted": "keep"}
    colour = {"type": "colour", "values": words(8), "never": ["丁丁丁丁"], "threshold": rng.random() / 2}
    resolve = customized(analyse, brand=brand, colour=colour)
    texts = ["".join(rng.choices("甲甲乙丙丁丁丁戊 ", k=rng.randint(0, 16))) for _ in range(30)]
    together = resolve(*texts)
    for row, text in enumerate(texts):
        alone, own = resolve(text), together.entities.row == row
        spans = [entry[1:] for entry in alone.entities.entries()]
        assert spans == [entry[1:] for entry in together.entities[own].entries()]
        assert alone.values == [value for value, mine in zip(together.values, own, strict=True) if mine]
        assert alone.columns == {name: [column[row]] for name, column in together.columns.items()}
        assert all(a[1] <= b[0] for a, b in itertools.pairwise(spans))
        assert all((*match.span(), 0) in spans for match in re.finditer("戊甲", text))
        assert "戊甲" not in text or alone.columns["brand"] == ["戊甲"]
        assert not any(overlap(s, m.span()) for m in re.finditer("丁丁丁丁", text) for s in spans if s[2] == 1)
