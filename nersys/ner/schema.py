"""The labels and the sizes that a run derives from its data."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Schema:
    """What all the models of a run have in common."""

    labels: list[str]
    window: int
    max_width: int
