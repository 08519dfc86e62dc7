"""A BERT with random weights, and made-up titles of the length and density of JD's."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from transformers import BertConfig, BertForMaskedLM, BertTokenizer

from nersys.data.spans import Record, Span
from nersys.ner.schema import Schema
from nersys.nn.pretrained import Pretrained, copy_checkpoint
from nersys.storage import Folder

LABELS = [f"t{i:02d}" for i in range(51)]
SCHEMA = Schema(LABELS, 128, 16)
_FIRST, _CHOICES = 0x4E00, 4
_SPECIAL = ["[PAD]", "[unused1]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


def titles(count: int, seed: int) -> list[Record]:
    """56 characters and 16 entities on average. Characters give away their tags, so a few steps learn them."""
    rng, records = np.random.default_rng(seed), []
    for wanted in rng.normal(55, 13.4, count).clip(20, 100):
        kinds, spans = [], []
        for label, width in zip(rng.permutation(len(LABELS)).tolist(), rng.integers(2, 6, 51).tolist(), strict=True):
            if len(kinds) < wanted:
                spans.append(Span(len(kinds), len(kinds) + width, LABELS[label]))
                kinds += [3 * label, *[3 * label + 1] * (width - 2), 3 * label + 2]
        codes = _FIRST + np.array(kinds) * _CHOICES + rng.integers(_CHOICES, size=len(kinds))
        records.append(Record("".join(map(chr, codes)), tuple(spans)))
    return records


def random_bert(folder: Path, tiny: bool) -> Pretrained:
    """In the shape of bert-base-chinese, with its 21,128 pieces of which 7,322 are Chinese characters."""
    pieces = [*_SPECIAL, *(chr(_FIRST + i) for i in range(700 if tiny else 7322))]
    pieces += [f"##{i}" for i in range(0 if tiny else 21128 - len(pieces))]
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    torch.manual_seed(0)
    BertForMaskedLM(BertConfig(vocab_size=len(pieces), **(sizes if tiny else {}))).save_pretrained(folder / "random")
    BertTokenizer({piece: i for i, piece in enumerate(pieces)}).save_pretrained(folder / "random")
    copy_checkpoint(str(folder / "random"), None, SCHEMA.window, Folder.at(folder / "encoder"))
    return Pretrained(Folder.at(folder / "encoder"))


@dataclass(frozen=True)
class World:
    pretrained: Pretrained
    records: list[Record]
    steps: int  # in one timed round of training

    @property
    def texts(self) -> list[str]:
        return [record.text for record in self.records]
