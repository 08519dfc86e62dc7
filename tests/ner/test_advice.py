import shlex

import pytest

from nersys.config.loading import override, parse_override, preset_config
from nersys.data.scoring import Interval
from nersys.ner.advice import advise
from nersys.ner.config import Config


def advice(f1=Interval(0.78, 0.77, 0.79), teachers=0.785, dev=1000, unlabeled=40_000, **facts):  # noqa: B008
    counts = {"train": 1000, "dev": dev, "unlabeled": unlabeled}
    results = {"data": {"counts": counts, **facts}, "folds": {"ensemble_f1": teachers}, "student": {"steps": 13_000}}
    return list(advise(results, f1))


def test_a_sound_run_is_told_only_what_more_labels_would_buy():
    dev, labels, student = advice()
    assert "large enough" in dev.sentence and "0.780, give or take 0.010" in dev.sentence
    assert "2,000 titles" in labels.sentence and "0.009 to 0.022" in labels.sentence
    assert "keeps up" in student.sentence and not student.command


@pytest.mark.parametrize(
    ("f1", "titles", "wanted"), [(Interval(0.75, 0.625, 0.875), 20, "About 800"), (Interval(1, 1, 1), 20, "About 100")]
)
def test_a_small_dev_is_not_trusted_even_if_it_is_all_right(f1, titles, wanted):
    sentence = advice(f1, dev=titles)[0].sentence
    assert "too small to trust" in sentence and wanted in sentence


@pytest.mark.parametrize(
    ("unlabeled", "key", "value"), [(0, "data.unlabeled", "TITLES.txt"), (10**5, "student.max_steps", 26_000)]
)
def test_a_trailing_student_comes_with_a_valid_command(unlabeled, key, value):
    sentence, command = advice(teachers=0.81, unlabeled=unlabeled)[-1]
    assert "trails its teachers by 0.030" in sentence
    assert parse_override(shlex.split(command)[-1]) == (key, value)
    assert override(Config(), {key: value}) != Config()


def test_the_advice_doubles_a_student_whose_steps_the_preset_has_capped():
    config, words = preset_config("cpu", Config()), shlex.split(advice(teachers=0.81)[-1].command)
    longer = override(config, dict(parse_override(word) for word in words if "=" in word))
    assert (config.student.steps(2000), longer.student.steps(2000)) == (13_000, 26_000)


def test_agreement_with_word_lists_is_no_ground_for_advice():
    assert ["accuracy is unknown" in sentence for sentence, _ in advice(agreement=True)] == [True]
