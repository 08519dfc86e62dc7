from nersys.data.recombination import recombine
from nersys.data.spans import Record, Span


def test_new_titles_keep_each_type_in_its_place():
    records = [
        Record(f"{a}包邮{b}", (Span(0, 2, "a"), Span(4, 6, "b")))
        for a, b in zip(("华为", "小米"), ("手机", "冰箱"), strict=True)
    ]
    made = list(recombine(records, 200, seed=0))
    assert made == list(recombine(records, 200, seed=0)) and len(set(made)) > 10
    assert all(
        c in options for t in made for c, options in zip(t, ["华小", "为米", "包", "邮", "手冰", "机箱"], strict=True)
    )
