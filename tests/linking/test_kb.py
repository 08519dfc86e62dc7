import random

import pytest

import nersys
from nersys.errors import NersysError
from nersys.inference.linking.candidates import Finder
from nersys.inference.linking.kb import KnowledgeBase, Origin, gather
from nersys.inference.linking.kb_files import Entry
from nersys.storage import Folder
from tests.linking.world import document, write_lines

APPLE = Entry("7", "苹果公司", ("Brand", "Organization"), "美国公司\n1976年", ("Apple", "苹果"))
ATTRIBUTES = [{"predicate": "成立", "object": "1976年"}, {"predicate": "义项描述", "object": "美国公司"}]
DUEL = {"subject_id": "7", "subject": "苹果公司", "alias": ["Apple", "苹果"], "data": ATTRIBUTES}
PLAIN = {"id": 7, "name": "苹果公司", "aliases": "Apple|苹果", "description": APPLE.description}


def offered(finder, text, mention, given=None):
    [question] = finder.questions(document(text, (mention, ""), given=given))
    return [(entry.id, origin) for entry, origin in question.candidates]


def finder(*entries, **tables):
    return Finder(KnowledgeBase.build(entries, **tables), 64, 3)


@pytest.mark.parametrize(
    "record", [DUEL | {"type": "Brand|Organization"}, DUEL | {"type": list(APPLE.types)}, PLAIN | {"type": APPLE.types}]
)
def test_json_formats_give_the_same_entity(tmp_path, record):
    assert list(gather([str(write_lines(tmp_path / "kb.json", [record]))])[0]) == [APPLE]


@pytest.mark.parametrize(("encoding", "option"), [("utf-8-sig", "utf-8"), ("gb18030", "gb18030")])
def test_a_csv_as_excel_saves_it(tmp_path, encoding, option):
    rows = (
        'ID,Name,Aliases,Type,Description\r\n7,苹果公司,Apple；苹果,Brand|Organization,"美国公司\n1976年"\r\n,,,,\r\n'
    )
    (tmp_path / "kb.csv").write_bytes(rows.encode(encoding))
    assert list(gather([str(tmp_path / "kb.csv")], encoding=option)[0]) == [APPLE]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"id": "1"}, "line 1: the entity has no"),
        ({"id": 1.5, "name": "a"}, "not an id"),
        ({"id": "NIL", "name": "a"}, "would read as NIL"),
        ({"name": "a", "data": "b"}, '"data" must be a list'),
        ({"name": {"zh": "a"}}, "expected text"),
    ],
)
def test_a_bad_entity_is_named(tmp_path, record, message):
    with pytest.raises(NersysError, match=message):
        gather([str(write_lines(tmp_path / "kb.json", [record]))])


def test_duplicate_ids_are_counted_and_a_built_kb_can_be_extended(tmp_path):
    Folder.at(tmp_path).write("old.kb", KnowledgeBase.build([APPLE], synonyms=[["梨", "雪梨"]]).content)
    more = write_lines(tmp_path / "more.jsonl", [{"id": "7", "name": "苹果"}, {"id": "8", "name": "梨"}])
    kb, notes = gather([str(tmp_path / "old.kb"), str(more)])
    assert [entry.name for entry in kb] == ["苹果", "梨"]
    assert notes == ["1 duplicate KB ids, such as '7'; the last entity with each id counts"]
    assert kb.named("雪梨") == [(Entry("8", "梨"), Origin.SYNONYM)]


def test_a_cut_off_kb_is_refused(tmp_path):
    (tmp_path / "cut.kb").write_bytes(KnowledgeBase.build([APPLE]).content.to_pybytes()[:-40])
    with pytest.raises(NersysError, match="damaged"):
        gather([str(tmp_path / "cut.kb")])


def test_every_way_to_find_a_candidate():
    entries = APPLE, Entry("8", "电饭煲"), Entry("9", "Fright Night (2011 film)"), Entry("10", "海绵宝宝")
    found = finder(*entries, synonyms=[["电饭锅", "电饭煲"]], hypernyms=[["迷你煲", "电饭煲"]])
    assert offered(found, "电饭煲", "电饭煲") == [("8", Origin.NAME)]  # it has no aliases
    assert offered(found, "ＡＰＰＬＥ手机", "ＡＰＰＬＥ") == [("7", Origin.ALIAS)]
    assert offered(found, "fright night", "fright night") == [("9", Origin.ALIAS)]
    assert offered(found, "电饭锅", "电饭锅") == [("8", Origin.SYNONYM)]
    assert offered(found, "迷你煲", "迷你煲") == [("8", Origin.HYPERNYM)]
    assert offered(found, "海棉宝宝", "海棉宝宝") == [("10", Origin.FUZZY)]
    assert offered(found, "苹果", "苹果", given=("8", "unknown")) == [("8", Origin.GIVEN)]
    assert offered(found, "水果厂", "水果厂") == []
    assert offered(found.remembering([document("水果厂新品", ("水果厂", "7"))]), "水果厂", "水果厂") == [
        ("7", Origin.MINED)
    ]


def test_a_name_answers_to_either_half_but_not_to_its_qualifier():
    names = "耐克（NIKE）", "苹果（Apple）", "Maple", "红楼梦（小说）", "英雄(2002)", "吊带/背心", "AC/DC"
    found = finder(*(Entry(name, name) for name in names), Entry("7", "公司", aliases=("ERKE（鸿星尔克）",)))
    for mention, entity in {
        "Nike": names[0],
        "耐克": names[0],
        "Apple": names[1],
        "背心": names[5],
        "鸿星尔克": "7",
    }.items():
        assert offered(found, mention, mention) == [(entity, Origin.ALIAS)]
    assert not any(found.kb.named(key) for key in ("小说", "2002", "dc"))


def test_a_stored_kb_keeps_its_index_until_it_is_built_again(tmp_path, monkeypatch):
    entries = [Entry("1", "耐克（NIKE）")], [APPLE, Entry("9", "Fright Night (2011 film)"), Entry("8", "苹果（水果）")]
    with monkeypatch.context() as before:
        before.setattr("nersys.inference.linking.kb._halves", lambda name: [])
        old, plain = (KnowledgeBase.build(own, [["梨", "耐克"]]) for own in entries)
    assert plain.reindexed().content == plain.content  # a run's stages are keyed by these bytes
    Folder.at(tmp_path).write("old.kb", old.content)
    assert gather([str(tmp_path / "old.kb")])[0].content == old.content and not old.named("nike")
    nersys.build_kb(tmp_path / "old.kb", tmp_path / "new.kb")
    new = gather([str(tmp_path / "new.kb")])[0]
    assert [entry.id for key in ("nike", "梨") for entry, _ in new.named(key)] == ["1", "1"]


def test_near_names_equal_a_plain_search():
    def edits(word):
        cuts = [(word[:i], word[i:]) for i in range(len(word) + 1)]
        changed = {a + new + b[skip:] for a, b in cuts for new in ["", *"甲乙丙"] for skip in (0, 1)}
        swapped = {a + b[1::-1] + b[2:] for a, b in cuts}
        return {other for other in changed | swapped if max(len(word), len(other)) > 3}

    assert not KnowledgeBase.build([Entry("1", "Maple")]).near("apple", 3)
    rng = random.Random(0)
    words = sorted({"".join(rng.choices("甲乙丙", k=rng.randint(2, 6))) for _ in range(200)})
    kb = KnowledgeBase.build([Entry(word, word) for word in words[::2]])
    for word in words[1::2]:
        assert {entry.id for entry in kb.near(word, 999)} == edits(word) & set(words[::2])


def test_an_example_sees_no_prior_or_alias_from_its_own_label_or_its_copies():
    alone, copy = document("水果厂新品", ("水果厂", "7")), document("水果厂 新品", ("水果厂", "7"))
    others = [document("苹果手机", ("苹果", "7")), document("烟台苹果", ("苹果", "NIL_Food"))]
    train = [alone, copy, *others]
    questions = [text[0] for text in finder(APPLE).remembering(train).training_questions(train)]
    assert [(len(q.candidates), q.answers) for q in questions] == [
        (0, {}),
        (0, {}),
        (1, {"NIL_Food": 1}),
        (1, {"7": 1}),
    ]
    assert not any(text[0].answers for text in finder(APPLE).remembering(train).training_questions(train, 1))


def test_priors_do_not_mislead_after_the_kb_changes():
    history = (
        finder(APPLE).remembering([document("水果厂", ("水果厂", "7")), document("梨", ("梨", "NIL_Food"))]).history
    )
    swapped = Finder(KnowledgeBase.build([Entry("7", "香蕉"), Entry("8", "梨")]), 64, 3, history)
    assert offered(swapped, "水果厂", "水果厂") == []  # the id now means something else
    assert swapped.questions(document("梨", ("梨", "")))[0].answers == {}  # it was NIL only for want of the entity
