from functools import partial
from types import SimpleNamespace
from wsgiref.util import setup_testing_defaults

import optuna
import pytest

from nersys.cluster.events import open_mailbox
from nersys.cluster.finetuning import Setup
from nersys.cluster.resources import Slot
from nersys.cluster.search import _Asha, search
from nersys.cluster.study import Study, Trial
from nersys.config.loading import override
from nersys.config.space import Space
from nersys.data.decoding import Decoder
from nersys.ner.bodies.base import Features
from nersys.ner.config import Config
from nersys.ner.stages.training import SpanFolds
from nersys.ner.task import teacher_task
from nersys.pipeline.teachers import Search
from nersys.storage import Folder
from tests.helpers import COMPACT, PLAIN, SCHEMA, TITLES


def study_of(tmp_path, space, **changes):
    (tmp_path / "space.yaml").write_text(space)
    config = override(Config(), {"train": {**PLAIN, **COMPACT}, "tune.space": str(tmp_path / "space.yaml"), **changes})
    return Study(Space.load(config), Folder.at(tmp_path / "tune"), seed=0)


def test_the_search_recovers_from_a_bad_default_and_resumes(ray_cluster, pretrained, tmp_path):
    space = "train.lr: {choices: [1e-2, 1e-5, 1e30]}"
    settings = {"train.lr": 1e-7, "train.epochs": 4, "train.evaluations": 4, "tune.trials": 7}

    teacher = partial(teacher_task, SCHEMA, Decoder(0.4), Features())

    def run():
        study = study_of(tmp_path, space, **settings)
        setup = Setup(teacher, [pretrained], TITLES[:300], TITLES[300:], 0, 5, open_mailbox())
        search(study, study.space.config, setup, Slot(1, 0, 1, 1, "fp32"))
        return study

    study = run()
    verdict, trials = study.verdict(), study.trials
    assert verdict["params"] == {"train.lr": 1e-2}
    assert verdict["gain"]["low"] > 0.3
    assert (trials[0].state, len(trials[0].history), trials[0].params) == ("COMPLETE", 4, {})
    assert {trial.params["train.lr"] for trial in trials.values() if trial.state == "FAIL"} == {1e30}

    files = sorted((tmp_path / "tune/trials").iterdir())
    files.pop().unlink()
    written = [file.stat().st_mtime_ns for file in files]
    assert sorted(run().trials) == list(range(7))
    assert [file.stat().st_mtime_ns for file in files] == written
    assert Folder.at(tmp_path / "tune").names() == ["study.db", "trials"]

    from optuna_dashboard import wsgi

    request = {"PATH_INFO": "/api/studies/1"}
    setup_testing_defaults(request)
    page = b"".join(wsgi(optuna.storages.RDBStorage(f"sqlite:///{tmp_path}/tune/study.db"))(request, lambda *_: None))
    assert b"train.lr" in page


def test_asha_stops_weak_trials_from_the_first_rung_on_but_never_the_default():
    asha = _Asha(time_attr="evaluation", metric="f1", mode="max", max_t=10, grace_period=5)
    asha.replay(Trial(1, {}, "COMPLETE", [{"f1": 0.8}] * 10))

    def decisions(number):
        trial = SimpleNamespace(trial_id=str(number), config={"number": number})
        asha.on_trial_add(None, trial)
        return [asha.on_trial_result(None, trial, {"evaluation": i, "f1": 0.1}) for i in range(1, 6)]

    assert decisions(2) == ["CONTINUE"] * 4 + ["STOP"]
    assert decisions(0) == ["CONTINUE"] * 5


@pytest.mark.parametrize(("better_titles", "winner"), [(2, 0), (30, 1)])
def test_the_default_stays_unless_the_bootstrap_is_sure(tmp_path, better_titles, winner):
    study = study_of(tmp_path, "train.lr: {low: 1e-4, high: 1e-2}")
    study.add(Trial(0, {}, "COMPLETE", [{"f1": 0.6}], [[3, 5, 5]] * 100))
    counts = [[4, 5, 5]] * better_titles + [[2, 5, 5]] + [[3, 5, 5]] * (99 - better_titles)
    study.add(Trial(1, {"train.lr": 5e-3}, "COMPLETE", [{"f1": 0.7}], counts))
    study.add(Trial(2, {"train.lr": 1e-2}, "PRUNED", [{"f1": 0.9}]))
    assert study.verdict()["winner"] == winner


@pytest.mark.parametrize("seed", range(3))
def test_no_point_is_tried_twice_while_another_is_left(tmp_path, seed):
    study = study_of(tmp_path, "train.batch_size: {choices: [2, 4, 8, 16, 32]}")
    study.seed = seed
    for number in range(1, 7):
        study.trials[number] = Trial(number, study.ask(number), "COMPLETE", [{"f1": 1 / number}])
    sizes = [trial.params["train.batch_size"] for trial in study.trials.values()]
    assert sorted(sizes[:5]) == [2, 4, 8, 16, 32]


def test_a_conditional_key_is_drawn_only_where_it_applies(tmp_path):
    space = "train.attack.type: {choices: [fgm, pgd]}\n"
    space += "train.attack.steps: {low: 2, high: 4, when: {train.attack.type: pgd}}"
    points = [study_of(tmp_path, space).ask(number) for number in range(1, 12)]
    assert {(point["train.attack.type"], "train.attack.steps" in point) for point in points} == {
        ("fgm", False),
        ("pgd", True),
    }


def test_the_folds_take_the_best_different_recipes_but_none_that_is_clearly_worse(tmp_path):
    study = study_of(tmp_path, "train.lr: {low: 1e-4, high: 1e-2}", **{"tune.recipes": 4})
    even, rates = [[3, 5, 5]] * 100, [None, 1e-3, 2e-3, 2e-3, 3e-3]
    counts = [even, [[2, 5, 5]] * 100, *([[4, 5, 5]] * n + [[2, 5, 5]] * 2 + even[n + 2 :] for n in (1, 1, 3))]
    for number, (rate, found) in enumerate(zip(rates, counts, strict=True)):
        f1 = sum(right for right, *_ in found) / 500
        study.trials[number] = Trial(number, {"train.lr": rate} if rate else {}, "COMPLETE", [{"f1": f1}], found)
    verdict = study.verdict()
    assert verdict["recipes"] == [0, 4, 2]
    folds = SpanFolds(None, None, Search(None, study.space), 5)
    recipes = folds.recipes(SimpleNamespace(result=lambda _: verdict))
    assert [recipe.lr for recipe in recipes] == [Config().train.lr, 3e-3, 2e-3]


@pytest.mark.parametrize(("trials", "wanted"), [(11, []), (12, ["train.lr", "train.clip"])])
def test_importances_need_enough_trials(tmp_path, trials, wanted):
    study = study_of(tmp_path, "train.clip: {low: 0.5, high: 2.0}\ntrain.lr: {low: 1e-4, high: 1e-2}")
    for number in range(trials):
        params = {"train.lr": 1e-3 + 8e-4 * number, "train.clip": 1 + number % 2 / 2}
        study.trials[number] = Trial(number, params, "COMPLETE", [{"f1": number / 20}], [[1, 2, 2]])
    assert list(study.verdict()["importances"]) == wanted
