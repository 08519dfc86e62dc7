"""Extraction models of format 1, whose graph was the network alone, from `ids` and `lengths` to `spans` and `probs`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from nersys.data.decoding import Decoder
from nersys.data.tokenizer import Tokenizer
from nersys.graph.batch import Batch, Spans
from nersys.graph.builder import Value
from nersys.graph.titles import TitleGraph
from nersys.inference.sessions import BATCH_TOKENS


def upgrade_graph(description: Mapping[str, Any], stored: bytes, device: str) -> bytes:
    """The stored graph, unchanged, inside one that takes code points and gives entities."""

    def network(ids: Value, batch: Batch, _floor: Value) -> Spans:
        spans, probs = ids.graph.call(stored, {"ids": batch.padded(ids, [0]), "lengths": batch.lengths})
        row, start, width = (spans.op("Gather", i, axis=1) for i in range(3))
        first = batch.starts.take(row) + start
        return Spans(first, first + width, probs)

    tokenizer, decoder = Tokenizer(**description["tokenizer"]), Decoder(**description["decoder"])
    titles = TitleGraph(tokenizer, decoder, len(description["labels"]), description["window"], description["max_width"])
    return titles.around(network, BATCH_TOKENS[device], shortcut=False)
