"""What each stage of a run gives, as its manifest stores it and as `nersys.fit` returns it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

type Setting = str | int | float | bool | None
type History = list[dict[str, float]]  # one entry an evaluation


class Result(TypedDict):
    seconds: NotRequired[float]


class DataResult(Result):
    counts: dict[str, int]
    notes: list[str]
    check: NotRequired[Mapping[str, Any]]  # what `nersys check --json` prints
    agreement: NotRequired[bool]  # there only if word lists labelled dev
    dev_used_for_selection: NotRequired[bool]


class EncoderResult(Result):
    layers: int
    full_layers: int
    parameters: int


class CorpusResult(Result):
    shards: dict[str, int]  # the titles in each Parquet file


class VectorsResult(Result):
    history: History


class PretrainResult(Result):
    mlm_loss_before: float
    mlm_loss: float
    history: History


class Gain(TypedDict):
    value: float
    low: float
    high: float


class TrialResult(TypedDict):
    number: int
    state: str
    f1: float
    params: dict[str, Setting]
    error: str | None


class SearchResult(Result):
    winner: int
    params: dict[str, Setting]
    default: dict[str, Setting]
    recipes: NotRequired[list[int]]  # the trials whose settings the folds take in turn, the winner first
    challenger: int
    gain: Gain | None
    trials: list[TrialResult]
    importances: dict[str, float]


class TrainingResult(Result):
    f1: float
    bytes: int
    titles_a_second: float
    steps: int
    awp_step: int | None
    history: History


class FoldResult(TrainingResult):
    held_out_f1: float
    held_out_interval: list[float]


class FoldsResult(Result):
    folds: list[FoldResult]
    out_of_fold_f1: float
    ensemble_f1: float


class FinetunedResult(TrainingResult):
    weight: float  # its share of the vote, as dev chose it
    ensemble_f1: float  # of it and the folds


class CleanResult(Result):
    removed: int
    mentions: int


class GraphResult(TypedDict):
    precision: str
    bytes: int
    scored_on: str
    f1: float
    loss: float
    agreement: float
    refused: NotRequired[list[GraphResult]]
    titles_a_second: NotRequired[float]


class ExportResult(Result):
    torch_f1: float
    graphs: dict[str, GraphResult]  # by device


class ScoreResult(Result):
    """The rest of what the task's `evaluate --json` prints stands beside `f1`."""

    f1: float


class Compared(TypedDict):
    split: str
    titles: int
    types: str
    old: float
    new: float
    interval: list[float]


class ComparisonResult(Result):
    previous: str
    scores: list[Compared]


RunResults = TypedDict(
    "RunResults",
    {
        "data": DataResult,
        "pretrain/base": EncoderResult,
        "pretrain/dapt": PretrainResult,
        "pretrain/tapt": PretrainResult,
        "tune": SearchResult,
        "folds": FoldsResult,
        "finetuned": FinetunedResult,
        "clean": CleanResult,
        "labels": CorpusResult,
        "mixed-labels": CorpusResult,
        "student": TrainingResult,
        "export": ExportResult,
        "test": ScoreResult,
        "comparison": ComparisonResult,
    },
    total=False,
)
