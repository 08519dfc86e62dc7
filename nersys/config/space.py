"""Search spaces: dotted config keys with ranges, kept as data."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from nersys.config.loading import PACKAGE, lookup, override, read_yaml
from nersys.config.node import Node
from nersys.config.schema import Finetuning, RunConfig
from nersys.errors import NersysError

# A wheel holds the spaces inside the package; a checkout has them at the top.
SHIPPED = next(folder for folder in (PACKAGE / "tune_spaces", PACKAGE.parent / "tune_spaces") if folder.is_dir())


class Dimension(Node):
    low: int | float | None = None
    high: int | float | None = None
    log: bool = False
    choices: list[str | int | float | bool | None] = []
    when: dict[str, Any] = {}
    """Search this key only where other keys have these values."""

    @property
    def extremes(self) -> list[Any]:
        return self.choices or [self.low, self.high]

    def holds(self, value: Any) -> bool:
        return value in self.choices if self.choices else value is not None and self.extremes[0] <= value <= self.high


@dataclass(frozen=True)
class Space:
    dimensions: dict[str, Dimension]
    config: RunConfig

    @classmethod
    def load(cls, config: RunConfig) -> Space:
        """Read `tune.space`, and check that both ends of each range are valid settings."""
        name, shipped = config.tune.space, sorted(path.stem for path in SHIPPED.glob("*.yaml"))
        if name not in shipped and not Path(name).expanduser().is_file():
            raise NersysError(f"tune.space is {name!r}, which is neither a file nor one of {', '.join(shipped)}.")
        entries = read_yaml(SHIPPED / f"{name}.yaml" if name in shipped else name)
        try:
            space = cls({key: _dimension(str(key), entry) for key, entry in entries.items()}, config)
            if not list(space.recipes()):
                raise NersysError("it has no keys.")
        except NersysError as error:
            raise NersysError(f"Search space {name}: {error}") from None
        return space

    def identity(self) -> list[object]:
        """What a search depends on. Neither the file's name nor the rest of the config is part of that."""
        tune = {key: value for key, value in self.config.tune.identity().items() if key not in ("space", "fewest_dev")}
        return [list(self.dimensions.items()), self.config.train, tune]

    def applies(self, key: str, chosen: Mapping[str, Any]) -> bool:
        tree = self.config.model_dump()
        conditions = self.dimensions[key].when.items()
        return all((chosen[other] if other in chosen else lookup(tree, other)) == value for other, value in conditions)

    def default_values(self) -> dict[str, Any]:
        tree = self.config.model_dump()
        return {key: lookup(tree, key) for key in self.dimensions if self.applies(key, {})}

    def default_point(self) -> dict[str, Any]:
        """The default recipe's value for each key whose range holds it."""
        return {key: value for key, value in self.default_values().items() if self.dimensions[key].holds(value)}

    def recipes(self) -> Iterator[Finetuning]:
        """The default recipe with each key in turn at each of its choices, or at both ends of its range."""
        for key, dimension in self.dimensions.items():
            for value in dimension.extremes:
                yield override(self.config, {**dimension.when, key: value}).train

    def first_rung(self) -> int:
        """The first evaluation past every trial's warm-up, and a whole interval past its last method's start."""
        recipes, count = (self.config.train, *self.recipes()), self.config.train.evaluations
        warm = max(math.floor(round(recipe.warmup * count, 6)) for recipe in recipes)
        settled = max(math.ceil(round(recipe.settled_by() * count, 6)) for recipe in recipes)
        return max(warm, settled) + 1


def _dimension(key: str, entry: Any) -> Dimension:
    if not key.startswith("train.") or key == "train.evaluations":
        raise NersysError(
            f"{key} cannot be searched. Keys start with `train.`, and all trials share their evaluations."
        )
    expected = f"{key} is {entry!r}. Expected {{low, high}} with low below high (and above 0 for log), or {{choices}}."
    try:
        dimension = Dimension.model_validate(entry)
    except ValidationError:
        raise NersysError(expected) from None
    low, high = dimension.low, dimension.high
    is_range = low is not None and high is not None and low < high and (low > 0 or not dimension.log)
    if is_range == bool(dimension.choices):
        raise NersysError(expected)
    return dimension
