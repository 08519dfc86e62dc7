import math
from collections import Counter

import numpy as np
import pytest
import torch

from nersys.pretrain import cooccurrence
from nersys.pretrain.cooccurrence import count_vectors, positive_pmi
from nersys.pretrain.skipgram import NEGATIVES, skipgram_loss
from nersys.pretrain.vectors import Vectors, token_stream
from tests.helpers import TITLES

TEXTS = ["abcabd", "bca", "a", "dcbazab"]


def test_tokens_come_commonest_first_without_those_that_occur_once():
    tokens, stream = token_stream(["abbz", "ba"], "characters")
    assert (tokens, stream.tolist()) == (["b", "a"], [-1, -1, -1, 1, 0, 0, -1, -1, -1, 0, 1, -1, -1, -1])


def test_positive_pmi_equals_counting_by_hand_in_chunks_of_any_size(monkeypatch):
    tokens, stream = token_stream(TEXTS, "characters")
    counts = Counter()
    for title in ([tokens.index(char) for char in text if char != "z"] for text in TEXTS):
        for i, token in enumerate(title):
            counts.update((token, other) for other in title[i + 1 : i + 4])
            counts.update((token, len(tokens) + other) for other in title[max(0, i - 3) : i])
    table = np.array([[counts[row, column] for column in range(2 * len(tokens))] for row in range(len(tokens))])
    chance = table.sum(axis=0) ** 0.75 / (table.sum(axis=0) ** 0.75).sum()
    wanted = np.log(np.maximum(table / table.sum(axis=1, keepdims=True) / chance, 1))
    for chunk in (5, 1000):
        monkeypatch.setattr(cooccurrence, "_CHUNK_TOKENS", chunk)
        assert positive_pmi(stream, len(tokens)).toarray() == pytest.approx(wanted, abs=1e-6)


def test_the_randomised_svd_gives_the_similarities_of_an_exact_one():
    tokens, stream = token_stream([record.text for record in TITLES], "characters")
    left, singular, _ = np.linalg.svd(positive_pmi(stream, len(tokens)).toarray(), full_matrices=False)
    exact = left[:, :128] * singular[:128] ** 0.5
    exact /= np.linalg.norm(exact, axis=1, keepdims=True)
    found = count_vectors(stream, len(tokens), 128, 0)
    assert abs(found @ found.T - exact @ exact.T).mean() < 0.01


def test_the_skipgram_loss_equals_a_loop_over_pairs():
    torch.manual_seed(0)
    centres, neighbours, noise = torch.randn(4, 8), torch.randn(4, 6, 8), torch.randn(NEGATIVES, 8)
    present, wanted = torch.rand(4, 6) < 0.7, 0.0
    for i, j in present.nonzero():
        wanted += math.log1p(math.exp(-centres[i] @ neighbours[i, j]))
        wanted += sum(math.log1p(math.exp(centres[i] @ negative)) for negative in noise)
    assert skipgram_loss(centres, neighbours, present, noise).item() == pytest.approx(wanted, rel=1e-5)


@pytest.mark.parametrize(
    "learn",
    [
        lambda texts, seed: Vectors.skipgram(texts, "characters", 5, seed),
        lambda texts, seed: Vectors.counted(texts, "characters", seed),
    ],
    ids=["skipgram", "counted"],
)
def test_tokens_that_share_contexts_are_nearest_and_a_seed_repeats_them(learn):
    rng, twins = np.random.default_rng(0), [chr(0x4E00 + i) + chr(0x5E00 + i) for i in range(20)]
    texts = [f"{chr(0x6E00 + i)}{rng.choice([*twins[i]])}{chr(0x7E00 + i)}" for i in rng.integers(20, size=20000)]
    vectors = learn(texts, 0)
    nearest = vectors.synonyms()
    assert [first + nearest[first][0] for first, _ in twins] == twins
    assert np.array_equal(vectors.values, learn(texts, 0).values)
