"""Tokenising and masking, text in to padded tensors out, against a fast tokenizer and transformers' MLM collator."""

from __future__ import annotations

import os

import numpy as np
import torch
from transformers import AutoTokenizer, DataCollatorForLanguageModeling

from benchmarks.common import ENCODER, encoder, parser, report, seconds, titles
from nersys.cores import usable_cores
from nersys.data.batching import Examples, group_by_length
from nersys.pretrain.masking import Masker


def main() -> None:
    args = parser(__doc__).parse_args()
    os.environ["RAYON_NUM_THREADS"] = str(usable_cores())
    texts = titles(args.data, 20_000)
    fast = AutoTokenizer.from_pretrained(ENCODER, do_lower_case=True)
    collator = DataCollatorForLanguageModeling(fast)
    tokenizer = encoder(args.work, 1).tokenizer()
    masker = Masker(fast.mask_token_id, np.array(list(tokenizer.vocabulary.values())), 0.15, 3)

    def ours(batch_size: int) -> None:
        rng, examples = np.random.default_rng(0), Examples(tokenizer.encode(texts))
        for rows in group_by_length(examples.tokens.lengths, batch_size, rng):
            torch.from_numpy(masker(examples.batch(rows, 128), rng).ids)

    def theirs(batch_size: int) -> None:
        encoded = fast(texts, return_special_tokens_mask=True, return_token_type_ids=False, return_attention_mask=False)
        rows = [dict(zip(encoded, values, strict=True)) for values in zip(*encoded.values(), strict=True)]
        for start in range(0, len(rows), batch_size):
            collator(rows[start : start + batch_size])

    table = [["Batch", "nersys, titles/s", "Peer, titles/s", "Ratio"]]
    for batch_size in (32, 256):
        first, second = (len(texts) / seconds(lambda: side(batch_size)) for side in (ours, theirs))  # noqa: B023
        table.append([str(batch_size), f"{first:,.0f}", f"{second:,.0f}", f"{first / second:.1f}x"])
    report(table)


if __name__ == "__main__":
    main()
