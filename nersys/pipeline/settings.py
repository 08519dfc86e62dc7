"""From a command's arguments to the config of its run."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nersys.config.linking import LinkConfig
from nersys.config.loading import flatten, override, parse_yaml, preset_config, read_yaml
from nersys.config.schema import Config, ResourceConfig, RunConfig
from nersys.config.space import Space
from nersys.errors import NersysError
from nersys.pipeline.stages import CONFIG, check_run_folder
from nersys.storage import Folder

_DEFAULTS: dict[str, RunConfig] = {"ner": Config(), "link": LinkConfig()}
_FILES = re.compile(r"data\.(train|dev|test|unlabeled)|kb\.(files|synonyms|hypernyms)")
_NAMES = re.compile(r"encoder\.name|other_encoders|tune\.space")  # which may be paths too


def hardware_preset() -> str:
    """`gpu` if the cluster, or else this machine, has one."""
    if os.environ.get("RAY_ADDRESS"):
        from nersys.cluster.resources import Resources
        from nersys.cluster.runtime import connect

        with connect():
            return "gpu" if Resources.of_cluster(ResourceConfig()).gpus else "cpu"
    import torch

    return "gpu" if torch.cuda.is_available() else "cpu"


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


@dataclass(frozen=True)
class Plan:
    """A checked config, and how far to take it."""

    config: RunConfig
    origin: str  # the preset, or the run's own config
    space: Space | None
    out: Folder
    until: str


@dataclass(frozen=True)
class Request:
    out: str
    until: str = "export"
    preset: str | None = None
    config: str | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    task: str = "ner"

    def plan(self) -> Plan:
        """Resolve and check the settings. With no data and no preset named, start from the run's own config."""
        out = Folder.at(self.out)
        check_run_folder(out, self.task)
        layers = [read_yaml(self.config) if self.config else {}, self.overrides]
        names_data = any(key in ("data.train", "data.unlabeled") for layer in layers for key, _ in flatten(layer))
        if out.has(CONFIG) and not (self.preset or names_data):
            origin = out.file(CONFIG)
            config = override(_DEFAULTS[self.task], parse_yaml(out.read(CONFIG), origin))
        else:
            preset = self.preset or hardware_preset()
            origin, config = f"preset {preset}", preset_config(preset, _DEFAULTS[self.task])
        for layer in layers:
            config = override(config, layer)
        config = _absolute(config)
        if not config.data.train and not (self.until == "pretrain" and config.data.unlabeled):
            raise NersysError("There is nothing to train on. Give labelled titles with --train.")
        for name, recipe in (("train", config.train), ("student", config.student)):
            if not recipe.epochs:
                raise NersysError(f"{name}.epochs is 0, which would leave the model untrained.")
        return Plan(config, origin, Space.load(config) if config.tune.trials > 1 else None, out, self.until)
