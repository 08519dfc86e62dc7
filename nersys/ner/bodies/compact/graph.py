"""The compact network as ONNX operators on a packed batch."""

from __future__ import annotations

from nersys.export.products import Precision, array
from nersys.graph.batch import Batch
from nersys.graph.builder import Value
from nersys.ner.bodies.compact.network import _BIGRAM_MULTIPLIER, CompactNetwork
from nersys.ner.bodies.convolutional_graph import convolve, layer_norm, reach


def states(body: CompactNetwork, ids: Value, batch: Batch, precision: Precision) -> Value:
    graph, neighbours, mix = ids.graph, batch.neighbours(reach(body), reach(body)), precision.product(body.mix)
    around = graph.concat(ids + 1, [0])[neighbours([-1, 0, 1])]
    rows = ((around[:2] * _BIGRAM_MULTIPLIER + around[1:]) % body.bigrams.num_embeddings).op("Transpose")
    pairs = graph.constant(mix.narrow_constant(array(body.bigrams.weight)))[rows].reshape(0, -1)
    x = mix(pairs, array(body.mix.weight), None) + precision.lookup(array(body.characters.weight), ids)
    return layer_norm(body.norm, convolve(body, x, batch, neighbours, precision))
