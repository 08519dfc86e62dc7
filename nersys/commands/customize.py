"""`nersys customize`."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Unpack

from cyclopts import Parameter

from nersys.commands.declaring import StrPath, Writes, command
from nersys.commands.options import Input, Model, OptionalInput, optional_path
from nersys.commands.reading import LabelOptions, read_options
from nersys.terminal import note, say, show_table

if TYPE_CHECKING:
    from nersys.attributes.building import Report


def _missed(name: str, report: Report) -> Iterator[str]:
    from nersys.attributes.thresholds import fewest_values

    wanted, scores = report["precision_wanted"], report["scores"]
    if wanted and report["verdict"] == "too little data":
        has = f"{scores['support']:,} known values" if scores else "no known values"
        yield (
            f"{name}: the data is too little to tell whether precision {wanted:g} is reached. It has {has}, and even "
            f"with no error that takes {fewest_values(wanted):,}. Give more with --examples or --dev"
        )
    elif wanted and scores and report["verdict"] == "out of reach":
        yield f"{name}: no threshold reaches precision {wanted:g}. The one chosen gives {scores['precision']:.3f}"


def _show(reports: Mapping[str, Report]) -> None:
    from nersys.commands.evaluate import SHARES, share_cells
    from nersys.inference.drift import unlisted_note

    rows = [["Attribute", "Values", "Mined aliases", "Threshold", "Scored on", *SHARES]]
    for name, report in reports.items():
        counts = f"{report['values']:,}", f"{len(report['aliases']):,}", f"{report['threshold']:g}"
        scores = share_cells(report["scores"]) if report["scores"] else [""] * len(SHARES)
        rows.append([name, *counts, report["scored_on"] or "", *scores])
    show_table(rows)
    say(*(unlisted_note(name, Counter(report["unlisted"])) for name, report in reports.items() if report["unlisted"]))


@command("model", "attributes", show=_show)
def customize(
    model: Model,
    attributes: Input,
    out: Annotated[StrPath, Writes(holds=["model.json"]), Parameter(metavar="NEW_MODEL")],
    *,
    examples: OptionalInput = None,
    dev: OptionalInput = None,
    **reading: Unpack[LabelOptions],
) -> dict[str, Report]:
    """Give a model catalogue columns: canonical values, rules and a precision.

    Args:
        attributes: A YAML file with a line for each column, such as `brand: {type: brand, values: brands.csv}`.
        out: The model folder to write.
        examples: A table of titles with some attribute columns filled. It gives aliases, priors and thresholds.
        dev: Labelled titles, or another such table, on which only the thresholds are chosen.

    Returns:
        For each attribute, its "threshold", "scores", "verdict", mined "aliases" and commonest "unlisted" values.
    """
    from nersys.inference import customizing
    from nersys.storage import Folder

    files = os.fspath(attributes), Folder.at(out), optional_path(examples), optional_path(dev)
    reports = customizing.customize(Folder.at(model), *files, read_options(reading), note)
    for name, report in reports.items():
        for line in _missed(name, report):
            note(line)
    return reports


def fill_sample(run: StrPath) -> None:
    """The end of the demo: from the sample's sheet to a filled one."""
    from nersys.commands.predict import predict
    from nersys.formats.reading import read_rows
    from nersys.formats.writing import with_header
    from nersys.sample import SAMPLE
    from nersys.storage import inside

    model, customized, filled = (inside(os.fspath(run), name) for name in ("model", "customized", "filled.xlsx"))
    attributes, catalogue = SAMPLE / "attributes.yaml", SAMPLE / "catalogue.csv"
    say("", f"nersys customize {model} {attributes} --out {customized}")
    customize(model, attributes, customized)
    say(f"nersys predict {customized} {catalogue} --out {filled}")
    predict(customized, catalogue, filled)
    header, _, rows = with_header(read_rows(filled))
    show_table([header.names, *([cell or "" for cell in header.cells(row)] for row in rows)])
