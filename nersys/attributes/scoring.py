"""Scores of attribute columns. A value is right if it stands for the same canonical value as the gold cell."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from nersys.attributes.customization import Customization, Value
from nersys.attributes.known import Known
from nersys.attributes.sheets import vocabulary_of
from nersys.data.scoring import TypeCounts
from nersys.data.spans import Ints
from nersys.data.tradeoff import Shares, shares


class ColumnScorer:
    def __init__(self, names: Sequence[str], customization: Customization | None) -> None:
        self.names, self.types = names, TypeCounts()
        self._vocabularies = {name: vocabulary_of(name, customization) for name in names}

    def add(self, gold: Sequence[Known], predicted: Sequence[Mapping[str, Value]]) -> Ints:
        """Gives the right, predicted and gold values of each title. Only attributes that it is known for count."""
        counts = np.zeros((len(gold), 3), np.int64)
        for row, (known, attributes) in enumerate(zip(gold, predicted, strict=True)):
            for name, cells in known.names.items():
                vocabulary, single = self._vocabularies[name]
                value = attributes.get(name) or []
                truth, given = (
                    vocabulary.truth(vocabulary.split_cells(names, single), single)
                    for names in (cells, [value] if isinstance(value, str) else value)
                )
                own = sum(any(keys & found for found in given) for keys in truth), len(given), len(truth)
                self.types.count(name, right := min(own[:2]), *own[1:])
                counts[row] += right, *own[1:]
        return counts

    def scores(self) -> dict[str, Shares]:
        return {name: shares(*self.types.of(name)) for name in self.names if name in self.types.wanted}
