"""The bodies of a span model. Each is a module here with one subclass of `Body`, and its name in `NAMES`."""

import importlib
import operator
from functools import reduce
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from nersys.ner.bodies.base import Body

NAMES = ("encoder", "compact", "ngram", "contextual", "lstm", "flat", "lattice")


def _settings(name: str) -> type[Body]:
    module = importlib.import_module(f"{__name__}.{name}")
    return next(body for body in Body.__subclasses__() if body.__module__ == module.__name__)


BODIES = [_settings(name) for name in NAMES]
if TYPE_CHECKING:
    AnyBody = Body
else:
    AnyBody = Annotated[reduce(operator.or_, BODIES), Field(discriminator="type")]
