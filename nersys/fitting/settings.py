"""From a command's arguments to the config of its run."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nersys.config.loading import flatten, override, parse_yaml, preset_config, read_yaml
from nersys.config.resources import ResourceConfig
from nersys.config.schema import RunConfig
from nersys.config.space import Space
from nersys.errors import NersysError
from nersys.fitting.sizing import parse_duration
from nersys.linking.config import LinkConfig
from nersys.ner.config import Config, Recipe
from nersys.ner.previous import inherit
from nersys.pipeline.stage import COMMANDS
from nersys.pipeline.store import open_or_new
from nersys.runs import CONFIG, MARKER
from nersys.storage import Folder

_DEFAULTS: dict[str, RunConfig] = {"ner": Config(), "link": LinkConfig()}
_FILES = re.compile(r"data\.(train|dev|test|unlabeled|additions|dictionaries)|kb\.(files|synonyms|hypernyms)")
_NAMES = re.compile(r"encoder\.name|other_encoders|tune\.space")  # which may be paths too


def hardware_preset() -> str:
    """`gpu` if the cluster, or else this machine, has one."""
    from nersys.cluster.resources import Resources, torch_has_cuda
    from nersys.cluster.runtime import connect

    if os.environ.get("RAY_ADDRESS"):
        with connect():
            return "gpu" if Resources.of_cluster(ResourceConfig()).gpus else "cpu"
    return "gpu" if torch_has_cuda() else "cpu"


def _asks_for_a_gpu(settings: Mapping[str, object]) -> bool:
    """An autoscaling cluster shows no GPU until one is asked for."""
    return bool(settings.get("resources.accelerator")) or settings.get("resources.device") == "cuda"


def _absolute(config: RunConfig) -> RunConfig:
    """Local paths that still hold when a later command, or a worker, starts in another folder."""

    def absolute(key: str, value: Any) -> Any:
        if isinstance(value, list):
            return [absolute(key, item) for item in value]
        if not value or value == "-" or "://" in value:
            return value
        path = Path(value).expanduser()
        return str(path.absolute()) if _FILES.fullmatch(key) or path.exists() else value

    settings = flatten(config.model_dump())
    return override(config, {k: absolute(k, v) for k, v in settings if _FILES.fullmatch(k) or _NAMES.fullmatch(k)})


def _check_recipes(config: Config, teachers: Sequence[Any]) -> None:
    student: Recipe = config.student
    if not student.body.exportable or student.head.type == "crf" or student.pseudo.titles:
        raise NersysError(
            "The student learns from soft labels and is exported, so it needs the encoder, compact or ngram body, "
            "a head other than crf, and no pseudo-labels. Set these under `train`, for the teachers."
        )
    for recipe in teachers:
        if recipe.body.reads_dictionaries and not config.data.dictionaries:
            raise NersysError(f"The {recipe.body.type} body needs word lists. Set data.dictionaries=[FILE, ...].")
        if recipe.pseudo.titles and not config.data.unlabeled:
            raise NersysError("train.pseudo.titles needs titles to label. Give them with --unlabeled.")


@dataclass(frozen=True)
class Settings:
    """A checked config, and how far to take it."""

    config: RunConfig
    origin: str  # the preset, or the run's own config
    out: Folder
    until: str
    hardware_preset: str | None  # the one that was chosen for want of a named one
    budget: float | None = None  # in seconds
    named: frozenset[str] = frozenset()  # the keys that the user has set


@dataclass(frozen=True)
class Request:
    out: str
    until: str = "export"
    preset: str | None = None
    config: str | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    task: str = "ner"
    previous: str | None = None
    additions: Sequence[str] = ()
    time_budget: str | None = None

    def resolve(self) -> Settings:
        """Resolve and check the settings. With no data and no preset named, start from the run's own config."""
        out = Folder.at(self.out)
        run, chosen = open_or_new(out, self.task), None
        if self.until not in COMMANDS[self.task == "link" :]:
            raise NersysError(f"There is no stage {self.until!r}. The stages are {', '.join(COMMANDS)}.")
        if self.task == "link" and (self.previous or self.additions):
            raise NersysError("A linking run takes neither an earlier run nor additions.")
        layers = [read_yaml(self.config) if self.config else {}, self.overrides]
        named = {key: value for layer in layers for key, value in flatten(layer)}
        config: RunConfig
        if self.previous:
            if self.preset or os.path.realpath(Folder.at(self.previous).path) == os.path.realpath(out.path):
                raise NersysError("--from takes the place of --preset, and needs a new folder as --out.")
            origin, config = f"those of {self.previous}", inherit(self.previous, "data.train" in named)
        elif (
            out.has(MARKER)
            and (stored := run.config())
            and not (self.preset or named.keys() & {"data.train", "data.unlabeled"})
        ):
            origin = out.file(CONFIG)
            config = override(_DEFAULTS[self.task], parse_yaml(stored, origin))
        else:
            if not (
                preset := self.preset or ("gpu" if _asks_for_a_gpu(named) else None)
            ):  # a run keeps the first choice, whichever machine repeats the command
                preset = chosen = run.marker.get("hardware_preset") or hardware_preset()
            origin, config = f"preset {preset}", preset_config(preset, _DEFAULTS[self.task])
        for layer in layers:
            config = override(config, layer)
        if isinstance(config, Config):
            added = [file if "://" in file else str(Path(file).expanduser().absolute()) for file in self.additions]
            config = override(config, {"data.additions": list(dict.fromkeys([*config.data.additions, *added]))})
        config = _absolute(config)
        if not config.data.train and not (self.until == "pretrain" and config.data.unlabeled):
            raise NersysError("There is nothing to train on. Give labelled titles with --train.")
        recipes = {"train": config.train, "student": config.student}
        recipes |= {"finetuned.recipe": config.finetuned.recipe} if isinstance(config, Config) else {}
        for name, recipe in recipes.items():
            if not recipe.epochs:
                raise NersysError(f"{name}.epochs is 0, which would leave the model untrained.")
        space = Space.load(config) if config.tune.trials > 1 else None
        if isinstance(config, Config):
            _check_recipes(config, [config.train, config.finetuned.recipe, *(space.recipes() if space else ())])
        if isinstance(config, LinkConfig) and config.student.reader.frozen_layers:
            raise NersysError("The student is exported whole, so student.reader.frozen_layers must be 0.")
        budget = None if self.time_budget is None else parse_duration(self.time_budget)
        return Settings(config, origin, out, self.until, chosen, budget, frozenset(named))
