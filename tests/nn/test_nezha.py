import json
import math
from pathlib import Path

import pytest
import safetensors.torch
import torch

from nersys.errors import NersysError
from nersys.nn.nezha import NezhaConfig, NezhaForMaskedLM, RelativeAttention
from nersys.nn.pretrained import Pretrained, copy_checkpoint
from nersys.storage import Folder


def test_attention_follows_the_formula_on_both_sides_of_the_reach():
    torch.manual_seed(0)
    layer = RelativeAttention(NezhaConfig(hidden_size=8, num_attention_heads=2, max_relative_position=3)).eval()
    x = torch.randn(1, 9, 8)
    q, k, v = (linear(x[0]).view(9, 2, 4) for linear in (layer.query, layer.key, layer.value))
    table = torch.tensor([[f(r / 10000 ** (d / 4)) for d in (0, 2) for f in (math.sin, math.cos)] for r in range(7)])
    wanted = torch.zeros(9, 2, 4)
    for i in range(9):
        relative = table[[max(-3, min(3, j - i)) + 3 for j in range(9)]]
        for head in range(2):
            wanted[i, head] = ((k[:, head] + relative) @ q[i, head] / 2).softmax(dim=0) @ (v[:, head] + relative)
    torch.testing.assert_close(layer(x)[0][0], wanted.flatten(1))


def publish(nezha_encoder, folder, prefix, file, settings, old_names=False):
    """The checkpoint as others save it."""
    source = Path(nezha_encoder)
    weights = safetensors.torch.load_file(source / "model.safetensors")
    weights["bert.encoder.layer.0.attention.self.relative_positions_encoding.positions_encoding"] = torch.ones(2, 2)
    weights = {name.replace("bert.", prefix): tensor for name, tensor in weights.items()}
    if old_names:
        weights = {
            n.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): t for n, t in weights.items()
        }
    torch.save(weights, folder / "pytorch_model.bin")
    config = json.loads((source / "config.json").read_text())
    sizes = {key: value for key, value in config.items() if key.endswith("_size") or key.startswith("num_")}
    (folder / file).write_text(json.dumps(sizes | settings))
    pieces = json.loads((source / "tokenizer.json").read_text("utf-8"))["model"]["vocab"]
    (folder / "vocab.txt").write_text("\n".join(sorted(pieces, key=pieces.get)), "utf-8")


@pytest.mark.parametrize(
    "layout",
    [
        ("nezha.", "config.json", {"model_type": "nezha"}),
        ("bert.", "bert_config.json", {"use_relative_position": True}, True),
        ("", "config.json", {"model_type": "bert", "max_relative_position": 64}),
    ],
)
def test_each_published_layout_loads(nezha_encoder, tmp_path, layout):
    publish(nezha_encoder, tmp_path, *layout)
    copy_checkpoint(str(tmp_path), None, 64, out := Folder.at(tmp_path / "copy"))
    ids = torch.randint(5, 60, (2, 80), generator=torch.Generator().manual_seed(0))
    found, wanted = Pretrained(out).masked_lm(), NezhaForMaskedLM.from_pretrained(nezha_encoder)
    assert isinstance(found, NezhaForMaskedLM)
    assert "华" in Pretrained(out).tokenizer().vocabulary
    torch.testing.assert_close(found.bert(ids).last_hidden_state, wanted.bert(ids).last_hidden_state)


def test_one_that_calls_itself_bert_is_refused(nezha_encoder, tmp_path):
    publish(nezha_encoder, tmp_path, "bert.", "config.json", {"model_type": "bert"})
    with pytest.raises(NersysError, match=r"position_embeddings.*nezha"):
        copy_checkpoint(str(tmp_path), None, 64, Folder.at(tmp_path / "copy"))
