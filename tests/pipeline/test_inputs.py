import pytest

from nersys.config.loading import override
from nersys.data.spans import Record, Span
from nersys.data.tokenizer import title_key
from nersys.errors import NersysError
from nersys.ner.config import Config
from nersys.ner.inputs import load_inputs
from nersys.storage import Folder
from tests.helpers import LABELS, TITLES, write_jsonl


def inputs_of(tmp_path, settings=None, **files):
    paths = {f"data.{name}": write_jsonl(tmp_path / f"{name}.jsonl", records) for name, records in files.items()}
    return load_inputs(override(Config(), {**paths, **(settings or {})}), Folder.at(tmp_path / "scratch"))


def raw_keys(raw):
    return {title_key(text) for name in raw.folder.names() for text in raw.folder.read_table(name)["text"].to_pylist()}


def test_dev_and_test_titles_reach_no_training_in_any_spelling(tmp_path):
    disguised = [record._replace(text=record.text.upper() + " ") for record in TITLES[:200]]
    inputs = inputs_of(tmp_path, train=TITLES[:100], test=disguised[90:110], unlabeled=disguised)
    held_out = {title_key(record.text) for record in inputs.dev + inputs.test}
    assert (len(inputs.train), len(inputs.dev)) == (81, 9)
    assert len(raw_keys(inputs.unlabeled)) == 200 - 29
    assert not held_out & (raw_keys(inputs.unlabeled) | raw_keys(inputs.train_texts))
    assert raw_keys(inputs.train_texts) == {title_key(record.text) for record in inputs.train}


def test_pretraining_alone_holds_out_its_own_titles(tmp_path):
    inputs = inputs_of(tmp_path, unlabeled=TITLES[:100])
    assert (len(inputs.held_out), inputs.unlabeled.count) == (5, 95)


def test_entities_that_cannot_be_learned_are_counted_and_kept(tmp_path):
    odd = Record("一二三四五六七八九十" * 2, (Span(0, 20, "product"), Span(0, 2, "brand")))
    dev = [Record("新类型", (Span(0, 3, "novel"),))]
    inputs = inputs_of(tmp_path, {"data.max_width": 16}, train=[*TITLES[:50], odd], dev=dev)
    notes = "\n".join(inputs.facts["notes"])
    assert "train: 1 entities are longer than data.max_width (16)" in notes
    assert "train: 1 entities overlap another" in notes
    assert "dev: types that train lacks: novel" in notes
    assert set(inputs.train[-1].spans) == set(odd.spans)


@pytest.mark.parametrize(
    ("train", "message"),
    [([], "no labelled titles"), (TITLES[:3], "too few"), ([Record(r.text) for r in TITLES], "no entities")],
)
def test_data_that_cannot_train_is_refused(tmp_path, train, message):
    with pytest.raises(NersysError, match=message):
        inputs_of(tmp_path, train=train)


def test_earlier_titles_are_silent_on_a_type_that_an_addition_brings(tmp_path):
    older = [Record(r.text, tuple(s for s in r.spans if s.label != "brand")) for r in TITLES[:100]]
    inputs = inputs_of(
        tmp_path, {"data.additions": [write_jsonl(tmp_path / "more.jsonl", TITLES[100:130])]}, train=older
    )
    marks = {record.text: record[2:] for record in inputs.train + inputs.dev}
    assert {marks[record.text] for record in older} == {(True, tuple(label for label in LABELS if label != "brand"))}
    assert {marks[record.text] for record in TITLES[100:130]} == {(False, ())}
    assert "agreement" not in inputs.facts
