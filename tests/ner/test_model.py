import copy

import numpy as np
import pyarrow as pa
import pytest
import torch

from nersys.data.corpus import Corpus
from nersys.data.decoding import Decoder
from nersys.data.mixing import mix
from nersys.data.spans import Record, SpanTable
from nersys.data.tables import from_table, to_table
from nersys.inference.predictor import Predictor
from nersys.ner.bodies.base import Features
from nersys.ner.bodies.ngram.vectors import ENCODED, PAIRS, WORDS, encode_words, learn_ngrams
from nersys.ner.config import DistillConfig
from nersys.ner.distill import mixed_labels, soft_labels, student_shards
from nersys.ner.export import export
from nersys.ner.model import SpanModel
from nersys.ner.task import trust_in
from nersys.storage import Folder
from tests.helpers import COMPACT, ENCODER, LABELS, NGRAM, PLAIN, TITLES, recipe, span_task

TEXTS = [record.text for record in TITLES[:24]]


def same_spans(a, b):
    return list(a.entries()) == list(b.entries()) and np.allclose(a.prob, b.prob, atol=1e-4)


@pytest.fixture(scope="module")
def features(pretrained, tmp_path_factory):
    folder = Folder.at(tmp_path_factory.mktemp("ngrams"))
    _, words = (learn_ngrams([record.text for record in TITLES], unit, 0, folder) for unit in (PAIRS, WORDS))
    encode_words(words, pretrained, torch.device("cpu"), torch.float32).save(folder / ENCODED)
    return Features({"ngrams": folder})


@pytest.mark.parametrize("head", ["global_pointer", "two_step"])
@pytest.mark.parametrize("network", [COMPACT, NGRAM, ENCODER], ids=["compact", "ngram", "encoder"])
def test_each_network_overfits_reloads_and_exports(pretrained, features, tmp_path, network, head):
    fast = {"head.type": head, "epochs": 70, "batch_size": 8, "lr": 1e-2, "encoder_lr": 3e-3, "evaluations": 2}
    task = span_task(pretrained, recipe(PLAIN, network, fast), TITLES[:16], TITLES[:16], features)
    assert list(task.trainer(torch.float32).run())[-1]["f1"] > 0.95
    task.model.eval().save(Folder.at(tmp_path / "network"))
    model = SpanModel.load(Folder.at(tmp_path / "network"))
    together = model.find(TEXTS, 0.2)
    assert same_spans(together, task.model.find(TEXTS, 0.2))
    alone = [model.find([text], 0.2) for text in TEXTS]
    assert same_spans(together, SpanTable.concat([spans.moved(spans.row + i) for i, spans in enumerate(alone)]))

    result = export(model, Decoder(0.4), TITLES[:16], TEXTS, max_loss=0.05, out=Folder.at(tmp_path / "model"))
    assert [graph["precision"] for graph in result["graphs"].values()] == ["int8", "fp16"]
    assert all(graph["agreement"] > 0.9 for graph in result["graphs"].values())
    predictor = Predictor.load(tmp_path / "model")
    assert predictor.spans(TEXTS) == [predictor.spans([text])[0] for text in TEXTS]


def test_soft_labels_are_the_mean_of_the_teachers_or_theirs_in_turn(student):
    silent = copy.deepcopy(student)
    silent.head.prior.data -= 100
    own = student.find(TEXTS, 0.02)
    halves = SpanTable(*own.columns[:4], own.prob / 2)

    def labelled(**settings):
        table = soft_labels(DistillConfig(**settings), [student, silent], pa.table({"text": TEXTS}))
        return from_table(table, LABELS)[1]

    assert same_spans(labelled(), halves[halves.prob >= 0.02])
    assert same_spans(labelled(teachers_per_title=1), own[own.row % 2 == 0])


@pytest.mark.parametrize("files", [0, 2])
def test_the_student_sees_all_gold_and_soft_titles(student, tmp_path, files):
    folder, gold = Folder.at(tmp_path), TITLES[:10]
    for i in range(files):
        folder.write_table(f"{i}.parquet", to_table(["甲乙丙"] * 3, SpanTable.of([(2, 0, 2, 0, 0.25)]), LABELS))
    sizes, config = {f"{i}.parquet": 3 for i in range(files)}, DistillConfig(gold_repeats=2, gold_weight=0.75)
    shards = student_shards(student, gold, SpanTable.of([(0, 0, 1, 0, 0.5)]), Corpus(folder, sizes), config)
    loaded = [shards.load(i) for i in range(len(shards.sizes))]
    assert [len(examples.lengths) for examples in loaded] == shards.sizes
    assert sum(shards.sizes) == 20 + 3 * files
    mass = 2 * (0.75 * sum(len(record.spans) for record in gold) + 0.25 * 0.5) + 0.25 * files
    assert sum(examples.spans.prob.sum() for examples in loaded) == pytest.approx(mass)


def test_the_student_takes_the_teachers_word_only_on_types_that_a_title_is_silent_on(student, tmp_path):
    gold, guesses = [Record("甲乙丙", (), True, (LABELS[0],))], SpanTable.of([(0, 0, 1, 0, 0.8), (0, 1, 2, 1, 0.8)])
    shards = student_shards(student, gold, guesses, Corpus(Folder.at(tmp_path), {}), DistillConfig(gold_weight=0.75))
    assert shards.load(0).spans.prob.tolist() == pytest.approx([0.2, 0.8])


def test_silence_counts_a_little_only_where_no_title_is_whole_for_a_type():
    titles = [Record("甲", (), True), Record("乙", (), True, ("a",)), Record("丙")]
    assert trust_in(titles, ["a", "b"], 0.25).tolist() == [[0.25, 0.25], [1, 0], [1, 1]]
    assert trust_in(titles[:2], ["a", "b"], 0.25).tolist() == [[0.25, 0.25], [1, 0.25]]


def test_a_type_that_few_titles_label_is_learned_if_the_others_are_silent_on_it(pretrained):
    old = tuple(label for label in LABELS if label != "brand")
    older = [Record(r.text, tuple(s for s in r.spans if s.label in old), True, old) for r in TITLES[40:200]]
    settings = recipe(PLAIN, COMPACT, {"epochs": 10, "lr": 1e-2, "evaluations": 1})

    def recall(train):
        return np.mean([recall_from(train, seed) for seed in range(3)])  # one start can double it

    def recall_from(train, seed):
        task = span_task(pretrained, settings, TITLES[:40] + train, TITLES[:8], seed=seed)
        list(task.trainer(torch.float32).run())
        found = task.model.eval().find([r.text for r in older], 0.5).to_spans(len(older), LABELS)
        pairs = zip(TITLES[40:200], found, strict=True)
        return np.mean([span in spans for record, spans in pairs for span in record.spans if span.label == "brand"])

    without = recall([])
    assert recall(older) >= without > 5 * recall([Record(r.text, r.spans) for r in older])


def test_crops_are_added_to_each_shard(student, tmp_path):
    empty = Corpus(Folder.at(tmp_path), {})
    shards = student_shards(student, TITLES[:10], SpanTable.of([]), empty, DistillConfig(crops=0.5))
    assert shards.sizes == [len(shards.load(0).lengths)] == [15] and shards.load(0).spans.row.max() >= 10


@pytest.mark.skipif(not torch.cpu._is_avx2_supported(), reason="other CPUs keep fp32")
def test_a_fine_tuned_encoder_votes_in_int8_nearly_as_in_fp32(pretrained, monkeypatch):
    monkeypatch.setattr("nersys.export.frozen._NARROWEST", 1)
    task = span_task(pretrained, recipe(PLAIN, ENCODER, {"epochs": 25, "lr": 1e-2, "encoder_lr": 3e-3}))
    list(task.trainer(torch.float32).run())
    earlier, teacher = SpanTable.from_records(TITLES[:24], LABELS), task.model.eval()
    wanted = mix(earlier, teacher.find(TEXTS, 0.02), 0.7)
    found = from_table(mixed_labels(0.7, 0.02, [teacher], to_table(TEXTS, earlier, LABELS)), LABELS)[1]
    assert not any(isinstance(layer, torch.nn.Linear) for layer in teacher.body.encoder.modules())
    assert (wanted.prob > 0.5).sum() > 24
    assert abs(SpanTable.mean([found, wanted.times(-1)], 1).prob).max() < 0.05
