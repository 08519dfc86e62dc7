"""The CRF against a sum over every sequence of tags."""

import itertools

import pytest
import torch

from nersys.formats.tags import tags_to_spans
from nersys.nn.heads import band_mask
from nersys.nn.heads.crf import Crf
from nersys.nn.losses import Targets

NAMES, LENGTHS, BAND = ["O", "B-0", "I-0", "B-1", "I-1"], torch.tensor([5, 3, 1]), 3
GOLD = [[1, 2, 1, 0, 3], [0, 3, 4], [0]]
TARGETS = Targets(*torch.tensor([[0, 0, 1, 0], [0, 2, 0, 0], [0, 4, 0, 1], [1, 1, 1, 1]]).T, torch.ones(4))


@pytest.fixture
def case():
    torch.manual_seed(0)
    head = Crf(6, 2, BAND, 0)
    head.transitions.data.normal_()
    return head, (2 * torch.randn(3, 5, 6)).requires_grad_(), band_mask(5, LENGTHS, BAND)


def paths(head, hidden):
    """Each legal sequence, and its log-probability."""
    legal = [
        path
        for path in itertools.product(range(5), repeat=len(hidden))
        if all(b not in (2, 4) or a in (b - 1, b) for a, b in itertools.pairwise((0, *path)))
    ]
    tags = torch.tensor([(0, *path, 0) for path in legal])
    emitted = head.emit(hidden)[torch.arange(len(hidden)), tags[:, 1:-1]].sum(dim=1)
    return legal, (emitted + head.transitions[tags[:, :-1], tags[:, 1:]].sum(dim=1)).log_softmax(dim=0)


@pytest.mark.parametrize(("trust", "whole_for"), [(1.0, None), (0.25, None), (0.25, 0), (0.0, 1)])
def test_the_loss_and_its_gradients(case, trust, whole_for):
    head, hidden, valid = case
    wanted = 0
    for row, gold in enumerate(GOLD):
        legal, log_probs = paths(head, hidden[row, : len(gold)])
        free = [tag for tag, name in enumerate(NAMES) if not name.endswith(f"-{whole_for}")]
        fits = torch.tensor(
            [all(a == b if b else a in free for a, b in zip(path, gold, strict=True)) for path in legal]
        )
        wanted -= trust * log_probs[legal.index(tuple(gold))] + (1 - trust) * log_probs[fits].logsumexp(dim=0)
    trusts = torch.tensor([[1.0 if label == whole_for else trust for label in range(2)]] * 3)
    found, _ = head.loss(hidden, valid, TARGETS, None if trust == 1 else trusts, [])
    inputs = [hidden, *head.parameters()]
    torch.testing.assert_close(found, wanted)
    torch.testing.assert_close(*(torch.autograd.grad(loss, inputs) for loss in (found, wanted)), rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_a_span_has_the_probability_of_its_paths(case):
    head, hidden, valid = case
    wanted, found = torch.zeros(2, 3, 5, 5, 2)
    for row, length in enumerate(LENGTHS):
        for path, log_prob in zip(*paths(head, hidden[row, :length]), strict=True):
            for start, end, label in tags_to_spans([NAMES[tag] for tag in path])[0]:
                wanted[row, start, end - start - 1, int(label)] += log_prob.exp()
    spans, probs = head.candidates(hidden, valid, 0.05)
    found[tuple(spans.T)] = probs
    torch.testing.assert_close(found[:, :, :BAND], (wanted * (wanted.sum(-1, keepdim=True) > 0.05))[:, :, :BAND])


def test_extreme_scores_and_overlapping_labels_stay_finite(case):
    head, hidden, valid = case
    overlapping = Targets(*torch.tensor([[0, 0, 2, 0], [0, 1, 2, 1]]).T, torch.ones(2))
    loss, _ = head.loss(hidden * 30, valid, overlapping, None, [])
    assert loss.isfinite() and torch.autograd.grad(loss, hidden)[0].isfinite().all()
