"""The decorator that makes a function a command, and the marks that it reads from the function's annotations."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin, get_type_hints

from nersys.errors import NersysError

StrPath = str | os.PathLike[str]


class Pair(NamedTuple):
    """What a flag such as `--dict TYPE=F` gives."""

    name: str
    value: str


@dataclass(frozen=True)
class Reads:
    """Marks a parameter that names files, folders, globs, models or runs that the command reads."""

    otherwise: str | None = None  # what is read if the parameter is left out


@dataclass(frozen=True)
class Writes:
    """Marks a parameter that names a file to write or, if `holds` gives examples of its files, a folder."""

    holds: Sequence[str] = ()


@dataclass(frozen=True)
class Bounds:
    """Marks a number with its limits."""

    least: float
    most: float = float("inf")


class Declaration(NamedTuple):
    arguments: Sequence[str]
    show: Callable[[Any], None] | None


DECLARATIONS: dict[Callable[..., Any], Declaration] = {}


def each_path(value: Any) -> Iterator[str]:
    """The paths in an argument: none, one, a sequence of them, or those of each type."""
    if isinstance(value, str | os.PathLike):
        yield os.fspath(value)
    elif isinstance(value, Pair):
        yield value.value
    elif value is not None:
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from each_path(item)


def _unpacked(options: inspect.Parameter) -> Iterator[inspect.Parameter]:
    [fields] = get_args(options.annotation)
    for name, hint in get_type_hints(fields, include_extras=True).items():
        yield inspect.Parameter(name, options.KEYWORD_ONLY, default=None, annotation=hint)


@functools.cache
def parameters_of(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """The parameters with their annotations evaluated, and with the fields of `**options: Unpack[...]` in its place."""
    function = inspect.unwrap(function)
    # The return type is left out, since it may need heavy imports.
    written = SimpleNamespace(__annotations__={k: v for k, v in function.__annotations__.items() if k != "return"})
    hints = get_type_hints(written, function.__globals__, include_extras=True)
    declared = (p.replace(annotation=hints[name]) for name, p in inspect.signature(function).parameters.items())
    return {p.name: p for each in declared for p in (_unpacked(each) if each.kind is each.VAR_KEYWORD else [each])}


def type_and_marks(parameter: inspect.Parameter) -> tuple[Any, list[Any]]:
    hint = parameter.annotation
    kind, *marks = get_args(hint) if get_origin(hint) is Annotated else [hint]
    return kind, marks


def _check_value(name: str, value: Any, kind: Any, marks: Sequence[Any]) -> None:
    choices = [c for part in (kind, *get_args(kind)) if get_origin(part) is Literal for c in get_args(part)]
    if choices and value not in choices:
        raise NersysError(f"{name} is {value!r}. Choose from {', '.join(choices)}.")
    for mark in marks:
        if isinstance(mark, Bounds) and not mark.least <= value <= mark.most:
            wanted = f"{mark.least} or more" if mark.most == float("inf") else f"from {mark.least} to {mark.most}"
            raise NersysError(f"{name} is {value}, and must be {wanted}.")


def _check(function: Callable[..., Any], given: Mapping[str, Any]) -> None:
    inputs, outputs = [], []
    for name, parameter in parameters_of(function).items():
        value, (kind, marks) = given.get(name), type_and_marks(parameter)
        inputs += [path for mark in marks if isinstance(mark, Reads) for path in each_path(value or mark.otherwise)]
        if value is not None:
            _check_value(name, value, kind, marks)
            outputs += [(os.fspath(value), mark.holds) for mark in marks if isinstance(mark, Writes)]
    for out, holds in outputs:
        from nersys.commands.outputs import protect_inputs

        protect_inputs(out, inputs, holds)


def command[**P, R](
    *arguments: str, show: Callable[[Any], None] | None = None
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Declare a command. `arguments` are positional on the command line, and its other parameters are flags.

    With `show`, the command line prints the function's result by it, or as JSON under `--json`. Choices, bounds and
    outputs are checked here, so that a program gets the same refusals as a shell.
    """

    def declare(function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def checked(*args: P.args, **kwargs: P.kwargs) -> R:
            bound = inspect.signature(function).bind(*args, **kwargs)
            bound.apply_defaults()
            if unknown := kwargs.keys() - parameters_of(function).keys():
                raise TypeError(f"{function.__name__}() got an unexpected keyword argument {unknown.pop()!r}")
            _check(function, {**bound.arguments, **kwargs})
            return function(*args, **kwargs)

        DECLARATIONS[checked] = Declaration(arguments, show)
        return checked

    return declare
