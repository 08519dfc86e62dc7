from nersys.data.tokenizer import Tokenizer
from nersys.data.traditional import simplified_forms, simplify, with_traditional
from nersys.pretrain.vectors import token_stream


def test_each_character_has_one_final_simplified_form():
    assert simplify("羅技無線滑鼠 G502 頭髮發🔥") == "罗技无线滑鼠 G502 头发发🔥"
    assert all(len(form) == 1 and simplify(form) == form for form in simplified_forms().values())


def test_all_forms_of_a_character_share_an_id_and_stored_vocabularies_stay_as_they_are():
    plain = Tokenizer({"機": 1, "机": 2, "殼": 3, "发": 4}, unknown=0)
    folding = Tokenizer(**with_traditional(plain).to_json())
    assert folding.encode(["机機壳殼发發髮書"]).ids.tolist() == [2, 2, 3, 3, 4, 4, 4, 0]
    assert folding.decode([2, 3, 4]) == "机壳发"
    assert plain.encode(["机機壳發"]).ids.tolist() == [2, 1, 0, 0]


def test_ngrams_are_counted_over_both_forms():
    assert token_stream(["手機殼", "手机壳"], "pairs")[0] == ["手机", "机壳"]


def test_a_new_model_reads_a_title_alike_in_either_form(student):
    simplified, traditional = (student.find([text], 0.5) for text in ("华为手机壳黑色", "華為手機殼黑色"))
    assert len(simplified) and list(simplified.entries()) == list(traditional.entries())
