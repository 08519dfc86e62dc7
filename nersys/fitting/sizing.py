"""Scaling a config's trials, pretraining, transfer titles and epochs, so that its run takes a given time."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection
from typing import NamedTuple

from nersys.config.loading import flatten, override
from nersys.config.schema import RunConfig
from nersys.errors import NersysError
from nersys.results import Setting

_UNITS = {"h": 3600, "m": 60, "s": 1}
_PART = r"(\d+(?:\.\d+)?)\s*([hms])(?:ours?|in(?:utes?)?|ec(?:onds?)?)?\s*"
_LEAST_EFFORT, _MOST_EFFORT = 0.01, 4.0
_TIGHT_EFFORT = 0.4  # below which the config's economies are made
_FEWEST_TRIALS = 4  # fewer would hardly find anything
_EFFORT_FOR_MLM = 0.3  # below which a small network's pretraining is mostly the time that DeepSpeed takes to start
_VECTOR_TITLES = 1_000_000  # at an effort of 1


def parse_duration(text: str) -> float:
    """In seconds."""
    if re.fullmatch(f"(?:{_PART})+", wanted := str(text).strip().lower()):
        seconds = sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, wanted))
        if seconds:
            return seconds
    raise NersysError(f"--time-budget is {text!r}. Give a time with its unit, such as 30m, 2h or 1h30m.")


def _changes(config: RunConfig, effort: float, labelled: int, unlabeled: int) -> dict[str, Setting]:
    """The settings that make each stage's work about `effort` times the config's.

    Teachers lose accuracy soonest, so their work shrinks the least.
    """
    now, root = dict(flatten(config.model_dump())), math.sqrt(effort)
    factors = {
        **{f"pretrain.{phase}.epochs": effort for phase in ("dapt", "tapt")},
        **{f"{recipe}.body.mlm.epochs": effort * (effort >= _EFFORT_FOR_MLM) for recipe in ("train", "student")},
        **{f"{recipe}.body.mlm.max_steps": effort for recipe in ("train", "student")},
        **dict.fromkeys(("train.epochs", "train.min_steps"), min(root, 1.25)),
        **dict.fromkeys(("student.epochs", "student.min_steps"), root),
        "student.max_steps": effort,
        "distill.fill": min(root, 1),
    }
    changes: dict[str, Setting] = {
        key: float(f"{now[key] * factor:.2g}") if key.endswith("epochs") else math.ceil(now[key] * factor)
        for key, factor in factors.items()
        if now.get(key)
    }
    trials = round(config.tune.trials * effort)
    changes["tune.trials"] = trials if trials >= min(_FEWEST_TRIALS, config.tune.trials) else 0
    available = max(unlabeled, now.get("distill.fill", 0))
    titles = min(config.distill.most_titles(labelled) or available, available)
    if titles and effort < 1:
        changes["distill.titles"] = math.ceil(titles * root)
    if "vectors.titles" in now and unlabeled > _VECTOR_TITLES * effort:
        changes["vectors.titles"] = min(round(_VECTOR_TITLES * effort), now["vectors.titles"] or unlabeled)
    return {key: value for key, value in changes.items() if value != now[key]}


class Sizing(NamedTuple):
    changes: dict[str, Setting]
    seconds: float
    effort: float


def size_to(
    seconds: float,
    config: RunConfig,
    named: Collection[str],
    counts: dict[str, int],
    estimate: Callable[[RunConfig], float],
) -> Sizing:
    """The most work that fits, or else the least that is a run. The settings that the user has `named` stay."""

    def scaled(economies: dict[str, Setting], label_all: bool = False) -> Sizing:
        start = override(config, economies)

        def at(effort: float) -> Sizing:
            changes = _changes(start, effort, counts["train"], counts["unlabeled"])
            if label_all:  # where labelling is cheap, a new title teaches more than one that is seen again
                changes.pop("distill.titles", None)
            changes = economies | {key: value for key, value in changes.items() if key not in named}
            return Sizing(changes, estimate(override(config, changes)), effort)

        low, high, best = _LEAST_EFFORT, _MOST_EFFORT, at(_LEAST_EFFORT)
        while best.seconds < seconds and high > 1.03 * low:
            if (sizing := at(middle := math.sqrt(low * high))).seconds <= seconds:
                low, best = middle, sizing
            else:
                high = middle
        return best

    def is_set(*groups: str) -> bool:
        return any(key.startswith(groups) for key in named)

    sizing, extras, economies = scaled({}), config.without_extras(), config.economies(counts["train"])
    extras = {key: value for key, value in extras.items() if not is_set(key.partition(".")[0] + ".")}
    if sizing.effort < _TIGHT_EFFORT and extras:
        sizing = scaled(extras)
    if sizing.effort < _TIGHT_EFFORT and economies and not is_set("train.body.", "tune."):
        sizing = scaled(extras | {key: value for key, value in economies.items() if key not in named}, label_all=True)
    return sizing
