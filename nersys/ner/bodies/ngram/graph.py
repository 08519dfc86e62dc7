"""The ngram network as ONNX operators on a packed batch."""

from __future__ import annotations

import numpy as np

from nersys.export.products import Precision, array
from nersys.graph.batch import Batch
from nersys.graph.builder import Value
from nersys.ner.bodies.convolutional_graph import convolve, layer_norm, reach
from nersys.ner.bodies.ngram.network import _PRIME, NgramNetwork, Ngrams
from nersys.nn.encoder import BiLstm


def _rows(ngrams: Ngrams, hashes: Value, batch: Batch) -> Value:
    """As `Ngrams.rows`, from the hashes [length - 1, start] of all strings."""
    rows = np.unique(array(ngrams.slots))  # which leaves out the strings that lost their slot
    beginning = hashes[: ngrams.longest].look_up(array(ngrams.hashes)[rows], rows, 0)
    # A string that runs past the end of the title before can share a listed one's hash, and must not count in this one.
    back = np.arange(ngrams.longest)[:, None]
    ending = beginning.take((batch.index - back).maximum(0)) * (batch.place >= back).cast(np.int64)
    return batch.graph.concat(*(found.op("ReduceMax", [0]) for found in (beginning, ending))).op("Transpose")


def _lstm_weights(lstm: BiLstm, name: str) -> np.ndarray:
    """Both directions of its one layer, with the gates in ONNX's order."""
    gates = [np.split(array(side[0].get_parameter(name)), 4) for side in (lstm.forwards, lstm.backwards)]
    return np.stack([np.concatenate([into, out, forget, cell]) for into, forget, cell, out in gates])


def _lstm(lstm: BiLstm, x: Value, batch: Batch, width: int) -> Value:
    weights = [_lstm_weights(lstm, f"{name}_l0") for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")]
    padded = batch.padded(x, np.zeros((1, width), np.float32)).op("Transpose", perm=[1, 0, 2])
    biases, lengths = np.concatenate(weights[2:], axis=1), batch.lengths.cast(np.int32)
    read = padded.op("LSTM", *weights[:2], biases, lengths, direction="bidirectional", hidden_size=width // 2)
    return batch.packed(read.op("Transpose", perm=[2, 0, 1, 3]), width)


def states(body: NgramNetwork, ids: Value, batch: Batch, precision: Precision) -> Value:
    graph, mix, lists = ids.graph, precision.product(body.mix), (body.pairs, body.words)
    longest = max(lists, key=lambda ngrams: ngrams.longest)
    neighbours = batch.neighbours(reach(body), max(reach(body), longest.longest - 1))
    codes = graph.concat(ids + 2, [1]).take(neighbours(range(longest.longest)).reshape(-1))
    hashes = (codes.reshape(longest.longest, -1) * array(longest.multipliers)[:, None]).op("CumSum", 0) % _PRIME
    vectors = [
        graph.constant(mix.narrow_constant(array(ngrams.vectors.weight)))[_rows(ngrams, hashes, batch)].reshape(0, -1)
        for ngrams in lists
    ]
    # A character's part of the first product depends on nothing else, so it is a table.
    of_characters, of_ngrams = np.split(array(body.mix.weight), [body.characters.embedding_dim], axis=1)
    characters = precision.lookup(array(body.characters.weight) @ of_characters.T, ids)
    x = mix(graph.concat(*vectors, axis=1), of_ngrams, array(body.mix.bias)) + characters
    x = convolve(body, x, batch, neighbours, precision)
    if body.lstm is not None and body.before_lstm is not None:
        x = x + _lstm(body.lstm, layer_norm(body.before_lstm, x), batch, body.width)
    return layer_norm(body.norm, x)
