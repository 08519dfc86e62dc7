"""From a command's arguments to the config of its run."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nersys.config.loading import override, parse_yaml, preset_config, read_yaml
from nersys.config.schema import Config
from nersys.config.space import Space
from nersys.errors import NersysError
from nersys.pipeline.stages import CONFIG, check_run_folder
from nersys.storage import Folder

STAGES = ("pretrain", "tune", "train", "distill", "export")
_FILES = ("train", "dev", "test", "unlabeled")


def hardware_preset() -> str:
    """`gpu` if the cluster, or else this machine, has one."""
    if os.environ.get("RAY_ADDRESS"):
        from nersys.cluster.resources import Resources
        from nersys.cluster.runtime import connect

        with connect():
            return "gpu" if Resources.of_cluster(Config().resources).gpus else "cpu"
    import torch

    return "gpu" if torch.cuda.is_available() else "cpu"


def _absolute(config: Config) -> Config:
    """Local paths that still hold when a later command, or a worker, starts in another folder."""
    paths = {f"data.{name}": getattr(config.data, name) for name in _FILES}
    named = {"encoder.name": config.encoder.name, "tune.space": config.tune.space}
    paths |= {key: path for key, path in named.items() if Path(path).expanduser().exists()}
    local = {key: path for key, path in paths.items() if path and path != "-" and "://" not in path}
    return override(config, {key: str(Path(path).expanduser().absolute()) for key, path in local.items()})


@dataclass(frozen=True)
class Plan:
    """A checked config, and how far to take it."""

    config: Config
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

    def plan(self) -> Plan:
        """Resolve and check the settings. With no data and no preset named, start from the run's own config."""
        out = Folder.at(self.out)
        check_run_folder(out)
        layers = [read_yaml(self.config) if self.config else {}, self.overrides]
        names_data = any(key in self.overrides for key in ("data.train", "data.unlabeled")) or "data" in layers[0]
        if out.has(CONFIG) and not (self.preset or names_data):
            origin = out.file(CONFIG)
            config = override(Config(), parse_yaml(out.read(CONFIG), origin))
        else:
            preset = self.preset or hardware_preset()
            origin, config = f"preset {preset}", preset_config(preset)
        for layer in layers:
            config = override(config, layer)
        config = _absolute(config)
        if not config.data.train and not (self.until == "pretrain" and config.data.unlabeled):
            raise NersysError("There is nothing to train on. Give labelled titles with --train.")
        for name, recipe in (("train", config.train), ("student", config.student)):
            if not recipe.epochs:
                raise NersysError(f"{name}.epochs is 0, which would leave the model untrained.")
        return Plan(config, origin, Space.load(config) if config.tune.trials > 1 else None, out, self.until)
