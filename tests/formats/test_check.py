import json

import pytest

from nersys.cli.main import main
from nersys.data.checks import Contents, check
from nersys.data.spans import Record, Span
from tests.formats.helpers import lines, save

TITLES = ["松风羊毛围巾女", "远山陶瓷茶杯带盖", "松风棉袜三双装"]


@pytest.fixture
def run(tmp_path, capsys):
    def run(command, name, content, *flags):
        code = main([command, save(tmp_path / name, content), *flags])
        return code, *capsys.readouterr()

    return run


def test_check_says_how_it_read_a_file(run):
    content = lines(*({"id": i, "标题": text, "ner": [[0, 2, "brand"]]} for i, text in enumerate(TITLES * 4)))
    code, out, _ = run("check", "a.jsonl", content)
    assert code == 0
    assert "read as json; titles from '标题'; labels from 'ner'\n  松风羊毛围巾女\n    [松风 brand]\n" in out
    assert out.endswith("No problems found.\n")


def test_a_file_without_labels_is_called_so_by_check_and_convert(run):
    content = "sku,商品标题\n007,松风羊毛围巾女\n"
    _, out, _ = run("check", "a.csv", content)
    assert "titles from '商品标题'; without labels" in out and "not as --train" in out and "No problems" not in out
    code, out, messages = run("convert", "a.csv", content)
    assert (code, json.loads(out)) == (0, {"text": "松风羊毛围巾女", "sku": "007"})
    assert "no labels were found" in messages
    assert run("convert", "a.csv", content, "--to", "bio")[0] == 2


def test_ids_are_not_taken_for_titles(run):
    code, _, messages = run("check", "a.jsonl", lines({"id": "a17", "pieces": [1, 2]}))
    assert (code, "none of 'id', 'pieces' holds titles" in messages) == (2, True)


def test_convert_refuses_to_drop_the_partial_mark(run, tmp_path):
    content = lines({"text": "松风围巾", "entities": [[0, 2, "brand"]], "partial": True})
    code, _, messages = run("convert", "a.jsonl", content, "--out", str(tmp_path / "x.bio"))
    assert (code, "cannot say that labels are partial" in messages, (tmp_path / "x.bio").exists()) == (2, True, False)


def labelled(texts, spans):
    return lines(
        *({"text": text, "entities": [{"start": a, "end": b, "label": "x"} for a, b in spans(text)]} for text in texts)
    )


IMPLAUSIBLE = {
    "a digit follows each character": labelled(["松0风1围0巾1"], lambda _: [(0, 4)]),
    "a space follows each character": labelled(["松 风 围 巾"], lambda _: [(0, 3)]),
    "the titles look like ids": labelled(["1001", "SKU-1002"], lambda _: [(0, 1)]),
    "every entity is a whole title": labelled(TITLES, lambda text: [(0, len(text))]),
    "no title at all": labelled(["", " "], lambda _: []),
    "no title has an entity": labelled(TITLES, lambda _: []),
    "one character short": labelled(TITLES, lambda text: [(0, 1), (2, 3), (4, len(text) - 1)]),
    "8 of 12 titles have no entities": labelled(TITLES * 4, lambda text: [(0, 2)] * ("杯" in text)),
}


@pytest.mark.parametrize("sign", IMPLAUSIBLE)
def test_implausible_results_are_named(run, sign):
    (found,) = json.loads(run("check", "a.jsonl", IMPLAUSIBLE[sign], "--json")[1])["files"][0]["implausible"]
    assert sign in found


def test_an_entity_inside_one_that_ends_the_title_is_counted():
    nested = Record("华为手机", (Span(0, 4, "goods"), Span(2, 4, "kind"), Span(3, 4, "part")))
    assert check({"train": Contents([nested], {})})["files"][0]["overlapping_entities"] > 0
