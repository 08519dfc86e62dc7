import random

import numpy as np
import pyarrow as pa
import pytest
import torch

from nersys.config.schema import Optimization, PretrainConfig
from nersys.data.batching import Examples, Shards
from nersys.data.corpus import Corpus
from nersys.data.decoding import Decoder
from nersys.data.spans import Record, Span, SpanTable
from nersys.data.tables import from_table
from nersys.data.tokenizer import Tokenizer, fold_text
from nersys.inference.predictor import Predictor
from nersys.ner.augmentation import Augmenter
from nersys.ner.bodies.base import Features
from nersys.ner.bodies.dictionary_words import Words
from nersys.ner.bodies.lattice.network import LatticeLstm
from nersys.ner.bodies.lstm.elmo import BiLmTask
from nersys.ner.config import AugmentConfig, DistillConfig
from nersys.ner.distill import soft_labels, student_shards
from nersys.ner.export import export
from nersys.ner.model import SpanModel
from nersys.ner.task import SpanTask, gold_shards
from nersys.nn.heads import band_mask
from nersys.nn.losses import Targets, span_weights
from nersys.nn.pretrained import Pretrained, copy_checkpoint
from nersys.pretrain.task import MaskedLm, MlmTask
from nersys.pretrain.vectors import Vectors
from nersys.storage import Folder
from nersys.training.device import pick_dtype
from nersys.training.engine import TorchEngine
from nersys.training.loop import Trainer
from tests.helpers import COMPACT, ENCODER, LABELS, PLAIN, TITLES, recipe, span_task
from tests.ner.test_model import same_spans

TEXTS, FEW = [record.text for record in TITLES], TITLES[:8]
FAST = {"epochs": 50, "batch_size": 8, "lr": 2e-2, "encoder_lr": 3e-3, "evaluations": 1}
LSTM = {"type": "lstm", "size": 32, "dropout": 0.0}
METHODS = {
    **{name: {"body": {**LSTM, "vectors": name}} for name in ("random", "folded", "characters", "words", "elmo")},
    "bert": {"body": ENCODER["body"], "epochs": 90},
    "flat": {"body": {"type": "flat", "heads": 4, "dropout": 0.0}, "lr": 5e-3},
    "lattice": {"body": {"type": "lattice", "size": 32, "dropout": 0.0}, "epochs": 30},
    "augmented": {"body": LSTM, "augment": dict.fromkeys(AugmentConfig.model_fields, 0.03)},
}


@pytest.fixture(scope="module")
def features(tmp_path_factory):
    folder = Folder.at(tmp_path_factory.mktemp("features"))
    for kind in ("folded", "characters", "words"):
        Vectors.skipgram(TEXTS, kind, 5, 0).save(folder / kind)
    task = BiLmTask(Vectors.load(folder / "words"), TEXTS[:350], TEXTS[350:], 32, 0)
    config, before = Optimization(epochs=2, encoder_lr=1e-2, evaluations=1), task.evaluate()["lm_loss"]
    *_, scores = Trainer(task, TorchEngine(task.model, config, torch.float32), config, 0).run()
    assert 1 < scores["lm_loss"] < before - 0.5  # a model that saw the word to predict would get near 0
    task.save(folder / "elmo")
    lists = [[fold_text(r.text[a:b]) for r in TITLES[:40] for a, b, name in r.spans if name == n] for n in LABELS[:2]]
    return Features({kind: folder / kind for kind in folder.names()}, lists)


def overfit_and_reload(task, folder):
    assert list(task.trainer(torch.float32).run())[-1]["f1"] > 0.95
    task.model.eval().save(Folder.at(folder))
    model, texts = SpanModel.load(Folder.at(folder)), [*TEXTS[:12], "🔥"]
    together, alone = model.find(texts, 0.2), [model.find([text], 0.2) for text in texts]
    assert same_spans(together, task.model.find(texts, 0.2))
    assert same_spans(together, SpanTable.concat([spans.moved(spans.row + i) for i, spans in enumerate(alone)]))
    return model


@pytest.mark.parametrize("method", METHODS)
def test_each_teacher_overfits_reloads_and_teaches(pretrained, features, tmp_path, method):
    task = span_task(pretrained, recipe(PLAIN, FAST, {"head.type": "crf"}, METHODS[method]), FEW, FEW, features)
    model = overfit_and_reload(task, tmp_path)
    _, soft = from_table(soft_labels(DistillConfig(), [model], pa.table({"text": TEXTS[:1]})), LABELS)
    assert soft[soft.prob > 0.5].to_spans(1, LABELS) == [list(FEW[0].spans)]


@pytest.mark.parametrize("method", ["elmo", "flat", "lattice"])
def test_they_take_the_whole_recipe(pretrained, features, method):
    settings = recipe(METHODS[method], {"head.type": "crf", "awp.deadline": 0.0, "rdrop.start": 0.0})
    task = span_task(pretrained, settings, FEW, FEW, features)
    task.trainer(pick_dtype("auto", torch.device("cpu"))).compute_gradients(next(task.batches(0)))
    assert all(p.grad.isfinite().all() for p in task.model.parameters() if p.requires_grad)


def test_nezha_pretrains_overfits_reloads_and_exports(nezha_encoder, tmp_path):
    copy_checkpoint(nezha_encoder, None, 64, (base := Pretrained(Folder.at(tmp_path / "base"))).folder)
    shards = Shards.of(Examples(base.tokenizer().encode(TEXTS[:64])))
    mlm = MlmTask(MaskedLm(base), shards, TEXTS[64:96], PretrainConfig(), 16, 64, 0)
    config, before = Optimization(epochs=4, encoder_lr=3e-3, evaluations=1), mlm.evaluate()["mlm_loss"]
    assert list(Trainer(mlm, TorchEngine(mlm.model, config, torch.float32), config, 0).run())[-1]["mlm_loss"] < before
    base.save_with(mlm.model.network, (adapted := Pretrained(Folder.at(tmp_path / "adapted"))).folder)
    task = span_task(adapted, recipe(PLAIN, ENCODER, FAST, {"epochs": 120, "head.type": "two_step"}), FEW, FEW)
    model = overfit_and_reload(task, tmp_path / "network")
    assert model.body.encoder.config.model_type == "nezha"
    export(model, Decoder(0.4), FEW, TEXTS[:8], 0.05, Folder.at(tmp_path / "model"))
    assert Predictor.load(tmp_path / "model").spans(TEXTS[:8]) == [list(record.spans) for record in FEW]


@torch.no_grad()
def test_the_lattice_follows_the_papers_equations():
    torch.manual_seed(0)
    lstm, characters, vectors = LatticeLstm(4), torch.randn(2, 6, 128), torch.randn(4, 128)
    words = [(0, 0, 2), (0, 1, 2), (1, 0, 1), (1, 1, 5)]
    found = lstm(characters, Words(*torch.tensor(words).T, vectors))
    for row in range(2):
        h, c = {-1: torch.zeros(4)}, {-1: torch.zeros(4)}
        for j in range(6):
            own = lstm.character_input(characters[row, j])
            gate, output, new = (own[:12] + lstm.character_state(h[j - 1])).chunk(3)
            gates, cells = [gate.sigmoid()], [new.tanh()]
            for (title, first, last), vector in zip(words, vectors, strict=True):
                if (title, last) == (row, j):
                    admit, keep, value = (lstm.word_input(vector) + lstm.word_state(h[first])).chunk(3)
                    cells.append(keep.sigmoid() * c[first] + admit.sigmoid() * value.tanh())
                    gates.append((own[12:] + lstm.link(cells[-1])).sigmoid())
            mixed = (torch.stack(gates).softmax(dim=0) * torch.stack(cells)).sum(dim=0)
            c[j] = mixed if len(cells) > 1 else (1 - gates[0]) * c[j - 1] + gates[0] * cells[0]
            h[j] = output.sigmoid() * c[j].tanh()
            torch.testing.assert_close(found[row, j], h[j])


@pytest.mark.parametrize("kind", AugmentConfig.model_fields)
def test_augmentation_keeps_spans_on_their_entities(kind):
    """Each entity is a word of its own label, and synonyms stay within a label."""
    words, rng = {"手机": 0, "笔记本电脑": 0, "红色": 1, "蓝色": 1, "包邮": None}, random.Random(0)
    tokenizer, texts, spans = Tokenizer.from_texts([*words, ".;?:!,"] * 2), [], []
    for row in range(50):
        texts.append("")
        for word in rng.choices(list(words), k=rng.randint(1, 6)):
            if words[word] is not None:
                spans.append((row, len(texts[-1]), len(texts[-1] + word), words[word], 1))
            texts[-1] += word
    batch = Examples(tokenizer.encode(texts), SpanTable.of(spans)).batch(np.arange(50), 32)
    synonyms = {"手机": ["笔记本电脑"], "笔记本电脑": ["手机"], "红色": ["蓝色"]}
    edited = Augmenter(AugmentConfig(**{kind: 0.4}), tokenizer, synonyms, 32, 8)(batch, np.random.default_rng(0))
    after = [tokenizer.decode(ids[:length].tolist()) for ids, length in zip(edited.ids, edited.lengths, strict=True)]
    assert after != texts and all(0 < len(text) <= 32 for text in after)
    assert (len(edited.targets) < len(spans)) == (kind == "entity_drop")
    outside = [list(text) for text in after]
    for row, start, end, label in edited.targets.entries():
        fitting = [word for word in words if words[word] == label and len(word) == end - start]
        assert any(all(a in (b, "\ufffd") for a, b in zip(after[row][start:end], w, strict=True)) for w in fitting)
        outside[row][start:end] = [""] * (end - start)
    assert {char for text in outside for char in text} <= {"", *"包邮.;?:!,\ufffd"}


def test_only_spans_clear_of_the_labels_are_weak_evidence():
    targets = Targets(*torch.tensor([[0, 2, 1, 0], [1, 0, 0, 0]]).T, torch.ones(2))
    weights = span_weights(band_mask(6, torch.tensor([6, 3]), 3), targets, torch.tensor([0.25, 1.0]))
    for start, width in np.ndindex(6, 3):
        touches = start < 4 and start + width >= 2
        assert weights[0, start, width] == (start + width < 6) * (1 if touches else 0.25)
        assert weights[1, start, width] == (start + width < 3)


def test_weak_evidence_recovers_entities_that_partial_labels_leave_out(pretrained):
    rng = random.Random(0)
    third = [
        Record(text, tuple(span for span in spans if rng.random() < 0.3), True) for text, spans, *_ in TITLES[:300]
    ]
    settings = recipe(PLAIN, COMPACT, {"epochs": 6, "lr": 1e-2, "evaluations": 1})
    as_partial, as_whole = (
        list(span_task(pretrained, settings, records, TITLES[300:]).trainer(torch.float32).run())[-1]["f1"]
        for records in (third, [record._replace(partial=False) for record in third])
    )
    assert as_partial > as_whole + 0.3


def test_the_student_takes_the_teachers_word_where_partial_labels_are_silent(student, tmp_path):
    spans = (Span(0, 2, LABELS[0]),)
    guesses = SpanTable.of([(row, *place, 0, 0.5) for row in range(2) for place in ((1, 3), (2, 4))])
    titles, config = [Record("华为手机", spans, True), Record("华为手机壳", spans)], DistillConfig(gold_weight=0.75)
    examples = student_shards(student, titles, guesses, Corpus(Folder.at(tmp_path), {}), config).load(0)
    by_length = {size: examples.spans.prob[examples.spans.row == i].tolist() for i, size in enumerate(examples.lengths)}
    assert by_length == {4: [0.75, 0.125, 0.5], 5: [0.75, 0.125, 0.125]}


def test_pseudo_labels_are_only_the_confident_entities(student, tmp_path, monkeypatch):
    texts, folder = (
        [*TEXTS[:30], *(text[::-1] for text in TEXTS[:15]), *(t + t[::-1] for t in TEXTS[:15])],
        Folder.at(tmp_path),
    )
    folder.write_table("0.parquet", pa.table({"text": texts}))
    monkeypatch.setattr(student, "recipe", recipe({"pseudo": {"titles": 60, "confidence": 0.9}}))
    features = Features(unlabeled=Corpus(folder, {"0.parquet": 60}))
    labelled = SpanTask(student, gold_shards(student, FEW), FEW, Decoder(0.4), 0, features).pseudo_labelled()
    assert 30 <= len(labelled) < 60 and {record.partial for record in labelled} == {False, True}
    sure = student.find([record.text for record in labelled], 0.9).to_spans(len(labelled), LABELS)
    assert all(set(record.spans) <= set(found) for record, found in zip(labelled, sure, strict=True))
