"""What a user can say about a file, where the file does not say it."""

from dataclasses import dataclass
from typing import Literal, get_args

from nersys.errors import NersysError

Offsets = Literal["code-points", "utf-16", "inclusive"]
EmptyTitles = Literal["keep", "skip"]


@dataclass(frozen=True)
class ReadOptions:
    encoding: str = "utf-8"
    """The encoding of text files, such as gb18030 or utf-16."""
    text_column: str | None = None
    """The titles' column: its name, or its number in a table without a header."""
    format: str | None = None
    """The input's format, in place of recognising it."""
    sheet: str | None = None
    """The sheet of a workbook to read."""
    label_column: str | None = None
    """The field that holds the labels, where several do."""
    offsets: Offsets | None = None
    """What offsets count, where the file does not quote its entities. "inclusive" ends at the last character."""
    empty_titles: EmptyTitles | None = None
    """Whether titles without entities truly have none (keep), or have not been labelled yet (skip)."""
    tag_names: str | None = None
    """The names of integer tags in their order, with commas between them: O,B-brand,I-brand."""

    def __post_init__(self) -> None:
        for name, choices in (("offsets", get_args(Offsets)), ("empty_titles", get_args(EmptyTitles))):
            if (value := getattr(self, name)) not in (None, *choices):
                raise NersysError(f"{name} cannot be {value!r}. Choose from {', '.join(choices)}.")
