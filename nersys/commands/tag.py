"""`nersys tag`."""

from __future__ import annotations

from typing import Annotated, Unpack

from cyclopts import Parameter

from nersys.commands.declaring import StrPath, Writes, command
from nersys.commands.options import (
    Accelerator,
    Device,
    Model,
    Titles,
)
from nersys.commands.reading import TitleOptions, noted_rows, read_options
from nersys.terminal import ON_COMMAND_LINE, say


@command("model", "titles")
def tag(
    model: Model,
    titles: Titles,
    out: Annotated[StrPath, Writes(holds=["part-000000.parquet"]), Parameter(metavar="DIR")],
    *,
    device: Device = "auto",
    accelerator: Accelerator = None,
    **reading: Unpack[TitleOptions],
) -> int:
    """Predict for a large catalogue, into Parquet.

    Args:
        out: The folder for the Parquet files, local or a URI.

    Returns:
        The number of titles.
    """
    from nersys.cluster.tagging import tag_catalogue
    from nersys.config.resources import ResourceConfig
    from nersys.pipeline.display import Display
    from nersys.storage import Folder

    rows = noted_rows(titles, read_options(reading))
    folder, config = Folder.at(out), ResourceConfig(device=device, accelerator=accelerator)
    with Display(quiet=not ON_COMMAND_LINE.get()).bar("tag") as update:
        count = tag_catalogue(Folder.at(model), rows, folder, config, lambda done: update(done, ""))
    say(f"{count:,} titles tagged into {folder}")
    return count
