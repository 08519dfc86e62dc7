import pickle
import random

import pytest

from nersys.data.tokenizer import Tokenizer, fold, fold_text, title_key

TOKENIZER = Tokenizer({char: i for i, char in enumerate(" 牛huaweisony5[]ep", start=1)}, unknown=0)


def test_lookup_table_equals_folding_each_character():
    rng = random.Random(0)
    pool = [*"HUAWEIｓｏｎｙ５牛 \t", *(chr(rng.randrange(0x110000)) for _ in range(300))]
    for _ in range(30):
        texts = ["".join(rng.choices(pool, k=rng.randint(0, 20))) for _ in range(rng.randint(0, 5))]
        tokens = TOKENIZER.encode(texts)
        assert tokens.lengths.tolist() == [len(text) for text in texts]
        assert tokens.ids.tolist() == [TOKENIZER.vocabulary.get(fold(char), 0) for char in "".join(texts)]


@pytest.mark.parametrize(
    "text", ["İpek真丝围巾", "５㎏装™Ⅲ代大米", "설화수润燥精华", "  华为   Mate60  手机壳 ", "ßﬁẞ"]
)
def test_folding_never_changes_length(text):
    assert len(fold_text(text)) == len(text) == len(TOKENIZER.encode([text]).ids)


@pytest.mark.parametrize("char", "\u3000\xa0\t\u200b\ufeff\x08\x7f\x85\u2028")
def test_spaces_and_invisible_characters_keep_their_place_as_a_space(char):
    assert fold_text(f"红米12{char}5G") == "红米12 5g"


def test_offsets_count_code_points_beyond_the_bmp():
    assert TOKENIZER.encode(["🔥𠮷野家牛肉饭"]).ids.tolist().index(TOKENIZER.vocabulary["牛"]) == 4


def test_case_and_width_are_folded():
    assert TOKENIZER.encode(["HUAWEI", "ＳＯＮＹ"]).ids.tolist() == TOKENIZER.encode(["huawei", "sony"]).ids.tolist()
    assert title_key(" ＳＯＮＹ\u3000耳机") == title_key("sony耳机")


def test_special_token_names_are_just_characters():
    assert TOKENIZER.encode(["[SEP]"]).ids.tolist() == [TOKENIZER.vocabulary[char] for char in "[sep]"]


def test_it_travels_without_its_table():
    assert len(pickle.dumps(TOKENIZER)) < 1000
    assert pickle.loads(pickle.dumps(TOKENIZER)).encode(["牛"]).ids.tolist() == [2]
