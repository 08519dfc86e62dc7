"""Teachers that read the encoder's stored states."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from nersys.ner.bodies.base import Features
from nersys.ner.bodies.contextual import EncoderStates
from nersys.ner.bodies.contextual.reader import Reader
from nersys.ner.bodies.ngram.mlm import NgramLm
from nersys.ner.bodies.ngram.vectors import ENCODED, PAIRS, WORDS, encode_words, learn_ngrams
from nersys.ner.model import SpanModel
from nersys.ner.stages.vectors import Texts
from nersys.nn.pretrained import Pretrained
from nersys.storage import Folder
from tests.helpers import NGRAM, PLAIN, SCHEMA, TITLES, recipe, span_task

CPU, TEXTS, KIND = torch.device("cpu"), [record.text for record in TITLES[:48]], "states-1-2-8"
BODY = {**NGRAM["body"], "type": "contextual", "layer": 1, "stored_layers": [2], "components": 8}
RECIPE = recipe(PLAIN, {**NGRAM, "body": BODY})


@pytest.fixture(scope="module")
def folder(pretrained, tmp_path_factory):
    folder = Folder.at(tmp_path_factory.mktemp("states"))
    _, words = (learn_ngrams(TEXTS, unit, 0, folder / "ngrams") for unit in (PAIRS, WORDS))
    encode_words(words, pretrained, CPU, torch.float32).save(folder / "ngrams" / ENCODED)
    reader = Reader(pretrained, 2, folder / KIND, [1], SCHEMA.window)
    reader.learn_projection(TEXTS, 8, CPU)
    reader.store("0.parquet", [*TEXTS[:24], "".join(TEXTS[:8])], CPU)
    return folder


def features_of(folder, encoder):
    return Features({kind: folder / kind for kind in ("ngrams", KIND)}, encoder=encoder)


@pytest.mark.parametrize("layer", [1, 2])
def test_stored_and_fresh_states_are_the_principal_components_of_the_layer(pretrained, folder, layer):
    tokens, encoder = pretrained.tokenizer().encode(TEXTS), pretrained.masked_lm().base_model.eval()
    first, last = encoder.config.boundary_token_ids
    with torch.no_grad():
        alone = [torch.tensor([[first, *ids, last]]) for ids in np.split(tokens.ids, tokens.starts[1:])]
        hidden = torch.cat([encoder(ids, output_hidden_states=True).hidden_states[layer][0, 1:-1] for ids in alone])
    left, singular, _ = torch.linalg.svd(hidden - hidden.mean(dim=0), full_matrices=False)
    deviations = singular[:8] / len(hidden) ** 0.5
    wanted = left[:, :8] * len(hidden) ** 0.5 * (deviations / deviations.mean()).sqrt() * 0.3

    ids = torch.from_numpy(tokens.padded(np.arange(48), np.zeros(48, int), tokens.lengths))
    lengths = torch.from_numpy(tokens.lengths)
    states = Reader(pretrained, 2, folder / KIND, [1])(ids, lengths, layer)
    inside = torch.arange(ids.shape[1]) < lengths[:, None]
    signs = (states[inside] * wanted).sum(dim=0).sign()
    torch.testing.assert_close(states[inside] * signs, wanted, atol=0.01, rtol=0)
    assert not states[~inside].any()


def test_fewer_labels_get_larger_states(pretrained, folder, tmp_path):
    def gain(characters):
        texts = Texts(["壳" * 50] * (characters // 50), None, None, None)
        return EncoderStates(KIND, texts, 0, None, [1, 2], 8, SCHEMA.window, []).gain

    assert [gain(count) for count in (500, 25_000, 100_000, 900_000)] == [8, 4, 2, 1]
    plain, scaled = (Reader(pretrained, 2, place, [1], SCHEMA.window) for place in (folder / KIND, Folder.at(tmp_path)))
    scaled.learn_projection(TEXTS, 8, CPU, gain=4)
    batch = next(plain._batches(TEXTS[24:], CPU))
    torch.testing.assert_close(scaled(*batch, 2), 4 * plain(*batch, 2))


def test_a_teacher_trains_without_the_encoder_and_shares_it_once_loaded(pretrained, folder, tmp_path):
    stored, absent = TITLES[:24], Folder.at(tmp_path / "no-encoder")
    settings = RECIPE.model_copy(update={"epochs": 30, "batch_size": 8, "lr": 1e-2, "evaluations": 1})
    task = span_task(pretrained, settings, stored, stored, features_of(folder, absent))
    assert list(task.trainer(torch.float32).run())[-1]["f1"] > 0.9 and task.model.body.states.any()
    assert len(task.model.eval().find(["".join(TEXTS[:8])], 0.5))  # whose windows are stored too
    task.model.save(Folder.at(tmp_path))

    features, encoded = features_of(folder, pretrained.folder), []
    first, second = (SpanModel.load(Folder.at(tmp_path), features) for _ in range(2))
    assert np.array_equal(first.find(TEXTS[:24], 0.1).prob, task.model.find(TEXTS[:24], 0.1).prob)
    second.body.reader._encoder.register_forward_hook(lambda *call: encoded.append(len(call[2][0])))
    assert np.array_equal(first.find(TEXTS, 0.1).prob, second.find(TEXTS, 0.1).prob)
    assert sum(encoded) == 24


@pytest.mark.parametrize(("kind", "layers"), [("bert", 1), ("roberta-prelayernorm", 1), ("megatron-bert", 2)])
def test_new_titles_pass_only_the_layers_that_are_read_and_get_the_same_states(pretrained, tmp_path, kind, layers):
    """The last two kinds normalise after their last layer."""
    from transformers import AutoConfig, AutoModelForMaskedLM

    settings, own = pretrained.folder.read_json("config.json"), Pretrained(Folder.at(tmp_path / "encoder"))
    del settings["model_type"]
    settings["max_position_embeddings"] = 512
    pretrained.save_with(AutoModelForMaskedLM.from_config(AutoConfig.for_model(kind, **settings)), own.folder)
    whole, reader = (Reader(own, 2, Folder.at(tmp_path), [1], SCHEMA.window) for _ in range(2))
    whole.learn_projection(TEXTS, 8, CPU)
    batch = next(whole._batches(TEXTS, CPU))
    reader.will_read(1)
    assert torch.equal(reader(*batch, 1), whole(*batch, 1))
    assert reader._encoder.config.num_hidden_layers == layers
    reader.will_read(2)
    assert torch.equal(reader(*batch, 2), whole(*batch, 2))


def test_untrained_it_is_the_ngram_network_in_either_script(pretrained, folder):
    features = features_of(folder, pretrained.folder)
    plain, contextual = (
        span_task(pretrained, r, features=features).model.eval() for r in (recipe(PLAIN, NGRAM), RECIPE)
    )
    contextual.body.load_state_dict(plain.body.state_dict(), strict=False)

    def states(model, text):
        return model.body(torch.from_numpy(model.tokenizer.encode([text]).ids)[None], torch.tensor([len(text)]))

    torch.testing.assert_close(states(contextual, "華為手機殼"), states(plain, "华为手机壳"))


def test_a_pretrained_body_starts_each_fold_whatever_its_vocabulary(pretrained, folder, tmp_path):
    masked = NgramLm(recipe(NGRAM).body, pretrained, TEXTS * 2, folder / "ngrams").eval()
    for weight in masked.body.parameters():
        weight.data += weight.requires_grad * torch.randn_like(weight) / 10
    masked.save(Folder.at(tmp_path))
    settings, features = (
        recipe(PLAIN, {**NGRAM, "body": BODY}, {"body.mlm.epochs": 1}),
        features_of(folder, pretrained.folder),
    )
    features = replace(features, vectors={**features.vectors, settings.body.mlm_kind: Folder.at(tmp_path)})
    teacher = span_task(pretrained, settings, TITLES[:24], features=features).model.eval()
    ids, lengths = torch.from_numpy(pretrained.tokenizer().encode(TEXTS[:1]).ids)[None], torch.tensor([len(TEXTS[0])])
    assert len(teacher.body.characters.weight) < len(masked.body.characters.weight)
    torch.testing.assert_close(teacher.body(ids, lengths), masked.body(masked.own_ids[ids], lengths))
