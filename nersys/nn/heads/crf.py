"""A linear-chain CRF over BIO tags. Tag 0 is O, and label t has the tags 2t + 1 (B) and 2t + 2 (I)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nersys.nn.heads import Head
from nersys.nn.losses import Targets, covered, split_trust

_AGAINST_LABELS = 1e-30  # not zero, so that overlapping labels, which no path fits, still give a finite loss


class Chain(NamedTuple):
    """The forward-backward sums, as [length, batch, tags] and each scaled on its own. An O stands at either end."""

    log_total: Tensor  # [batch]
    upto: Tensor  # the weight of the paths that end in this tag, with its own potential
    onward: Tensor  # of those that begin with it, likewise
    marginals: Tensor


@torch.no_grad()
def sweep(potentials: Tensor, moves: Tensor) -> Chain:
    """Both directions in one loop. On weights rather than their logarithms, a step is one matrix product."""
    both, matrices = torch.stack([potentials, potentials.flip(0)], dim=1), torch.stack([moves, moves.T])
    arriving, sizes = [torch.ones_like(both[0])], []
    for step in both[:-1]:
        message = torch.bmm(arriving[-1] * step, matrices)
        sizes.append(message.sum(dim=-1, keepdim=True))
        arriving.append(message.div_(sizes[-1]))
    before, after = torch.stack(arriving).unbind(dim=1)
    upto, after = before * potentials, after.flip(0)
    log_total = torch.stack(sizes)[:, 0, :, 0].log().sum(dim=0) + upto[-1].sum(dim=-1).log()
    return Chain(log_total, upto, after * potentials, F.normalize(upto * after, p=1, dim=-1, eps=0))


class Crf(Head):
    possible: Tensor

    def __init__(self, width: int, labels: int, band: int, size: int) -> None:
        super().__init__()
        self.band, tags = band, torch.arange(2 * labels + 1)
        self.emit = nn.Linear(width, len(tags))
        self.transitions = nn.Parameter(torch.zeros(len(tags), len(tags)))
        label, is_inside = (tags + 1) // 2, (tags % 2 == 0) & (tags > 0)
        self.register_buffer("possible", ~is_inside | (label[:, None] == label), persistent=False)

    def _weights(self, emissions: Tensor, inside: Tensor) -> tuple[Tensor, Tensor]:
        """Of each tag at each place, and of each move. Float64 has the range for them. Padding can only be O."""
        potentials = emissions.detach().double().exp() * inside[..., None]
        potentials[..., 0] += ~inside
        framed = F.pad(potentials.transpose(0, 1), (0, 0, 0, 0, 1, 1))
        framed[[0, -1], :, 0] = 1
        return framed, self.transitions.detach().double().exp() * self.possible

    def _allowed(self, targets: Targets, shape: torch.Size, others: Tensor | None) -> Tensor:
        """Which tags fit the labels. Outside them those are O, and the tags of each title's `others` types."""
        allowed = targets.prob.new_ones(shape)
        allowed[..., 1:] = 0 if others is None else others.repeat_interleave(2, dim=1)[:, None]
        allowed *= ~covered(targets, shape[0], shape[1])[..., None]
        span, offset = (torch.arange(self.band, device=allowed.device) <= targets.width[:, None]).nonzero().T
        allowed[targets.row[span], targets.start[span] + offset, 2 * targets.label[span] + 1 + (offset > 0)] = 1
        return F.pad(allowed.double().transpose(0, 1), (0, 0, 0, 0, 1, 1), value=1).clamp(min=_AGAINST_LABELS)

    def loss(
        self, hidden: Tensor, valid: Tensor, targets: Targets, trust: Tensor | None, poly: Sequence[float]
    ) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        """The negative log-likelihood of the labels, with no other entities as far as `trust` goes, and else with any
        that it does not rule out.

        It is a weighted sum of log totals, so its gradient is the same sum of marginals.
        """
        emissions, inside = self.emit(hidden).float().log_softmax(dim=-1), valid[..., 0]
        (potentials, moves), ones = self._weights(emissions, inside), emissions.new_ones(len(hidden))
        shares: list[tuple[Tensor | None, Tensor]] = [(None, -ones)]
        if trust is not None:
            least, ruled_out = split_trust(trust)
            shares = [(None, -least), (~ruled_out, least - 1)]
        fitting = [potentials * self._allowed(targets, emissions.shape, others) for others, _ in shares]
        chain, share = (
            sweep(torch.cat([potentials, *fitting], dim=1), moves),
            torch.cat([ones, *(s for _, s in shares)]),
        )
        left, right = chain.upto[:-1], chain.onward[1:]
        left = left * (share / ((left @ moves) * right).sum(dim=-1))[..., None]
        crossings = moves * (left.flatten(0, 1).T @ right.flatten(0, 1))
        visits = (chain.marginals[1:-1].float() * share[:, None]).unflatten(1, (-1, len(hidden))).sum(dim=1)
        slope = (visits.transpose(0, 1) * emissions).sum() + (crossings.float() * self.transitions).sum()
        return (chain.log_total * share).sum().float() + (slope - slope.detach()), [(emissions, inside)]

    def candidates(self, hidden: Tensor, valid: Tensor, floor: float) -> tuple[Tensor, Tensor]:
        """A span's probability is that of all the paths that hold it."""
        potentials, moves = self._weights(self.emit(hidden).float().log_softmax(dim=-1), valid[..., 0])
        chain = sweep(potentials, moves)
        # Given a B or an I here, the chance that an I comes next.
        into = torch.stack([moves[1::2, 2::2].diagonal(), moves[2::2, 2::2].diagonal()], dim=1)
        goes_on = chain.onward[2:, :, 2::2, None] * into
        goes_on = (goes_on / (chain.onward[2:] @ moves.T)[..., 1:].unflatten(-1, (-1, 2))).float()
        begins = chain.marginals[1:-1, :, 1::2].float()
        start, row = (begins.sum(dim=-1) > floor).nonzero().T
        later = F.pad(goes_on[..., 1], (0, 0, 0, 0, 0, self.band))
        steps = later[start[:, None] + torch.arange(self.band, device=hidden.device), row[:, None]]  # [n, band, labels]
        steps[:, 0] = goes_on[start, row, :, 0]
        probs = torch.cat([begins[start, row, None], steps[:, :-1]], dim=1).cumprod(dim=1) * (1 - steps)
        opening, width = (probs.sum(dim=-1) > floor).nonzero().T
        return torch.stack([row[opening], start[opening], width], dim=1), probs[opening, width]
