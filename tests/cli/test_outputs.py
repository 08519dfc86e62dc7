"""An output that is, or would become, an input of the command, its run or its model is refused."""

import shlex
import shutil
from pathlib import Path

import pytest
import yaml

import nersys
from nersys.commands import COMMANDS
from nersys.commands.declaring import Writes, parameters_of, type_and_marks
from nersys.commands.outputs import protect_inputs
from nersys.runs import CONFIG, FORMAT, MARKER
from nersys.storage import Folder
from tests.helpers import TITLES, write_jsonl


@pytest.fixture
def project(model_dir, tmp_path, monkeypatch):
    """The working folder of a user who has a run, its training files, and links to some."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("train.jsonl", "gold.jsonl", "more/a.jsonl", "shop/a.jsonl", "run/data/train.jsonl"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        write_jsonl(tmp_path / name, TITLES[:5])
    shutil.copytree(model_dir, "run/model")
    shutil.copytree(model_dir, "copied")
    Folder.at("run").write_json(MARKER, {"format": FORMAT, "task": "ner", "stages": {"data": "key"}})
    data = {"train": f"{tmp_path}/train.jsonl", "unlabeled": f"{tmp_path}/more", "test": "s3://unreachable/test"}
    Path("run", CONFIG).write_text(yaml.safe_dump({"data": data}))
    Path("brands.csv").write_text("华为\n", "utf-8")
    Path("soft.jsonl").symlink_to("gold.jsonl")
    Path("hard.jsonl").hardlink_to("gold.jsonl")
    Path("alias").symlink_to("shop")
    Path("shop/linked.jsonl").symlink_to("../gold.jsonl")
    return tmp_path


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


REFUSED = """
predict copied gold.jsonl --out gold.jsonl
predict copied gold.jsonl --out=~/shop/../gold.jsonl
predict copied gold.jsonl --out soft.jsonl
predict copied soft.jsonl --out gold.jsonl
predict copied gold.jsonl --out hard.jsonl
predict copied shop --out shop/new/tagged.jsonl
predict copied shop --out alias/tagged.jsonl
predict copied shop --out gold.jsonl
predict copied shop/*.jsonl --out shop/tagged.jsonl
predict copied sh* --out shop/tagged.csv
predict copied **/*.jsonl --out new/deep/tagged.jsonl
predict copied gold.jsonl --out copied/model.json
predict copied gold.jsonl --out copied/new/tagged.jsonl
predict run/model gold.jsonl --out train.jsonl
predict run/model gold.jsonl --out more/tagged.jsonl
predict run/model gold.jsonl --out run/config.yaml
convert gold.jsonl --out copied/model.json
convert gold.jsonl --out run/data/train.jsonl
clean run --top 5 --out train.jsonl
suggest copied shop/a.jsonl --exclude gold.jsonl --out gold.jsonl
label gold.jsonl --dict brand=brands.csv --out brands.csv
check train.jsonl gold.jsonl --html gold.jsonl
explain run --text a --out run/model/page.html
tag copied shop --out shop/tagged
tag copied shop/a.jsonl --out shop
tag copied */*.parquet --out tagged
link predict copied gold.jsonl --kb train.jsonl --out train.jsonl
link kb all.kb brands.csv --out all.kb
fit --train gold.jsonl --unlabeled shop --out shop/run --preset quick
fit --train gold.jsonl --set data.unlabeled=shop --out shop/run --preset quick
fit --train run/data/train.jsonl --out run --preset quick
fit --train gold.jsonl --out run/model/next --preset quick
"""


@pytest.mark.parametrize("line", REFUSED.strip().splitlines())
def test_the_command_is_refused_and_changes_nothing(cli, project, line):
    before = contents(project)
    code, _, message = cli(*shlex.split(line))
    assert code == 2
    assert "Write somewhere else" in message
    assert contents(project) == before


def test_python_is_refused_too(project):
    with pytest.raises(nersys.NersysError, match="would replace the input"):
        nersys.label("gold.jsonl", project / "brands.csv", lists={"brand": [Path("brands.csv")]})
    with pytest.raises(nersys.NersysError, match="which run was trained on"):
        nersys.clean("run", "train.jsonl", top=5)


def test_a_file_on_standard_input_is_an_input(cli, project, monkeypatch):
    with open("gold.jsonl") as file:
        monkeypatch.setattr("sys.stdin", file)
        assert "would replace standard input" in cli("predict", "copied", "--out", "gold.jsonl")[2]


@pytest.mark.parametrize(
    ("out", "inputs", "holds"),
    [
        ("run/review.jsonl", ["run"], []),
        ("run/reports/page.html", ["run/model", "gold.jsonl"], []),
        ("run/tagged", ["run/model", "gold.jsonl"], ["part-0.parquet"]),
        ("run", ["run/review.jsonl", "train.jsonl", "more"], ["config.yaml"]),
        ("new", ["*/a.jsonl"], ["config.yaml", "data/train.jsonl"]),
        ("shop/tagged.csv", ["shop/*.jsonl"], []),
        ("shop/_tagged.jsonl", ["shop"], []),
        ("shop2/tagged.jsonl", ["shop"], []),
        ("train.jsonl", ["copied", "gold.jsonl"], []),
        ("-", ["-"], []),
    ],
)
def test_other_outputs_are_allowed(project, out, inputs, holds):
    assert protect_inputs(out, inputs, holds) is None


def test_every_output_is_declared():
    for entry in COMMANDS.values():
        parameters = parameters_of(getattr(nersys, entry.function.partition(":")[2]))
        for name in parameters.keys() & {"out", "html"}:
            assert any(isinstance(mark, Writes) for mark in type_and_marks(parameters[name])[1]), entry.function
