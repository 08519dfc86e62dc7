"""The options of the commands that read titles, which take them as `**reading`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, TypedDict

from cyclopts import Parameter

from nersys.commands.declaring import StrPath
from nersys.errors import NersysError
from nersys.formats.options import EmptyTitles, Offsets, ReadOptions
from nersys.terminal import note

if TYPE_CHECKING:
    from nersys.formats.source import Row

_NAME = Parameter(metavar="NAME")


class _Common(TypedDict, total=False):
    encoding: Annotated[str, _NAME, Parameter(help="The input's encoding, such as gb18030. By default, utf-8.")]
    text_column: Annotated[
        str | None, _NAME, Parameter(help="The titles' column or field, or its number if there is no header.")
    ]
    sheet: Annotated[str | None, _NAME, Parameter(help="The sheet of a workbook to read.")]


class TitleOptions(_Common, total=False):
    """For titles, with or without labels."""

    format: Annotated[str | None, _NAME, Parameter(help="The input's format, such as csv, in place of recognising it.")]


class FileOptions(_Common, total=False):
    """For a run's labelled files. Each is also a setting under `data`."""

    label_column: Annotated[str | None, _NAME, Parameter(help="The field that holds the labels, where several do.")]
    offsets: Annotated[
        Offsets | None,
        Parameter(help="What offsets count, where the file does not quote its entities."),
    ]
    empty_titles: Annotated[
        EmptyTitles | None,
        Parameter(help="Whether titles without entities truly have none (keep), or are not labelled yet (skip)."),
    ]
    tag_names: Annotated[
        str | None, Parameter(metavar="NAMES", help="The names of integer tags in their order: O,B-brand,I-brand.")
    ]


class LabelOptions(TitleOptions, FileOptions):
    """For labelled titles."""


def read_options(reading: TitleOptions) -> ReadOptions:
    from nersys.formats.reading import READERS

    options = ReadOptions(**reading)
    if options.format is not None and options.format not in READERS:
        raise NersysError(f"There is no input format {options.format!r}. Choose from {', '.join(READERS)}.")
    return options


def noted_rows(titles: StrPath, options: ReadOptions, labelled: bool = False) -> Iterator[Row]:
    """The rows of an input. After the last, the user is told what reading repaired or skipped."""
    from nersys.formats.reading import noting, read_rows

    location = os.fspath(titles)
    with noting("standard input" if location == "-" else location, note) as notes:
        yield from read_rows(location, options, labelled, notes)
