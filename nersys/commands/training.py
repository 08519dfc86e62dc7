"""`fit`, which its stages' commands call too, and `demo`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, Unpack

from cyclopts import Parameter, Token

from nersys.commands.declaring import Reads, StrPath, Writes, command, each_path
from nersys.commands.options import Hypernyms, Inputs, OptionalInput, Paths, Synonyms, optional_path
from nersys.commands.reading import FileOptions
from nersys.terminal import ON_COMMAND_LINE, printable, say, show_entities, show_table

if TYPE_CHECKING:
    from nersys.results import RunResults

_RUN_FILES = ("config.yaml", "data/train.jsonl")


def _assignments(_: Any, tokens: Sequence[Token]) -> list[tuple[str, Any]]:
    from nersys.config.loading import parse_override

    return [parse_override(token.value) for token in tokens]


Run = Annotated[
    StrPath, Writes(holds=_RUN_FILES), Parameter(metavar="RUN", help="The run's folder or URI. A second run resumes.")
]
Settings = Annotated[OptionalInput, Parameter(help="YAML settings, applied over the preset.")]
Overrides = Annotated[
    Mapping[str, Any] | Sequence[tuple[str, Any]] | None,
    Parameter("--set", metavar="KEY=VALUE", converter=_assignments, help="One setting, applied last. Repeatable."),
]
DryRun = Annotated[bool, Parameter(help="Print the settings and the plan, and run nothing.")]


@command()
def fit(
    train: OptionalInput,
    out: Run,
    *,
    dev: OptionalInput = None,
    test: OptionalInput = None,
    unlabeled: OptionalInput = None,
    add: Inputs = (),
    previous: Annotated[StrPath | None, Parameter("--from", metavar="RUN")] = None,
    kb: Annotated[Paths | None, Reads(), Parameter(metavar="F")] = None,
    synonyms: Synonyms = (),
    hypernyms: Hypernyms = (),
    preset: Literal["quick", "cpu", "gpu"] | None = None,
    config: Settings = None,
    overrides: Overrides = None,
    time_budget: Annotated[str | None, Parameter(metavar="TIME")] = None,
    task: Literal["ner", "link"] | None = None,
    until: str = "export",
    dry_run: DryRun = False,
    quiet: bool = False,
    **reading: Unpack[FileOptions],
) -> RunResults:
    """Run every stage, and leave a deployable model in RUN/model.

    Args:
        train: The labelled data.
        dev: Labelled data for selection. By default, 10% of --train.
        test: Labelled data that is scored once, at the end.
        unlabeled: More text to learn from, without labels.
        add: More labelled titles, which replace their copies in --train. Repeatable.
        previous: An earlier run, whose encoder, settings and files are reused.
        kb: The knowledge base: JSON lines, CSV or a built .kb. Repeat it to join several.
        preset: By default, gpu if there is one, else cpu.
        time_budget: Size the run to end in this time, such as 30m or 2h.
        task: By default, link if there is a `kb`, else ner.
        until: The last stage to run.
        quiet: Show no progress.

    Returns:
        The results of each stage.
    """
    from nersys.commands.outputs import files_in_settings, protect_inputs
    from nersys.config.loading import dump
    from nersys.fitting.fit import describe, execute
    from nersys.fitting.settings import Request
    from nersys.pipeline.display import Display
    from nersys.report.summary import comparison_rows, summary_rows

    files = {"train": train, "dev": dev, "test": test, "unlabeled": unlabeled}
    knowledge = {"files": kb, "synonyms": synonyms, "hypernyms": hypernyms}
    flags = {
        **{f"data.{name}": optional_path(path) for name, path in files.items()},
        **{f"kb.{name}": list(each_path(paths)) for name, paths in knowledge.items()},
        **{f"data.{name}": value for name, value in reading.items()},
    }
    changes = {**{key: value for key, value in flags.items() if value}, **dict(overrides or {})}
    more = optional_path(previous), list(each_path(add)), time_budget
    task = task or ("link" if kb else "ner")
    settings = Request(os.fspath(out), until, preset, optional_path(config), changes, task, *more).resolve()
    protect_inputs(os.fspath(out), files_in_settings(settings.config.model_dump()), _RUN_FILES)
    if dry_run:
        print(dump(settings.config), *(f"# {printable(line)}\n" for line in describe(settings)), sep="", end="")
        return {}
    results = execute(settings, Display(quiet))
    if ON_COMMAND_LINE.get() and "folds" in results:
        show_table(summary_rows(results))
    if ON_COMMAND_LINE.get() and "comparison" in results:
        show_table(comparison_rows(results["comparison"]))
    if until == "export":
        say(f"Model:  {settings.out / 'model'}", f"Report: {settings.out.file('report.html')}")
    return results


@command()
def demo(
    out: Run = "runs/demo", *, config: Settings = None, overrides: Overrides = None, dry_run: DryRun = False
) -> RunResults:
    """Fit the synthetic sample, tag a few titles, and fill a sheet's columns."""
    from nersys.commands.customize import fill_sample
    from nersys.inference.predictor import Predictor
    from nersys.sample import SAMPLE
    from nersys.storage import Folder

    say("The sample is synthetic: its titles come from templates, so its scores say nothing about real ones.")
    results = fit(
        SAMPLE / "train.jsonl",
        out,
        unlabeled=SAMPLE / "unlabeled.txt",
        preset="quick",
        config=config or SAMPLE / "demo.yaml",
        overrides=overrides,
        dry_run=dry_run,
    )
    if not dry_run:
        titles = (SAMPLE / "show.txt").read_text("utf-8").splitlines()
        show_entities(zip(titles, Predictor.load(Folder.at(out) / "model").predict(titles), strict=True))
        fill_sample(out)
    return results


@command("run")
def prune(run: StrPath, *, dry_run: Annotated[bool, Parameter(help="Only list it.")] = False) -> dict[str, int]:
    """Delete the work and the models that a run has set aside.

    Args:
        run: The run's folder or URI.

    Returns:
        The bytes of each kind of work.
    """
    from nersys.pipeline import store
    from nersys.storage import Folder

    sizes = store.prune(Folder.at(run), dry_run)
    lines = [f"{'Would delete' if dry_run else 'Deleted'} {name}: {size / 1e6:,.1f} MB" for name, size in sizes.items()]
    say(*lines or ["Nothing is set aside."])
    return sizes
