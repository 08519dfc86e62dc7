"""The CRF head against pytorch-crf: loss with gradients, and decoding, on batches of real titles."""

from __future__ import annotations

from functools import partial

import torch
import torchcrf

from benchmarks.common import DEVICE, parser, report, seconds
from nersys.data.batching import Examples, Shards
from nersys.data.decoding import Decoder
from nersys.data.spans import SpanTable
from nersys.data.tokenizer import Tokenizer
from nersys.data.windows import from_candidates
from nersys.formats.reading import read_records
from nersys.nn.heads import band_mask
from nersys.nn.heads.crf import Crf
from nersys.nn.losses import Targets

BATCH, BATCHES, BAND = 32, 20, 16


def main() -> None:
    records = read_records(str(parser(__doc__).parse_args().data / "train.txt"))
    labels = sorted({span.label for record in records for span in record.spans})
    spans, tags = SpanTable.from_records(records, labels), 2 * len(labels) + 1
    examples = Examples(Tokenizer({}, 0).encode([r.text for r in records]), spans[spans.end - spans.start <= BAND])
    ours, theirs = Crf(tags, len(labels), BAND, 0).to(DEVICE), torchcrf.CRF(tags, batch_first=True).to(DEVICE)
    ours.emit = torch.nn.Identity()  # both get the same emissions, which favour the right tags as a trained model's do
    cases = []
    for batch, _ in zip(Shards.of(examples).batches(BATCH, 512, 0), range(BATCHES), strict=False):
        gold = torch.zeros(batch.ids.shape, dtype=torch.int64)
        for row, start, end, label in batch.targets.entries():
            gold[row, start:end], gold[row, start] = 2 * label + 2, 2 * label + 1
        emissions = (torch.randn(*gold.shape, tags) + 6 * torch.eye(tags)[gold]).to(DEVICE).requires_grad_()
        row, start, end, label, prob = (torch.from_numpy(column).to(DEVICE) for column in batch.targets.columns)
        valid = band_mask(gold.shape[1], torch.from_numpy(batch.lengths).to(DEVICE), BAND)
        cases.append((emissions, valid, Targets(row, start, end - start - 1, label, prob), gold.to(DEVICE)))

    @torch.no_grad()
    def decode(emissions: torch.Tensor, valid: torch.Tensor) -> SpanTable:
        found = (tensor.cpu().numpy() for tensor in ours.candidates(emissions, valid, 0.4))
        return Decoder(0.4)(from_candidates(*found, 0.4).sorted())

    work = {
        "Loss and gradients": (
            lambda e, valid, targets, _: ours.loss(e, valid, targets, None, [])[0].backward(),
            lambda e, valid, _, gold: (-theirs(e, gold, valid[..., 0])).backward(),
        ),
        "Decoding": (
            lambda e, valid, *_: decode(e, valid),
            torch.no_grad()(lambda e, valid, *_: theirs.decode(e, valid[..., 0])),
        ),
    }
    rows = [[f"{tags} tags", "nersys, titles/s", "pytorch-crf, titles/s", "Ratio"]]
    for name, sides in work.items():
        first, second = (sum(min(seconds(partial(side, *c)) for _ in range(3)) for c in cases) for side in sides)
        rows.append([name, *(f"{BATCH * BATCHES / time:,.0f}" for time in (first, second)), f"{second / first:.1f}x"])
    report(rows)


if __name__ == "__main__":
    main()
