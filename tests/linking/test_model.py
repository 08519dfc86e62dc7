import math
import random
from dataclasses import replace

import numpy as np
import pytest
import torch

import nersys
from nersys.config.loading import override, preset_config
from nersys.data.spans import Span
from nersys.errors import NersysError
from nersys.inference.linking.documents import Document, certain
from nersys.inference.linking.linker import Linker
from nersys.inference.linking.mentions import duel_record
from nersys.linking.config import LinkConfig
from nersys.linking.examples import LinkExamples, kb_examples
from nersys.linking.export import export, fp32_graphs
from nersys.linking.frozen import FrozenLayers
from nersys.linking.model import check_encoder
from nersys.nn.importance import tolerated_noise
from nersys.nn.pretrained import Pretrained, copy_checkpoint
from nersys.storage import Folder
from tests.linking.world import CUES, DOCUMENTS, KB, document, link_task, write_documents, write_lines

DEV = DOCUMENTS[200:]
MANY = [*DEV[:9], document("华为手机" + "包邮" * 40 + "小米卫衣", ("华为", ""), ("小米", ""))]
MANY += [document("华为", ("华为", ""), given=tuple(entry.id for entry in KB))]


def logits(verdicts):
    return np.array([value for text in verdicts for v in text for value in (*v.logits, *v.nil_logits)])


@pytest.fixture(scope="module")
def linker_dir(pretrained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("linker")
    twice = [document(f"{a}手机{a}卫衣", (a, f"{i}Phone")) for i, a in enumerate(["华为", "小米", "联想"])]
    twice = [Document(d.text, (*d.spans, Span(4, 6, d.spans[0].label[0] + "Wear")), (None, None)) for d in twice]
    _, task = link_task(pretrained, folder, {"reader.type": "shared", "epochs": 20}, DOCUMENTS[:200] + twice * 8)
    list(task.trainer(torch.float32).run())
    result = export(task.model, DEV, 0.02, Folder.at(folder / "model"))
    assert result["graphs"]["cpu"]["precision"] == "int8"
    assert result["graphs"]["cpu"]["f1"] > 0.95
    return folder / "model"


@pytest.mark.parametrize(
    "settings",
    [
        {"reader.type": "cross", "nil.type": "candidate", "attack.type": "fgm", "attack.epsilon": 0.01},
        {"reader.type": "shared", "reader.entity_layers": 1, "nil.type": "classifier", "decay": "exponential"},
        {"reader.type": "cross", "nil.type": "threshold"},
    ],
)
def test_overfit_save_reload_and_export(pretrained, tmp_path, settings):
    data, task = link_task(pretrained, tmp_path, settings)
    list(task.trainer(torch.float32).run())
    model = task.model.eval()
    assert task.evaluate()["f1"] > 0.9
    model.save(Folder.at(tmp_path / "network"))
    wanted = logits(model.decide(MANY))
    assert np.array_equal(logits(data.load(Folder.at(tmp_path / "network")).decide(MANY)), wanted)
    assert np.allclose(logits([text for one in MANY for text in model.decide([one])]), wanted, atol=1e-3)
    linker = Linker(model.featurizer, model.finder, model.recipe.nil.type, fp32_graphs(model))
    assert np.allclose(logits(linker.decide(MANY)), wanted, atol=1e-3)


def test_the_cross_reader_sees_the_marked_text_and_the_entity_as_transformers_would(pretrained, tmp_path):
    model = link_task(pretrained, tmp_path, {"reader.entity_tokens": 30})[1].model.eval()
    layout = model.featurizer(model.finder.questions(document("新款华为手机", ("华为", ""), given=("0Wear",))))
    (ids, second), (_, first, last) = list(layout.texts.rows)[1], layout.texts.views[1]
    words = [word.strip() for word in model.featurizer.words(ids)]
    assert "".join(words[:second]) == "[CLS]新款#华为#手机[SEP]"
    assert "".join(words[second:]).startswith("华为-华为,")
    assert "".join(words[second:]).endswith("华为卫衣正品[SEP]")
    segments = (torch.arange(len(ids)) >= second).long()[None]
    hidden = model.body.encoder(torch.tensor([ids]), token_type_ids=segments).last_hidden_state[0]
    assert words[first] + words[last] == "华为"
    assert torch.allclose(model.head_inputs(layout)["texts"][1], hidden[[0, first, last]].flatten(), atol=1e-5)


def test_any_mention_gets_a_view_inside_its_passage(pretrained, tmp_path):
    rng = random.Random(0)
    for reader in ("cross", "shared"):
        model = link_task(pretrained, tmp_path, {"reader.type": reader})[1].model.eval()
        for _ in range(100):
            text = "".join(rng.choices(["华", "为", " ", "\u200b", "🔥", "Mate", "[SEP]"], k=rng.randint(1, 60)))
            start = rng.randrange(len(text))
            mention = Span(start, rng.randint(start + 1, len(text)), "")
            texts = model.featurizer(model.finder.questions(Document(text, (mention,), (None,)))).texts
            for row, first, last in texts.views:
                ids, second = list(texts.rows)[row]
                assert 0 < first < second and 0 < last < second
                assert ids[:second].count(model.featurizer.spec.boundaries[1]) == 1


def test_the_loss_equals_a_plain_sum(pretrained, tmp_path):
    _, task = link_task(pretrained, tmp_path, {"type_weight": 0.5})
    model, documents = task.model.eval(), DOCUMENTS[:12]
    examples = [[(model.finder.questions(d)[0], certain(d.spans[0].label))] for d in documents]
    wanted = 0.0

    def pointwise(logit, right):
        return -math.log((1 + math.tanh(logit) * (1 if right else -1)) / 2)

    for [(question, belief)] in examples:
        options, nil, types = (out.detach() for out in model(model.featurizer([question])))
        [answer], ids = belief, [entry.id for entry, _ in question.candidates]
        wanted -= 0.5 * types[0].log_softmax(0)[1 + sorted(CUES).index(answer.lstrip("NIL_0123456789"))].item()
        if ids:
            wanted += sum(map(pointwise, options, [answer not in ids, *(entity == answer for entity in ids)]))
            wanted += pointwise(nil[0, 2] - options[1:].max(), answer not in ids)
    assert {len(question.candidates) for [(question, _)] in examples} == {0, 2}  # those with none still teach types
    assert task.loss(model, LinkExamples(examples, model.featurizer, KB), 0).item() == pytest.approx(wanted, rel=1e-4)


@pytest.mark.parametrize(("tasks", "ranking", "typing"), [("both", 1, 1), ("rank", 1, 0), ("type", 0, 1)])
def test_only_the_chosen_tasks_train_the_encoder(pretrained, tmp_path, tasks, ranking, typing):
    model = link_task(pretrained, tmp_path, {"tasks": tasks})[1].model
    options, _, types = model(model.featurizer(model.finder.questions(document("华为手机", ("华为", "")))))
    weight = model.embedding.weight
    reaches = [torch.autograd.grad(out.sum(), weight, None, True, allow_unused=True)[0] for out in (options, types)]
    assert [gradient is not None for gradient in reaches] == [ranking, typing]


def test_descriptions_teach_types_unless_they_are_held_out():
    examples = kb_examples(KB, 99, ["Wear"], {"华为卫衣正品"})
    assert len(examples) == 5
    assert all((q.text[2:], q.start, q.end, b) == ("卫衣正品", 0, 2, {"NIL_Wear": 1}) for [(q, b)] in examples)


@pytest.mark.parametrize("kind", ["Roberta", "Ernie", "DistilBert"])
def test_other_encoders(tiny_encoder, tmp_path, kind):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_encoder)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": len(tokenizer)}
    more = {"Roberta": {"type_vocab_size": 1}, "Ernie": {"use_task_id": True}}.get(kind, {})
    config = getattr(transformers, f"{kind}Config")(**sizes, **more)
    getattr(transformers, f"{kind}Model")(config).save_pretrained(tmp_path / "hub")
    tokenizer.save_pretrained(tmp_path / "hub")
    copy_checkpoint(str(tmp_path / "hub"), None, 0, encoder := Folder.at(tmp_path / "encoder"))
    if kind == "DistilBert":
        with pytest.raises(NersysError, match="not distilbert"):
            check_encoder(Pretrained(encoder))
        return
    check_encoder(Pretrained(encoder))
    model = link_task(Pretrained(encoder), tmp_path, {})[1].model.eval()
    linker = Linker(model.featurizer, model.finder, "candidate", fp32_graphs(model))
    assert np.allclose(logits(linker.decide(MANY)), logits(model.decide(MANY)), atol=1e-3)


def answers(linker, text, *starts, **more):
    mentions = [{"mention": text[start : start + 2], "offset": start, **more} for start in starts]
    return [item["kb_id"] for item in linker.predict([{"text": text, "mention_data": mentions}])[0]["mention_data"]]


def test_the_cases_that_break_other_linkers(linker_dir):
    linker = nersys.load(linker_dir)
    assert answers(linker, "新款华为冰箱", 2, candidate_ids=["0Phone"]) == ["NIL_Home"]  # a lone wrong candidate
    assert answers(linker, "新款海尔卫衣", 2) == ["NIL_Wear"]  # no candidates
    assert answers(linker, "华为手机华为卫衣", 0, 4) == ["0Phone", "0Wear"]
    assert answers(linker, "") == []


def test_a_result_does_not_depend_on_its_batch(linker_dir):
    records = [duel_record(d) for d in MANY + DEV]
    alone = [nersys.load(linker_dir).predict([record])[0] for record in records[:11]]
    assert nersys.load(linker_dir, threads=2).predict(records)[:11] == alone


def test_the_kb_can_be_extended_without_training(linker_dir, cli, tmp_path):
    more = write_lines(
        tmp_path / "more.json", [{"id": "new", "name": "海尔", "type": "Wear", "description": "海尔卫衣正品"}]
    )
    assert cli("link", "kb", linker_dir, more, "--out", tmp_path / "all.kb")[1].startswith("13 entities")
    assert nersys.build_kb([linker_dir, more], tmp_path / "same.kb") == 13
    assert (tmp_path / "same.kb").read_bytes() == (tmp_path / "all.kb").read_bytes()
    linker = nersys.load(linker_dir, kb=tmp_path / "all.kb")
    assert answers(linker, "新款海尔卫衣", 2) + answers(linker, "新款华为卫衣", 2) == ["new", "0Wear"]


def test_raw_text_to_ids(linker_dir, model_dir, cli, tmp_path):
    [result] = nersys.load(linker_dir, ner=model_dir).predict(["新款华为手机"])
    assert {"mention": "华为", "offset": "2", "label": "brand", "kb_id": "0Phone"}.items() < result["mention_data"][
        0
    ].items()
    (tmp_path / "titles.csv").write_text("sku,title\n1,新款华为手机\n", "utf-8")
    assert '"sku":"1"' in (
        chained := cli("link", "predict", linker_dir, tmp_path / "titles.csv", "--ner", model_dir)[1]
    )
    cli("predict", model_dir, tmp_path / "titles.csv", "--out", tmp_path / "tagged.jsonl")
    assert cli("link", "predict", linker_dir, tmp_path / "tagged.jsonl")[1] == chained
    with pytest.raises(NersysError, match="NER model"):
        nersys.load(linker_dir).predict(["新款华为手机"])


def test_a_model_of_the_other_kind_is_named(linker_dir, model_dir, cli, tmp_path):
    texts = write_documents(tmp_path / "dev.json", DEV)
    assert "is a linker" in cli("predict", linker_dir, texts)[2]
    assert "is an extraction model" in cli("link", "predict", model_dir, texts)[2]


def test_importance_finds_the_largest_weights():
    weights = torch.tensor([10.0, 20, 5, -20, -10])
    noise = tolerated_noise(lambda added: torch.einsum("w,dwh->dh", weights, added), 5, 64, scale=1.0)
    assert set(noise.argsort()[:2].tolist()) == {1, 3}
    assert noise.argmax() == 2
    # Gradient descent on the objective itself, whose expectation is known for a linear function.
    logs = torch.zeros(5, requires_grad=True)
    optimizer = torch.optim.Adam([logs], lr=0.05)
    for _ in range(400):
        optimizer.zero_grad()
        ((weights * logs.exp()).square().sum() / weights.square().sum() - 0.1 * logs.mean()).backward()
        optimizer.step()
    torch.testing.assert_close(noise, logs.detach().exp(), rtol=0.15, atol=0)


@pytest.mark.parametrize(
    ("settings", "depth", "frozen"),
    [
        ({}, 10, 9),
        ({}, 6, 5),
        ({"reader.layers": 4}, 10, 3),
        ({"reader.layers": 12}, 10, 9),
        ({}, 1, 0),
        ({"attack.type": "fgm"}, 10, 0),
        ({"reader.type": "cross"}, 10, 0),
    ],
)
def test_the_cpu_presets_teachers_train_their_last_layer_or_all_that_cannot_be_frozen(settings, depth, frozen):
    assert override(preset_config("cpu", LinkConfig()), {"train": settings}).train.frozen_layers(depth) == frozen


@pytest.mark.parametrize("setting", [1, "auto"])
def test_stored_and_fresh_frozen_layers_give_what_the_whole_encoder_does(pretrained, tmp_path, setting):
    plain = {"reader.type": "shared", "attack.type": "none"}
    data, task = link_task(pretrained, tmp_path, plain)
    whole, frozen = task.model.eval(), FrozenLayers(pretrained, 1, Folder.at(tmp_path / "states"))
    passages = [whole.featurizer.shared_passage(q) for text in DEV[:5] for q in whole.finder.questions(text)]
    frozen.store("0.parquet", passages, torch.device("cpu"))
    recipe = override(LinkConfig(train=whole.recipe), {"train.reader.frozen_layers": setting}).train
    data = replace(data, encoders=[pretrained], frozen={(0, 1): frozen})
    cut = data.start(recipe, pretrained, DOCUMENTS[:200]).eval()
    cut.heads, cut.finder = whole.heads, whole.finder
    cut.save(Folder.at(tmp_path / "network"))
    cut = data.load(Folder.at(tmp_path / "network"))
    assert len(cut.body.encoder.encoder.layer) == 1
    assert logits(cut.decide(DEV[:5])) == pytest.approx(logits(whole.decide(DEV[:5])), abs=0.01)
    assert not frozen._recent
    assert logits(cut.decide(DEV[5:9])) == pytest.approx(logits(whole.decide(DEV[5:9])), abs=0.01)
