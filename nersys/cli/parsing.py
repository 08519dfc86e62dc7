"""From a command line to a call of its command's function."""

from __future__ import annotations

import inspect
import json
import os
import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from types import NoneType
from typing import Annotated, Any, get_args, get_origin

from cyclopts import App, CycloptsError, Parameter

import nersys
from nersys.commands import COMMANDS, GROUPS, Command
from nersys.commands.declaring import DECLARATIONS, parameters_of, type_and_marks
from nersys.errors import NersysError

_TEXT_FLAGS = ("--text", "--mention")  # whose value is a user's text, whatever it looks like
_JSON = inspect.Parameter(
    "json",
    inspect.Parameter.KEYWORD_ONLY,
    default=False,
    annotation=Annotated[bool, Parameter(help="Print JSON.", show_default=False)],
)
_PLAIN = Parameter(negative=(), json_list=False, json_dict=False, allow_repeating=True)


def _shell_type(kind: Any, marks: Sequence[Any], variadic: bool) -> Any:
    """A shell has only strings for paths, and repeats a flag where a program passes a sequence or a mapping."""
    if any(isinstance(mark, Parameter) and mark.converter for mark in marks):
        return list[Any]
    origins = {get_origin(part) for part in (kind, *get_args(kind))}
    if variadic or origins & {Sequence, Mapping}:
        return list[str]
    return str if os.PathLike in origins else kind


def _shell_parameters(function: Callable[..., Any], entry: Command) -> Iterator[inspect.Parameter]:
    declared, parameters = DECLARATIONS[function], parameters_of(function)
    for name in [*declared.arguments, *(name for name in parameters if name not in declared.arguments)]:
        if name in entry.fixed:
            continue
        parameter, (kind, marks) = parameters[name], type_and_marks(parameters[name])
        variadic = parameter.kind is parameter.VAR_POSITIONAL
        default = entry.defaults.get(name, () if variadic else parameter.default)
        default = None if default is parameter.empty and NoneType in get_args(kind) else default
        yield parameter.replace(
            kind=parameter.POSITIONAL_ONLY if name in declared.arguments else parameter.KEYWORD_ONLY,
            default=default,
            annotation=Annotated[
                _shell_type(kind, marks, variadic) | None, Parameter(show_default=bool(default)), *marks
            ],
        )
    if declared.show:
        yield _JSON


def _call(function: Callable[..., Any], values: dict[str, Any]) -> None:
    show, as_json = DECLARATIONS[function].show, values.pop(_JSON.name, False)
    call = inspect.signature(function).bind_partial()
    call.arguments.update({name: values.pop(name) for name in call.signature.parameters if name in values})
    result = function(*call.args, **call.kwargs, **{name: value for name, value in values.items() if value is not None})
    if as_json:
        print(json.dumps(result, ensure_ascii=False))
    elif show:
        show(result)


def _adapter(entry: Command) -> Callable[..., None]:
    """The command's function as cyclopts sees it."""
    function = pkgutil.resolve_name(entry.path)
    signature = inspect.Signature(list(_shell_parameters(function, entry)))

    def adapter(*args: Any, **kwargs: Any) -> None:
        given = signature.bind(*args, **kwargs)
        given.apply_defaults()
        _call(function, {**given.arguments, **entry.fixed})

    summary, _, rest = (inspect.getdoc(function) or "").partition("\n")
    adapter.__doc__ = f"{entry.summary or summary}\n{rest}"
    adapter.__signature__ = signature  # type: ignore[attr-defined]
    adapter.__annotations__ = {name: parameter.annotation for name, parameter in signature.parameters.items()}
    return adapter


def _summary(entry: Command) -> str:
    return entry.summary or pkgutil.resolve_name(entry.path).__doc__.partition("\n")[0]


def build_app(words: Sequence[str]) -> App:
    """Only the command that `words` start with is built. If there is none, each gets its name and its summary."""
    app = App(
        "nersys",
        help=nersys.__doc__,
        version=f"nersys {nersys.__version__}",
        default_parameter=_PLAIN,
        help_format="plaintext",
    )
    chosen = [name for name in COMMANDS if name.split() == list(words[: len(name.split())])]
    for place, name in enumerate(chosen or COMMANDS):
        group, _, last = name.rpartition(" ")
        if group and group not in app:
            app.command(App(group, help=GROUPS[group], sort_key=place))
        parent = app[group] if group else app
        if chosen:
            parent.command(_adapter(COMMANDS[name]), name=last)
        elif not group or group in words:
            parent.command(App(last, help=_summary(COMMANDS[name]), sort_key=place))
    return app


def _with_text_joined(words: Sequence[str]) -> Iterator[str]:
    rest = iter(words)
    for word in rest:
        value = next(rest, None) if word in _TEXT_FLAGS else None
        yield word if value is None else f"{word}={value}"


def parse(words: Sequence[str]) -> Callable[[], object]:
    """What the command line asks for, ready to be called."""
    if not words or (len(words) == 1 and words[0] in GROUPS):
        raise NersysError(f"Name a command. `{' '.join(['nersys', *words])} --help` lists them.")
    try:
        action, given, _ = build_app(words).parse_args(
            list(_with_text_joined(words)), print_error=False, exit_on_error=False
        )
    except CycloptsError as error:
        raise NersysError(str(error)) from None
    return partial(action, *given.args, **given.kwargs)
