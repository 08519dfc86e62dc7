import random

import numpy as np
import pytest
import torch

from nersys.data.tokenizer import Tokenizer
from nersys.ner.bodies.ngram.network import LONGEST, Ngrams
from nersys.ner.bodies.ngram.vectors import encode_words
from nersys.nn.encoder import length_mask
from nersys.pretrain.vectors import principal_components

ALPHABET = "华为手机"


def found(table, tokenizer, texts):
    """For each character, the place in the list, from 1, of the strings that begin and end there."""
    tokens = tokenizer.encode(texts)
    ids = torch.from_numpy(tokens.padded(np.arange(len(texts)), 0 * tokens.lengths, tokens.lengths))
    vectors = table(ids, length_mask(ids, torch.from_numpy(tokens.lengths))).long()
    return [row[: len(text)].tolist() for row, text in zip(vectors, texts, strict=True)]


@pytest.mark.parametrize("seed", range(8))
def test_the_lookup_gives_the_longest_listed_strings(seed):
    rng, tokenizer = random.Random(seed), Tokenizer.from_texts([ALPHABET] * 2)
    drawn = ("".join(rng.choices(ALPHABET, k=rng.choice([2, 3, 4, LONGEST]))) for _ in range(15 * seed))
    listed = list(dict.fromkeys(drawn))
    table = Ngrams(tokenizer, listed, 1)
    table.fill(torch.arange(1.0, len(listed) + 1)[:, None])
    places = {word: i for i, word in enumerate(listed, start=1) if found(table, tokenizer, [word])[0][0][0] == i}
    assert len(places) >= 0.8 * len(listed) and (not listed or listed[0] in places)
    texts = ["".join(rng.choices([*ALPHABET, "🔥", *listed[:5]], k=rng.randint(1, 12))) for _ in range(40)]

    def longest(words):
        return places.get(max(words, key=len, default=""), 0)

    assert found(table, tokenizer, texts) == [
        [
            [
                longest(w for w in places if text.startswith(w, i)),
                longest(w for w in places if text[: i + 1].endswith(w)),
            ]
            for i in range(len(text))
        ]
        for text in texts
    ]


def test_principal_components_keep_the_distances_of_flat_data():
    rng = np.random.default_rng(0)
    values = (rng.normal(size=(30, 3)) @ rng.normal(size=(3, 10)) + 5).astype(np.float32)
    before, after = (np.linalg.norm(v[1:] - v[:-1], axis=1) for v in (values, principal_components(values, 4)))
    assert np.allclose(after / after[0], before / before[0], atol=1e-4)


def test_the_encoder_reads_each_word_as_it_would_alone(pretrained):
    words = ["手机壳", "pro", "华为", "手机", "包邮"]
    ours, backwards = (encode_words(w, pretrained, torch.device("cpu"), torch.float32) for w in (words, words[::-1]))
    assert ours.values.any(axis=1).tolist() == [True, False, True, True, True]
    assert np.allclose(ours.values @ ours.values.T, backwards.values[::-1] @ backwards.values[::-1].T, atol=1e-2)
