"""The parameters that several commands share. A command's docstring describes the others, under `Args:`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from cyclopts import Parameter, Token

from nersys.commands.declaring import Bounds, Pair, Reads, StrPath, Writes
from nersys.errors import NersysError

Paths = StrPath | Sequence[StrPath]
Input = Annotated[StrPath, Reads(), Parameter(metavar="F")]
OptionalInput = Annotated[StrPath | None, Reads(), Parameter(metavar="F")]
Inputs = Annotated[Paths, Reads(), Parameter(metavar="F")]
Model = Annotated[StrPath, Reads(), Parameter(help="An exported model, such as RUN/model.")]
Titles = Annotated[StrPath, Reads(), Parameter(help="A file, folder or glob of titles, or - for standard input.")]
OptionalTitles = Annotated[
    StrPath | None, Reads(otherwise="-"), Parameter(help="A file, folder or glob, else standard input.")
]
Output = Annotated[StrPath | None, Writes(), Parameter(metavar="F", help="The file to write, else standard output.")]
OptionalOutput = Annotated[StrPath | None, Writes(), Parameter(metavar="F")]

Positive = Annotated[int, Bounds(1), Parameter(metavar="N")]
OptionalPositive = Annotated[int | None, Bounds(1), Parameter(metavar="N")]
Port = Annotated[int, Bounds(1, 65535), Parameter(metavar="N")]

Device = Annotated[Literal["auto", "cpu", "cuda"], Parameter(help="auto takes a GPU if one can be used.")]
Threads = Annotated[OptionalPositive, Parameter(help="By default, one a core.")]
Accelerator = Annotated[str | None, Parameter(metavar="TYPE", help="Use only GPUs of this Ray type, such as T4.")]

Encoding = Annotated[str, Parameter(metavar="NAME", help="The input's encoding, such as gb18030 or utf-16.")]
To = Annotated[
    str | None, Parameter(metavar="NAME", help="The format to write, such as csv or bio. By default, --out's suffix.")
]

Ner = Annotated[OptionalInput, Parameter(metavar="MODEL", help="An extraction model that finds a linker's mentions.")]
OtherKb = Annotated[Inputs, Parameter(help="A KB file or a linker's folder, in place of the linker's own. Repeatable.")]
Synonyms = Annotated[Inputs, Parameter(help="A table whose rows are names that mean the same. Repeatable.")]
Hypernyms = Annotated[Inputs, Parameter(help="A table whose rows are a name, then broader names. Repeatable.")]


def pairs(_: Any, tokens: Sequence[Token]) -> list[Pair]:
    """The converter of a flag such as `--dict TYPE=F`."""
    found = [Pair(name.strip(), value) for name, _, value in (token.value.partition("=") for token in tokens)]
    for token, pair in zip(tokens, found, strict=True):
        if not all(pair):
            raise NersysError(
                f"{token.keyword}: expected a type, = and a value, such as brand=brands.txt, found {token.value!r}."
            )
    return found


def optional_path(path: StrPath | None) -> str | None:
    return os.fspath(path) if path else None
