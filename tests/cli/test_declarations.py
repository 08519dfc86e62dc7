"""The command line is derived from the Python functions, so the two cannot differ."""

import ast
import functools
import inspect
import json
import os
import pkgutil
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import nersys
from nersys.cli.parsing import build_app
from nersys.commands import COMMANDS
from nersys.commands.declaring import DECLARATIONS, each_path, parameters_of
from nersys.data.spans import Record, Span
from nersys.sample import SAMPLE
from tests.helpers import write_jsonl

ROOT = Path(__file__).parents[2]


@pytest.fixture
def calls(monkeypatch):
    """Each command's function notes its name and arguments in place of running."""
    made = []

    def replace(path):
        function = pkgutil.resolve_name(path)

        @functools.wraps(function)
        def noting(*args, **kwargs):
            bound = inspect.signature(function).bind(*args, **kwargs)
            made.append({"function": function.__name__, **bound.arguments, **kwargs})

        monkeypatch.setitem(DECLARATIONS, noting, DECLARATIONS[function]._replace(show=None))
        monkeypatch.setattr(sys.modules[function.__module__], function.__name__, noting)

    for path in {command.path for command in COMMANDS.values()}:
        replace(path)
    return made


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_has_the_parameters_and_defaults_of_its_python_function(name):
    entry = COMMANDS[name]
    function = getattr(nersys, entry.function.partition(":")[2])
    app = functools.reduce(lambda parent, word: parent[word], name.split(), build_app(name.split()))
    offered = {argument.field_info.name: argument.field_info for argument in app.assemble_argument_collection()}
    parameters = parameters_of(function)
    assert {*offered, *entry.fixed} - {"json"} == set(parameters)
    for parameter in parameters.values():
        if parameter.default is not parameter.empty and parameter.name not in {*entry.fixed, *entry.defaults}:
            assert offered[parameter.name].default == parameter.default


def test_type_checkers_see_every_function():
    [block] = (node for node in ast.parse(Path(nersys.__file__).read_text()).body if isinstance(node, ast.If))
    declared = {alias.name: node.module for node in block.body for alias in node.names}
    assert declared == {name: getattr(nersys, name).__module__ for name in nersys.__all__ if name != "NersysError"}


@pytest.mark.parametrize(
    "text", ["-", "-5℃ 羽绒服", "--help", "-h", "--out", '["a", "b"]', '{"a": 1}', "007", "None", "", "a=b"]
)
def test_a_title_stays_text(cli, calls, text):
    assert cli("predict", "m", "--text", text, f"--text={text}") == (0, "", "")
    assert cli("explain", "run", "--text", text, "--mention", text)[0] == 0
    assert (calls[0]["text"], calls[1]["text"], calls[1]["mentions"]) == ([text, text], text, [text])


def test_flags_reach_their_parameters(cli, calls):
    cli("fit", "--train", "-", "--out", "none", "--add", "a", "--add", "b", "--from", "old", "--set", "x.y=[1]")
    cli("link", "tune", "--out", "r", "--out", "later", "--kb", "a", "--kb", "b", "--set", "a=1", "--set", "b=3e-5")
    cli("evaluate", "-", "--pred", "p", "--model", "m", "--text-column", "null")
    cli("label", "t", "--dict", "a=1", "--dict", "b=2", "--dict", "a=3", "--pattern", r"size=(?<=x)\d+", "--out", "-")
    cli("link", "kb", "a", "b", "--out", "c.kb")
    wanted = [
        {"train": "-", "out": "none", "add": ["a", "b"], "previous": "old", "overrides": [("x.y", [1])], "task": "ner"},
        {"train": None, "out": "later", "kb": ["a", "b"], "overrides": [("a", 1), ("b", 3e-5)], "until": "tune"},
        {"gold": "-", "systems": ("p", "m"), "text_column": "null"},
        {"lists": [("a", "1"), ("b", "2"), ("a", "3")], "patterns": [("size", r"(?<=x)\d+")], "out": "-"},
        {"kb": ["a", "b"], "out": "c.kb"},
    ]
    assert [{name: call[name] for name in names} for call, names in zip(calls, wanted, strict=True)] == wanted


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "Name a command"),
        (["link"], "Name a command"),
        (["predct"], 'Did you mean "predict"'),
        (["fit", "--train", "a"], "--out"),
        (["fit", "--out", "r", "--kb", "k"], "--kb"),
        (["fit", "--out", "r", "--set", "a"], "expected key=value"),
        (["predict", "m", "t", "--thread", "2"], "--thread"),
        (["predict", "m", "t", "--threads", "two"], "--threads"),
        (["predict", "m", "t", "--format", "xml"], "Choose from"),
        (["serve", "m", "--port", "70000"], "from 1 to 65535"),
    ],
)
def test_a_wrong_command_line_gives_one_message(cli, words, message):
    code, output, error = cli(*words)
    assert (code, output, error.count("\n")) == (2, "", 1)
    assert message in error


@pytest.mark.parametrize("wrong", [{"threads": 0}, {"device": "gpu"}, {"format": "xml"}])
def test_python_refuses_the_values_that_the_command_line_refuses(cli, wrong):
    [(name, value)] = wrong.items()
    with pytest.raises(nersys.NersysError, match=f"{name}.*{value}"):
        nersys.predict("m", "t", **wrong)
    assert name in cli("predict", "m", "t", f"--{name}", value)[2]


@pytest.mark.parametrize("script", sorted(path.stem for path in (ROOT / "jobs").glob("*.py")))
def test_a_job_script_runs_the_stage_that_it_is_named_for(calls, monkeypatch, script):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", [f"jobs/{script}.py", *arguments])
        with pytest.raises(SystemExit, match="0"):
            runpy.run_path(str(ROOT / "jobs" / f"{script}.py"), run_name="__main__")
        return calls[-1]

    if script == "predict":
        assert run("m", "titles", "--out", "o")["function"] == run()["function"] == "tag"
        assert run("link", "m", "texts")["function"] == "predict_links"
        return
    assert run("--out", "r")["until"] == run()["until"] == script
    assert list(each_path(calls[-1]["train"])) == [str(SAMPLE / "train.jsonl")]
    if script != "pretrain":
        assert (run("link", "--out", "r")["task"], calls[-1]["until"]) == ("link", script)


def test_printed_labels_lose_their_control_characters(cli, tmp_path):
    label = "a\x1b]0;b\x07\x9b2J\u202e"
    gold = write_jsonl(tmp_path / "gold.jsonl", [Record("华为手机", (Span(0, 2, label),))])
    (tmp_path / "words.txt").write_text("华为\n", "utf-8")
    (tmp_path / "bad.jsonl").write_text(json.dumps({"text": "a", "entities": [{"start": 0, "end": 9, "label": label}]}))
    commands = [
        ["check", gold],
        ["evaluate", gold, "--pred", gold],
        ["label", gold, "--dict", f"{label}={tmp_path}/words.txt", "--out", tmp_path / "out.jsonl"],
        ["convert", tmp_path / f"{label}.jsonl"],
    ]
    for command in commands:
        printed = "".join(cli(*command)[1:])
        assert "a ]0;b" in printed
        assert not set(printed) & set("\x1b\x07\x9b\u202e")


@pytest.fixture
def ctrl_c_works():
    """A shell makes its background jobs ignore it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("ctrl_c_works")
@pytest.mark.parametrize(("sent", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_ends_a_command_cleanly_and_leaves_the_old_output(cli, monkeypatch, tmp_path, sent, code):
    def interrupted(*_):
        yield from ()
        os.kill(os.getpid(), sent)

    monkeypatch.setattr("nersys.formats.reading.read_rows", interrupted)
    (tmp_path / "out.jsonl").write_text("old")
    before = signal.getsignal(signal.SIGTERM)
    assert cli("convert", "in.jsonl", "--out", tmp_path / "out.jsonl") == (code, "", "nersys: interrupted\n")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out.jsonl", "old")]
    assert signal.getsignal(signal.SIGTERM) is before


def test_importing_and_help_load_no_heavy_library():
    script = (
        "import sys, nersys; assert 'cyclopts' not in sys.modules; from nersys.cli.main import main;"
        "main(['--help']); main(['link', '--help']); main(['fit', '--help']); print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "--unlabeled" in loaded
    assert not {"numpy", "pyarrow", "pydantic", "yaml"} & set(loaded)
