import copy

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from nersys.data.tokenizer import Tokenizer
from nersys.export.graphs import to_onnx
from nersys.export.int8 import int8_graph, row_int8_graph
from nersys.inference.sessions import open_session
from nersys.ner.bodies.compact import CompactBody
from nersys.ner.bodies.compact.network import CompactNetwork
from nersys.ner.bodies.ngram import NgramBody
from nersys.ner.bodies.ngram.network import NgramNetwork

TOKENIZER = Tokenizer.from_texts(2 * ["甲乙丙丁戊"])


class Wrapped(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body

    def forward(self, ids, lengths):
        return self.body(ids, lengths)


def network(kind):
    torch.manual_seed(0)
    if kind == "compact":
        body = CompactNetwork(CompactBody(width=16, dilations=[1, 4], bigram_buckets=64), TOKENIZER)
    else:
        config = NgramBody(width=16, dilations=[1, 4], lstm=False, vector_size=4)
        body = NgramNetwork(config, TOKENIZER, [["甲乙", "丙丁"], ["乙丙丁", "戊戊"]])
        body.pairs.fill(torch.randn(2, 4))
        body.words.fill(torch.randn(2, 8))
    return Wrapped(body).eval().requires_grad_(False)


def batch(seed, lengths):
    ids = np.random.default_rng(seed).integers(0, TOKENIZER.size, (len(lengths), max(lengths)))
    return {"ids": ids, "lengths": np.array(lengths)}


def in_torch(model, feed):
    return model(*map(torch.from_numpy, feed.values())).numpy()


def in_onnx(graph, feed):
    return open_session(graph, "cpu").run(None, feed)[0]


def exported(model):
    return to_onnx(model, {name: torch.from_numpy(x) for name, x in batch(0, [7, 3]).items()}, ["states"], "ids")


def rounded(x, axis, levels):
    step = x.abs().amax(dim=axis, keepdim=True).clamp(min=1e-9) / levels
    return (x / step).round() * step


def with_rounded_weights(model, tables):
    model = copy.deepcopy(model)
    for name, module in model.named_modules():
        if isinstance(module, nn.Linear):
            module.weight.data = rounded(module.weight, 1, 63)
        elif isinstance(module, nn.Embedding) and tables(name):
            module.weight.data = rounded(module.weight, 1, 127)
    return model


def linears(model):
    return [module for module in model.modules() if isinstance(module, nn.Linear)]


def assert_is_the_same_rounding(graph, plain, exact):
    for feed in (batch(1, [11, 6, 1]), batch(2, [2])):
        found, wanted = in_onnx(graph, feed), in_torch(plain, feed)
        # A value on the edge between two levels may fall either way, so a few states differ.
        assert np.median(abs(found - wanted)) < 1e-5 < np.median(abs(found - in_torch(exact, feed))) / 10


@pytest.mark.parametrize("kind", ["compact", "ngram"])
def test_static_scales_equal_rounding_each_input_of_a_product(kind):
    model, feeds = network(kind), [batch(seed, [9]) for seed in range(3, 8)]
    seen = {linear: [torch.zeros(1)] for linear in linears(model)}
    plain, graph = with_rounded_weights(model, lambda name: kind == "compact" and "characters" in name), exported(model)
    for linear in seen:
        linear.register_forward_pre_hook(lambda module, x: seen[module].append(x[0].flatten()))
    for feed in feeds:
        in_torch(model, feed)
    for linear, values in zip(linears(plain), seen.values(), strict=True):
        low, high = (bound.item() for bound in torch.cat(values).aminmax())
        scale = (step := (high - low) / 255), round(-low / step), 0, 255
        linear.register_forward_pre_hook(lambda _, x, scale=scale: torch.fake_quantize_per_tensor_affine(x[0], *scale))
    assert_is_the_same_rounding(int8_graph(graph, feeds), plain, model)


def test_row_scales_equal_rounding_each_token():
    model = network("ngram")
    plain = with_rounded_weights(model, lambda _: True)
    for linear in linears(plain):
        linear.register_forward_pre_hook(lambda _, x: rounded(x[0], -1, 127))
    assert_is_the_same_rounding(row_int8_graph(exported(model)), plain, model)


def test_a_static_graph_is_valid_and_keeps_no_float_matrix():
    model = onnx.load_from_string(int8_graph(exported(network("ngram")), [batch(3, [9])]))
    onnx.checker.check_model(model)
    assert {tensor.data_type for tensor in model.graph.initializer if len(tensor.dims) == 2} == {
        onnx.TensorProto.INT8,
        onnx.TensorProto.UINT8,
    }


def test_large_weights_are_rounded_too_and_no_path_is_stored():
    graph = exported(Wrapped(CompactNetwork(CompactBody(width=512, dilations=[1], bigram_buckets=64), TOKENIZER)))
    assert "MatMul" not in {node.op_type for node in onnx.load_from_string(row_int8_graph(graph)).graph.node}
    assert b"compact.py" not in graph


def test_a_value_that_only_a_branch_reads_is_kept():
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 20]>
        branching (float[N] x, bool flag) => (float[N] y) {
            doubled = Add(x, x)
            y = If(flag) <then_branch = a () => (float[N] one) { one = Neg(doubled) },
                          else_branch = b () => (float[N] other) { other = Abs(x) }>
        }""")
    feed = {"x": np.ones(2, np.float32), "flag": np.array(True)}
    assert in_onnx(row_int8_graph(model.SerializeToString()), feed).tolist() == [-2, -2]
