import itertools

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoModelForMaskedLM

from nersys.config.schema import PretrainConfig
from nersys.data.batching import Batch, Examples, Shards
from nersys.data.spans import SpanTable
from nersys.nn.pretrained import copy_checkpoint
from nersys.pretrain.masking import Masker
from nersys.pretrain.task import MaskedLm, MlmTask
from nersys.storage import Folder
from tests.helpers import TITLES


def masked(rate, seed=0):
    lengths = np.full(1000, 300) - np.arange(1000) % 50
    batch = Batch(np.where(np.arange(300) < lengths[:, None], 7, 0), lengths, SpanTable.of([]))
    return Masker(mask_id=1, replacements=np.array([2]), rate=rate, max_ngram=3)(batch, np.random.default_rng(seed))


def test_masking_has_the_published_shares_and_spares_padding():
    batch = masked(0.15)
    targets = batch.targets
    assert len(targets) / batch.lengths.sum() == pytest.approx(0.15, abs=0.004)
    shown = batch.ids[targets.row, targets.start]
    assert [(shown == i).mean() for i in (1, 2, 7)] == pytest.approx([0.8, 0.1, 0.1], abs=0.01)
    assert (targets.label == 7).all()
    assert (batch.ids > 0).sum() == batch.lengths.sum()
    assert (batch.ids != masked(0.15, seed=1).ids).any()


def test_runs_are_one_two_and_three_long_as_six_to_three_to_two():
    targets = masked(0.02).targets  # so low that runs rarely touch
    places = (targets.row * 1000 + targets.start - np.arange(len(targets))).tolist()
    runs = np.bincount([len(list(run)) for _, run in itertools.groupby(places)])
    assert runs[1:4] / runs.sum() == pytest.approx([6 / 11, 3 / 11, 2 / 11], abs=0.03)


@pytest.mark.parametrize("like_bert", [("bert",), ()], ids=["last layer", "head alone"])
def test_the_loss_on_masked_positions_equals_transformers(pretrained, tiny_encoder, monkeypatch, like_bert):
    monkeypatch.setattr("nersys.pretrain.task._LIKE_BERT", like_bert)
    texts = [record.text for record in TITLES[:16]]
    shards = Shards.of(Examples(pretrained.tokenizer().encode(texts)))
    task = MlmTask(MaskedLm(pretrained), shards, texts, PretrainConfig(), batch_size=16, window=64, seed=0)
    batch = next(task.batches(0))
    ids = torch.zeros(16, batch.ids.shape[1] + 2, dtype=torch.long)
    for row, length in enumerate(batch.lengths):
        ids[row, : length + 2] = torch.tensor([3, *batch.ids[row, :length], 4])
    labels = torch.full_like(ids, -100)
    labels[batch.targets.row, batch.targets.start + 1] = torch.tensor(batch.targets.label)
    wanted = AutoModelForMaskedLM.from_pretrained(tiny_encoder)(ids, attention_mask=ids > 0, labels=labels).loss
    torch.testing.assert_close(task.loss(task.model, batch, 0) / task.normaliser(batch), wanted)


def test_a_cut_encoder_keeps_its_first_layers(tiny_encoder, tmp_path):
    copy_checkpoint(tiny_encoder, 1, 64, Folder.at(tmp_path))
    cut, whole = (AutoModel.from_pretrained(path).encoder.layer for path in (tmp_path, tiny_encoder))
    assert len(cut) == 1
    torch.testing.assert_close(cut[0].state_dict(), whole[0].state_dict())


def test_dropping_unreachable_pieces_keeps_each_characters_vector(pretrained):
    tokenizer, encoder = pretrained.character_encoder(None)
    whole = pretrained.masked_lm().get_input_embeddings().weight
    kept = encoder.get_input_embeddings().weight
    assert len(kept) < len(whole)
    assert torch.equal(kept[tokenizer.encode(["华为 x🔥"]).ids], whole[pretrained.tokenizer().encode(["华为 x🔥"]).ids])
    assert torch.equal(kept[encoder.config.boundary_token_ids], whole[[3, 4]])
