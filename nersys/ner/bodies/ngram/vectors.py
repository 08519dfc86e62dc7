"""The vectors that the ngram body reads: counted ones of character pairs and words, and the encoder's of words."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
import torch

from nersys.nn.embeddings import VECTOR_SIZE
from nersys.nn.encoder import transformer_inputs
from nersys.nn.pretrained import Pretrained
from nersys.pretrain.vectors import Vectors, principal_components
from nersys.storage import Folder
from nersys.training.device import inference, to_device

PAIRS, WORDS, ENCODED = "pairs", "words", "encoded"
LONGEST = 8  # characters
_MOST = {PAIRS: 2**16, WORDS: 2**15}  # which bounds an exported model's size
_BATCH_TOKENS = 1024


def learn_ngrams(texts: Sequence[str], unit: str, seed: int, out: Folder) -> list[str]:
    """Store count-based vectors of the commonest pairs or words, and give those."""
    vectors = Vectors.counted(texts, unit, seed)
    kept = [row for row, token in enumerate(vectors.tokens) if 2 <= len(token) <= LONGEST][: _MOST[unit]]
    Vectors(tokens := [vectors.tokens[row] for row in kept], vectors.values[kept]).save(out / unit)
    return tokens


def encode_words(words: Sequence[str], pretrained: Pretrained, device: torch.device, dtype: torch.dtype) -> Vectors:
    """The encoder's mean state over each word, read alone. A Latin one gets zeros: its letters say little."""
    tokenizer, encoder = pretrained.character_encoder(None)
    rows = sorted((row for row, word in enumerate(words) if not word.isascii()), key=lambda row: len(words[row]))
    states, values = [], np.zeros((len(words), VECTOR_SIZE), np.float32)
    with inference(encoder.to(device), dtype):
        for length, group in itertools.groupby((words[row] for row in rows), len):
            while batch := list(itertools.islice(group, _BATCH_TOKENS // (length + 2))):
                tokens = tokenizer.encode(batch)
                inputs = transformer_inputs(
                    encoder, *to_device(encoder, tokens.ids.reshape(-1, length), tokens.lengths)
                )
                states.append(encoder(**inputs).last_hidden_state[:, 1:-1].float().mean(dim=1).cpu().numpy())
    if states:
        # A few directions hold most of an encoder's variance, so the others are raised part of the way to them.
        values[rows] = principal_components(np.concatenate(states), VECTOR_SIZE, power=0.5)
    return Vectors(list(words), values)
