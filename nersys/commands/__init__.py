"""The commands. Each is one Python function, from which `nersys.cli` derives its arguments and its help.

To add one, decorate a function with `declaring.command`, and give it a line in `COMMANDS`. The function imports what
it needs when it is called, which keeps `--help` quick.
"""

from collections.abc import Mapping
from typing import NamedTuple


class Command(NamedTuple):
    function: str  # as module:name, within this package
    fixed: Mapping[str, object] = {}  # the arguments that this command always passes, which are therefore no flags
    summary: str | None = None  # in place of the first line of the function's docstring
    defaults: Mapping[str, object] = {}  # for what a program can do without, since it has the return value

    @property
    def path(self) -> str:
        return f"{__name__}.{self.function}"


_TITLE_OPTIONS = ("text_column", "sheet", "label_column", "offsets", "empty_titles", "tag_names")
_NER = {"task": "ner", "kb": None, "synonyms": (), "hypernyms": ()}
_LINK = {"task": "link", "previous": None, "add": (), **dict.fromkeys(_TITLE_OPTIONS)}
_STAGES = {
    "pretrain": "Adapt the encoder to the titles (DAPT, then TAPT).",
    "tune": "Search for the teachers' recipe.",
    "train": "Train the folds of the winning recipe.",
    "distill": "Distil the folds into one student.",
    "export": "Export the student to RUN/model.",
}


def _stage(name: str, task: Mapping[str, object]) -> Command:
    return Command("training:fit", {**task, "until": name, "time_budget": None}, _STAGES[name])


GROUPS = {"link": "Link mentions to a knowledge base: fit, predict, evaluate."}
COMMANDS = {
    "demo": Command("training:demo"),
    "fit": Command("training:fit", {**_NER, "until": "export"}),
    **{name: _stage(name, _NER) for name in _STAGES},
    "prune": Command("training:prune"),
    "customize": Command("customize:customize"),
    "predict": Command("predict:predict"),
    "evaluate": Command("evaluate:evaluate"),
    "check": Command("files:check"),
    "convert": Command("files:convert"),
    "label": Command("labels:label"),
    "clean": Command("labels:clean"),
    "suggest": Command("labels:suggest"),
    "link fit": Command("training:fit", {**_LINK, "until": "export"}),
    **{f"link {name}": _stage(name, _LINK) for name in _STAGES if name != "pretrain"},
    "link predict": Command("linking:predict_links"),
    "link evaluate": Command("linking:evaluate_links"),
    "link kb": Command("linking:build_kb"),
    "explain": Command("explain:explain", defaults={"out": "explanation.html"}),
    "tag": Command("tag:tag"),
    "serve": Command("serve:serve"),
    "doctor": Command("cluster:doctor"),
    "head": Command("cluster:head"),
}
