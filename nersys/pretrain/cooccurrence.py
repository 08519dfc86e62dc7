"""Count-based vectors: the positive PMI of each token with its neighbours, reduced by a randomised SVD."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from nersys.data.spans import Floats, Ints

WINDOW = 3  # tokens on each side
GAP = -1  # stands between titles, `WINDOW` times, so that no window spans two
SMOOTHING = 0.75  # the power to which a context's count is raised, which keeps rare contexts from dominating
_CHUNK_TOKENS = 2**22
_OVERSAMPLING, _POWER_ITERATIONS = 32, 3


def positive_pmi(stream: Ints, tokens: int) -> sparse.csr_array:
    """A row for each token. Its columns are the tokens to its right, and then those to its left."""
    following = sparse.csr_array((tokens, tokens), dtype=np.float32)
    for first in range(0, len(stream), _CHUNK_TOKENS):
        for distance in range(1, WINDOW + 1):
            right = stream[first + distance : first + distance + _CHUNK_TOKENS]
            left = stream[first : first + len(right)]
            both = (left != GAP) & (right != GAP)
            following += sparse.csr_array((np.ones(both.sum(), np.float32), (left[both], right[both])), following.shape)
    counts = sparse.hstack([following, following.T], format="coo")
    contexts = counts.sum(axis=0) ** SMOOTHING
    expected = counts.sum(axis=1)[counts.row] * contexts[counts.col] / max(contexts.sum(), 1)
    counts.data = np.log(counts.data / expected).clip(min=0).astype(np.float32)
    counts.eliminate_zeros()
    return counts.tocsr()


def count_vectors(stream: Ints, tokens: int, size: int, seed: int) -> Floats:
    """A vector of unit length for each token that has neighbours."""
    pmi = positive_pmi(stream, tokens)
    basis = pmi @ np.random.default_rng(seed).standard_normal((pmi.shape[1], size + _OVERSAMPLING), np.float32)
    for _ in range(_POWER_ITERATIONS):
        basis = pmi @ (pmi.T @ np.linalg.qr(basis).Q)
    basis = np.linalg.qr(basis).Q
    small = pmi.T @ basis
    rotation, squares, _ = np.linalg.svd(small.T @ small, hermitian=True)
    vectors = np.zeros((tokens, size), np.float32)
    vectors[:, : len(squares)] = basis @ (rotation * squares**0.25)[:, :size]  # the root of each singular value
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-6)
