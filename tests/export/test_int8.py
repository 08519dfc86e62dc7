"""Bodies that go through torch's exporter, such as the encoder."""

import copy

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from nersys.data.decoding import Decoder
from nersys.export.frozen import ready_on
from nersys.export.graphs import to_onnx
from nersys.export.int8 import row_int8_graph
from nersys.graph.titles import TitleGraph
from nersys.inference.predictor import Predictor
from nersys.inference.sessions import open_session
from nersys.ner.graphs import SpanGraphs
from tests.export.test_span_graphs import differences
from tests.helpers import ENCODER, SCHEMA, TITLES, recipe, span_task

TEXTS = ["", "壳", *(record.text for record in TITLES[:30]), "".join(record.text for record in TITLES[:9])]


class Wide(nn.Module):
    """The exporter treats weights of this size apart from small ones."""

    def __init__(self):
        super().__init__()
        self.table, self.first, self.second = nn.Embedding(9, 16), nn.Linear(16, 1024), nn.Linear(1024, 1024)

    def forward(self, ids):
        return self.second(self.first(self.table(ids)).relu())


def in_onnx(graph, feed):
    return open_session(graph, "cpu").run(None, feed)[0]


def rounded(x, axis, levels):
    step = x.abs().amax(dim=axis, keepdim=True).clamp(min=1e-9) / levels
    return (x / step).round() * step


def test_row_scales_equal_rounding_each_token_and_no_path_is_stored():
    torch.manual_seed(0)
    model, ids = Wide().requires_grad_(False), torch.randint(9, (4, 11))
    graph, plain = to_onnx(model, {"ids": ids[:2, :5]}, ["states"], "ids"), copy.deepcopy(model)
    plain.table.weight.data = rounded(plain.table.weight, 1, 127)
    for linear in (plain.first, plain.second):
        linear.weight.data = rounded(linear.weight, 1, 63)
        linear.register_forward_pre_hook(lambda _, x: rounded(x[0], -1, 127))
    found = in_onnx(small := row_int8_graph(graph), {"ids": ids.numpy()})
    # A value on the edge between two levels may fall either way, so a few states differ.
    assert np.median(abs(found - plain(ids).numpy())) < 1e-5 < np.median(abs(found - model(ids).numpy())) / 10
    assert "MatMul" not in {node.op_type for node in onnx.load_from_string(small).graph.node}
    assert b"test_int8.py" not in graph


@pytest.mark.skipif(not torch.cpu._is_avx2_supported(), reason="other CPUs keep fp32")
def test_a_frozen_encoder_rounds_the_tokens_of_its_wide_layers_unless_autocast_is_on():
    torch.manual_seed(0)
    model, ids, cpu = Wide().requires_grad_(False), torch.randint(9, (4, 11)), torch.device("cpu")
    plain, exact = copy.deepcopy(model), model(ids)
    plain.second.weight.data = rounded(plain.second.weight, 1, 63)
    plain.second.register_forward_pre_hook(lambda _, x: rounded(x[0], -1, 127))
    with torch.autocast("cpu", torch.bfloat16):
        ready_on(model, cpu)
    assert torch.equal(model(ids), exact)
    found = ready_on(ready_on(model, cpu), cpu)(ids)
    assert (found - plain(ids)).abs().median() < 1e-5 < (found - exact).abs().median() / 10
    assert torch.equal(model.second(exact)[:1, :3], model.second(exact[:1, :3]))


@pytest.fixture(scope="module")
def encoder(pretrained):
    """A model and its graphs, with no titles from which to take static scales."""
    model = span_task(pretrained, recipe(ENCODER, {"body.lstm_layers": 0, "head.type": "two_step"})).model.eval()
    model.head.prior.data.zero_()
    titles = TitleGraph(model.tokenizer, Decoder(0.4), len(SCHEMA.labels), SCHEMA.window, SCHEMA.max_width)
    return model, SpanGraphs(model, titles, [])


@pytest.mark.parametrize(("precision", "most"), [("fp32", 1e-4), ("fp16", 0.002), ("int8", 0.01)])
def test_an_encoder_needs_no_static_scales_to_stay_close_to_torch(encoder, precision, most):
    model, graph_at = encoder
    predictor = Predictor({"labels": SCHEMA.labels, "decoder": {"threshold": 0.4}}, graph_at(precision))
    assert differences(predictor, model, TEXTS).max() < most


def test_no_part_of_an_encoders_head_is_cast_to_fp16(encoder):
    loop = next(node for node in onnx.load_from_string(encoder[1]("fp16")).graph.node if node.op_type == "Loop")
    nodes = loop.attribute[0].g.node
    halves = [n.output[0] for n in nodes if n.op_type == "Cast" and n.attribute[0].i == onnx.TensorProto.FLOAT16]
    assert {name.partition(".")[0] for name in halves} == {"call"}  # which is the body
    assert {"CumSum", "RotaryEmbedding"} <= {n.op_type for n in nodes if not n.output[0].startswith("call.")}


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
