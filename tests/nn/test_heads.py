import pytest
import torch
import torch.nn.functional as F
from torch import nn

from nersys.nn.dropout import Dropout
from nersys.nn.encoder import BiLstm
from nersys.nn.heads import band_mask
from nersys.nn.heads.global_pointer import GlobalPointer
from nersys.nn.heads.two_step import TwoStep
from nersys.nn.losses import Targets, poly, rdrop_loss, span_loss

LABELS, BAND, SIZE, WIDTH = 3, 4, 8, 10
LENGTHS = torch.tensor([7, 3])
SPANS = [(b, i, w) for b, n in enumerate(LENGTHS.tolist()) for i in range(n) for w in range(BAND) if i + w < n]


def rotate(vector, position):
    half = len(vector) // 2
    angles = position * 10000 ** (-torch.arange(half) / half)
    return torch.complex(vector[:half], vector[half:]) * torch.polar(torch.ones(half), angles)


def pointer(query, key, i, j):
    return (rotate(query, i) * rotate(key, j).conj()).real.sum() / SIZE**0.5


def reference(head, hidden, b, i, w):
    """The probabilities of "none" and of each type for one span, straight from the formulas."""
    if isinstance(head, GlobalPointer):
        vectors = head.project(hidden[b]).view(-1, LABELS + 1, 2, SIZE)
        logits = [pointer(vectors[i, c, 0], vectors[i + w, c, 1], i, i + w) for c in range(LABELS + 1)]
        return (torch.stack(logits) + head.prior).softmax(0)
    vectors = head.pointer(hidden[b]).view(-1, 2, SIZE)
    entity = (pointer(vectors[i, 0], vectors[i + w, 1], i, i + w) + head.prior[w]).sigmoid()
    states = torch.stack([hidden[b, i], hidden[b, i + w], hidden[b, i : i + w + 1].mean(0)])
    logits = head.types(states).view(3, 3, LABELS).diagonal().sum(dim=-1) + head.width_types[w]
    return torch.cat([1 - entity[None], entity * logits.softmax(0)])


@pytest.fixture(params=[GlobalPointer, TwoStep])
def case(request):
    torch.manual_seed(0)
    head = request.param(WIDTH, LABELS, BAND, SIZE)
    for parameter in head.parameters():
        nn.init.normal_(parameter, std=0.4)
    return head, torch.randn(2, 7, WIDTH), band_mask(7, LENGTHS, BAND)


def targets_of(entries):
    return Targets(*(torch.tensor(column) for column in zip(*entries, strict=True)))


def test_candidates_equal_the_formula(case):
    head, hidden, valid = case
    wanted = {span: p[1:] for span in SPANS if 1 - (p := reference(head, hidden, *span))[0] > 0.1}
    spans, probs = head.candidates(hidden, valid, floor=0.1)
    assert [tuple(span) for span in spans.tolist()] == list(wanted)
    torch.testing.assert_close(probs, torch.stack(list(wanted.values())))


def test_the_loss_equals_dense_poly_on_hard_and_soft_targets(case):
    head, hidden, valid = case
    entries = [(0, 1, 2, 0, 1.0), (0, 5, 1, 1, 0.5), (0, 5, 1, 2, 0.25), (1, 2, 0, 2, 0.1)]
    wanted = 0
    for span in SPANS:
        target = torch.zeros(LABELS + 1)
        for entry in entries:
            target[entry[3] + 1] += entry[4] * (entry[:3] == span)
        target[0] = 1 - target.sum()
        p = reference(head, hidden, *span)
        wanted += (target * (-p.log() + 2.5 * (1 - p) + 1.5 * (1 - p) ** 2)).sum()
    targets = targets_of(entries)
    torch.testing.assert_close(span_loss(head(hidden, valid, targets), valid, targets, [2.5, 1.5]), wanted)
    assert poly(torch.tensor(-2.0), []) == 2


@pytest.mark.parametrize("trust", [[[1, 0, 1], [1, 1, 1]], [[0.25, 1, 0.25], [0.25] * 3]])
def test_an_unlabelled_span_is_of_no_type_that_its_title_is_whole_for(case, trust):
    head, hidden, valid = case
    wanted = 0
    for span in SPANS:
        (b, i, w), p = span, reference(head, hidden, *span)
        if b == 0 and i <= 3 and i + w >= 2:  # touches the one label
            wanted -= p[2 if span == (0, 2, 1) else 0].log()
        else:
            whole, weak = sum(p[label + 1] for label in range(LABELS) if trust[b][label] == 1), min(trust[b])
            wanted -= weak * p[0].log() + (1 - weak) * torch.as_tensor(1.0 - whole).log()
    found, _ = head.loss(hidden, valid, targets_of([(0, 2, 1, 1, 1.0)]), torch.tensor(trust).float(), [])
    inputs = list(head.parameters())
    torch.testing.assert_close(found, wanted)
    torch.testing.assert_close(*(torch.autograd.grad(loss, inputs) for loss in (found, wanted)), rtol=1e-3, atol=1e-4)


def test_rdrop_is_the_symmetric_kl(case):
    head, hidden, valid = case
    other = hidden + torch.randn_like(hidden)

    def symmetric(p, q):
        return (F.kl_div(p.log(), q, reduction="sum") + F.kl_div(q.log(), p, reduction="sum")) / 2

    pairs = {span: (reference(head, hidden, *span), reference(head, other, *span)) for span in SPANS}
    if isinstance(head, TwoStep):  # entity or not for every span, and the type of the gold one
        wanted = sum(symmetric(*(torch.stack([p[0], 1 - p[0]]) for p in pair)) for pair in pairs.values())
        wanted += symmetric(*(p[1:] / p[1:].sum() for p in pairs[0, 1, 2]))
    else:
        wanted = sum(symmetric(*pair) for pair in pairs.values())
    scores = head(torch.cat([hidden, other]), valid.repeat(2, 1, 1), targets_of([(0, 1, 2, 0, 1.0), (2, 1, 2, 0, 1.0)]))
    torch.testing.assert_close(rdrop_loss(scores.distributions), wanted, rtol=1e-4, atol=1e-4)


def test_the_bilstm_equals_torch_on_packed_sequences():
    ours, theirs = BiLstm(6, 3, layers=2), nn.LSTM(6, 3, 2, batch_first=True, bidirectional=True)
    for name, parameter in theirs.named_parameters():
        kind, layer = name.removesuffix("_reverse").split("_l")
        side = ours.backwards if name.endswith("_reverse") else ours.forwards
        parameter.data = getattr(side[int(layer)], f"{kind}_l0").data
    x = torch.randn(2, 7, 6)
    wanted, _ = nn.utils.rnn.pad_packed_sequence(theirs(nn.utils.rnn.pack_padded_sequence(x, LENGTHS, True))[0], True)
    inside = torch.arange(7) < LENGTHS[:, None]
    torch.testing.assert_close(ours(x, LENGTHS)[inside], wanted[inside])


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_cheap_dropout_drops_at_its_rate_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    dropped = Dropout(rate)(torch.ones(333, 301))
    assert (dropped == 0).float().mean().item() == pytest.approx(rate, abs=0.005)
    assert dropped.mean().item() == pytest.approx(1, abs=0.01)
    assert Dropout(rate).eval()(torch.ones(5)).tolist() == [1] * 5


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_bilstm_runs_in_half_precision_on_any_cpu(dtype):
    torch.manual_seed(0)
    lstm, x, lengths = BiLstm(6, 4, 1), torch.randn(2, 5, 6), torch.tensor([5, 5])
    with torch.autocast("cpu", dtype):
        found = lstm(x, lengths)
    torch.testing.assert_close(found.float(), lstm(x, lengths), atol=0.02, rtol=0)
