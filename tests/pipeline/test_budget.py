"""Sizing a run to a time budget, on a machine whose speeds are given."""

import itertools

import pytest
import torch

from nersys.config.loading import flatten, override, preset_config
from nersys.errors import NersysError
from nersys.fitting import fit
from nersys.fitting.budget import Budget
from nersys.fitting.settings import Request
from nersys.fitting.sizing import parse_duration
from nersys.machine import Machine
from nersys.ner.config import Config
from nersys.pipeline.display import Display
from nersys.pipeline.store import open_or_new
from nersys.sample.generate import make_titles
from tests.helpers import COMPACT, PLAIN, recipe, span_task, write_jsonl

MACHINE = Machine(workers=2, together=1.4, layers=8, a_pass=0.004, a_weight=2e-11, a_layer=1e-4)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, titles = tmp_path_factory.mktemp("budget"), make_titles(9000, seed=1)
    return {
        "data.train": write_jsonl(folder / "train.jsonl", titles[:2000]),
        "data.unlabeled": write_jsonl(folder / "more.jsonl", titles[2000:]),
    }


@pytest.fixture
def sized(data, tmp_path):
    def size(budget, machine=MACHINE, **named):
        settings = Request(str(tmp_path), preset="cpu", overrides=data | named, time_budget=budget).resolve()
        with fit.planner(settings.config) as plan_for:
            run = open_or_new(settings.out, "ner")
            sizing = Budget(settings, run, plan_for, lambda: machine, fit.time.time(), Display())
            sizing.begin(run, stages := plan_for(sizing.config).until())
            return sizing.config, sum(stage.seconds(machine) for stage in stages)

    return size


@pytest.mark.parametrize(("text", "seconds"), [("30m", 1800), ("1h30m", 5400), ("1.5 hours", 5400), ("90S", 90)])
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["30", "0m", "-5m", "soon", ""])
def test_a_duration_needs_its_unit(text):
    with pytest.raises(NersysError, match="such as 30m"):
        parse_duration(text)


def test_a_larger_budget_buys_more_of_each_stage_and_is_nearly_used(sized):
    (small, few), (large, many) = sized("5m"), sized("15m")
    assert 0.8 * 300 < few <= 300 and 0.8 * 900 < many <= 900
    small, large = (dict(flatten(config.model_dump())) for config in (small, large))
    assert all(small[key] < large[key] for key in ("tune.trials", "train.body.mlm.epochs", "student.epochs"))


def test_a_tight_budget_on_many_labels_gives_up_the_encoder_unless_the_user_has_chosen_it(sized, tmp_path):
    many = {"data.train": write_jsonl(tmp_path / "many.jsonl", make_titles(6000, seed=2))}
    config, seconds = sized("5m", **many)
    assert (config.train.body.type, config.train.rdrop.weight, config.tune.trials) == ("ngram", 0, 0)
    assert 0.8 * 300 < seconds <= 300
    chosen = sized("6m", **many, **{"train.body.type": "contextual"})
    assert [other.train.body.type for other, _ in (chosen, sized("1h", **many), sized("5m"))] == ["contextual"] * 3


def test_a_tight_budget_on_few_labels_leaves_out_the_fine_tuned_teacher(sized, tmp_path):
    few = {"data.train": write_jsonl(tmp_path / "few.jsonl", make_titles(300, seed=2))}
    assert [bool(sized(budget, **few)[0].finetuned.most_characters) for budget in ("3m", "30m")] == [False, True]
    assert sized("6m", **few, **{"finetuned.recipe.min_steps": 80})[0].finetuned.most_characters


def test_what_the_user_has_set_stays(sized):
    assert sized("6m", **{"train.epochs": 7.5})[0].train.epochs == 7.5


def test_a_budget_that_is_too_small_or_too_large_is_said_to_be(sized, capsys):
    with pytest.raises(NersysError, match=r"cannot end in 30 seconds here: the smallest one takes about \d+"):
        sized("30s")
    sized("50h")
    assert "will end before the budget" in capsys.readouterr().err


def test_the_same_command_gets_the_same_settings_whatever_it_measures(sized, tmp_path):
    (tmp_path / "run.json").write_text('{"format": 3, "task": "ner", "stages": {}}')
    assert sized("8m")[0] == sized("8m", machine=Machine(1, 1, 8, 0.04, 2e-10, 1e-3))[0]


def test_without_a_budget_the_students_work_is_bounded():
    config = preset_config("cpu", Config())
    assert (config.distill.most_titles(200), config.distill.most_titles(8000)) == (12_000, 60_000)
    assert config.student.steps(1_000_000 / 32) == config.student.max_steps
    assert override(config, {"student.max_steps": None}).student.steps(1000) == 7000


@pytest.mark.parametrize(("seconds", "steps"), [(60, 60), (200, 200), (1000, 300), (0, 20)])
def test_a_deadline_sets_the_steps_within_limits(pretrained, monkeypatch, seconds, steps):
    """By this clock each step takes a second, and 100 are planned."""
    trainer = span_task(pretrained, recipe(PLAIN, COMPACT, {"epochs": 25, "evaluations": 3})).trainer(torch.float32)
    clock = type("Clock", (), dict.fromkeys(["time", "monotonic"], staticmethod(lambda: 1 + trainer.state.step)))
    monkeypatch.setattr("nersys.training.loop.time", clock)
    trainer.deadline = 1 + seconds
    evaluations = [scores for scores in itertools.islice(trainer.run(), 999) if scores]
    assert trainer.state.step == pytest.approx(steps, abs=2)
    assert (len(evaluations), evaluations[-1]["step"]) == (3, trainer.state.step)
    assert trainer.engine.optimizer.param_groups[0]["lr"] < 0.02 * trainer.config.lr
