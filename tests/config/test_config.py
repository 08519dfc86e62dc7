from pathlib import Path

import pytest

from nersys.commands.reference import page
from nersys.config.loading import PRESETS, dump, override, parse_override, parse_yaml, preset_config
from nersys.config.schema import PretrainConfig
from nersys.config.space import Space
from nersys.errors import NersysError
from nersys.linking.config import LinkConfig
from nersys.ner.config import Config, VectorsConfig
from nersys.ner.stages.training import Needs
from nersys.ner.stages.vectors import Sources, Texts


@pytest.mark.parametrize("defaults", [Config(), LinkConfig()], ids=["ner", "link"])
@pytest.mark.parametrize("name", PRESETS)
def test_each_preset_survives_yaml_and_fits_its_space(name, defaults):
    config = preset_config(name, defaults)
    assert override(defaults, parse_yaml(dump(config), name)) == config
    space = Space.load(config)
    assert space.default_point().keys() == {key for key in space.dimensions if space.applies(key, {})}


def test_overrides_are_dotted_typed_and_reach_into_lists():
    changes = dict(
        map(parse_override, ["train.lr=3e-4", "train.poly.1=2", "encoder.layers=3", "student.body.type=compact"])
    )
    config = override(Config(), changes)
    assert (config.train.lr, config.train.poly, config.encoder.layers) == (3e-4, [2.5, 2.0], 3)
    assert config.student.body.type == "compact"
    assert config.student.epochs == Config().student.epochs


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("train.epoch=3", "train.epoch is not a setting. Did you mean train.epochs"),
        ("trian.lr=1", "Did you mean train.lr"),
        ("train.body.width=8", "train.body.width is not a setting"),
        ("train.lr=fast", "train.lr is 'fast'"),
        ("train.lr=-1", "greater than 0"),
        ("train.lr=.nan", "finite"),
        ("train.poly.2=1", "beyond the end of train.poly"),
        ("folds=true", "folds is True"),
        ("train.attack.type=fgsm", "'fgm'"),
        ("folds", "expected key=value"),
        ("train={lr: 1, lr: 2}", "given twice"),
    ],
)
def test_a_bad_setting_is_named(assignment, message):
    with pytest.raises(NersysError, match=message):
        override(Config(), dict([parse_override(assignment)]))


def space_of(tmp_path, text):
    (tmp_path / "space.yaml").write_text(text)
    return Space.load(override(Config(), {"tune.space": str(tmp_path / "space.yaml")}))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train.lrr: {low: 1, high: 2}", "Did you mean train.lr"),
        ("train.lr: {low: 2, high: 1}", "low below high"),
        ("train.lr: {low: 0.0, high: 1.0}", "greater than 0"),
        ("seed: {choices: [1, 2]}", "cannot be searched"),
        ("", "no keys"),
    ],
)
def test_a_bad_space_is_named(tmp_path, text, message):
    with pytest.raises(NersysError, match=message):
        space_of(tmp_path, text)


def test_the_first_rung_waits_for_every_searched_setting(tmp_path):
    assert Space.load(Config()).first_rung() == 5  # AWP is on by 4 of 10
    assert space_of(tmp_path, "train.rdrop.start: {low: 0.0, high: 0.65}").first_rung() == 8


@pytest.mark.parametrize(("warmup", "rung"), [(0.1, 1), (0.25, 2), (0.6, 3)])
def test_without_late_methods_the_first_rung_follows_the_warm_up(warmup, rung):
    config = override(preset_config("quick", Config()), {"train.warmup": warmup, "train.evaluations": 4})
    assert Space.load(config).first_rung() == rung


def test_a_space_can_range_over_bodies_and_their_settings(tmp_path):
    bodies = "train.body.type: {choices: [encoder, lstm, flat]}\n"
    space = space_of(tmp_path, bodies + "train.body.vectors: {choices: [folded, elmo], when: {train.body.type: lstm}}")
    sources = Sources(Texts([], None, None, None), None, VectorsConfig(), [], 128, 0, PretrainConfig(), "auto")
    needs = Needs.of(list(space.recipes()), sources, [["华为"]], None)
    assert {stage.kind for stage in needs.vectors} == {"folded", "characters", "words", "elmo"}
    assert needs.dictionaries == [["华为"]]
    assert space.default_point() == {"train.body.type": "encoder"}


def test_the_manual_lists_todays_settings():
    assert (Path(__file__).parents[2] / "docs/configuration.md").read_text("utf-8") == page()
