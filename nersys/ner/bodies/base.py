"""What the settings of every body provide. They import no torch, so that planning a run is quick."""

from __future__ import annotations

import builtins
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from nersys.config.node import Node
from nersys.data.corpus import Corpus
from nersys.machine import Cost
from nersys.results import Setting
from nersys.storage import Folder

if TYPE_CHECKING:
    from nersys.ner.bodies.network import BodyNetwork
    from nersys.ner.stages.vectors import Need, Sources

type WordLists = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Features:
    """What a model may draw on beside the encoder and the labelled titles."""

    vectors: Mapping[str, Folder] = field(default_factory=dict)  # the folders of the stages that it needs, by kind
    dictionaries: WordLists = ()
    unlabeled: Corpus | None = None
    encoder: Folder | None = None
    shared: dict[str, Any] = field(default_factory=dict)  # what the models in one process load once, by kind


class Body(Node):
    type: str
    exportable: ClassVar[bool] = False  # whether it can be the student
    reads_dictionaries: ClassVar[bool] = False
    wants_unlabeled: ClassVar[bool] = False  # whether it is much less accurate without unlabelled titles
    trains_encoder: ClassVar[bool] = False  # other bodies only borrow the encoder's vectors

    def needs(self, sources: Sources) -> list[Need]:
        """The stages that must run before it trains, in order."""
        return []

    def cost(self, layers: int) -> Cost:
        """From which its time is estimated, given the layers of the encoder."""
        return Cost(weights=1e6)

    def cheaper(self) -> dict[str, Setting]:
        """The settings of a body that takes its place under a tight time budget, if there is one."""
        return {}

    @abstractmethod
    def network(self) -> builtins.type[BodyNetwork]: ...
