"""The stages that store the labelled titles, and shard the others."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from nersys.data.recombination import recombine
from nersys.data.spans import Record
from nersys.formats.source import Row
from nersys.formats.writing import WRITERS
from nersys.machine import Machine, Size
from nersys.ner.inputs import RawTitles
from nersys.pipeline.context import Context
from nersys.pipeline.encoder import Encoder
from nersys.pipeline.keys import Unkeyed
from nersys.pipeline.stage import CorpusStage, Stage
from nersys.results import CorpusResult, Result
from nersys.storage import Folder


@dataclass(frozen=True)
class Data(Stage[Result]):
    name = "data"
    needs_ray = False
    train: Sequence[Record]
    dev: Sequence[Record]

    def run(self, context: Context) -> Result:
        with context.out.staging() as local:
            for name, records in (("train", self.train), ("dev", self.dev)):
                with (local / f"{name}.jsonl").open("wb") as file:
                    WRITERS["jsonl"](map(Row.of, records), file)
        return {}


@dataclass(frozen=True)
class Shards(CorpusStage):
    name: Unkeyed[str]
    titles: RawTitles
    shard_titles: int
    encoder: Encoder  # for its tokenizer

    @property
    def size(self) -> Size:
        return Size(self.titles.count, self.titles.characters)

    def seconds(self, machine: Machine) -> float:
        return machine.fixed(10 * (self.size.texts > self.shard_titles) + self.size.texts / 100_000)

    def run(self, context: Context) -> CorpusResult:
        return self._shard(context, self.titles)

    def _shard(self, context: Context, *sources: RawTitles) -> CorpusResult:
        from nersys.cluster.corpus import build_corpus

        out, count, tokenizer = (
            context.out,
            sum(raw.count for raw in sources),
            context.encoder(self.encoder).tokenizer(),
        )
        with context.progress():
            for i, raw in enumerate(sources):
                for file in raw.folder.names():
                    out.write(f"raw/{i}-{file}", raw.folder.read(file))
            shards = build_corpus(out / "raw", count, self.shard_titles, tokenizer, out / "shards")
        out.delete("raw")
        context.display.say(
            f"{self.name}: {sum(shards.values()):,} distinct titles of {count:,}, in {len(shards)} shards"
        )
        return {"shards": shards}


@dataclass(frozen=True)
class Recombined(Shards):
    """The unlabelled titles, and `count` recombinations of the training titles."""

    held_out: list[str]  # the keys of dev and test titles
    data: Data
    count: int
    seed: int

    @property
    def size(self) -> Size:
        train = Size.of([record.text for record in self.data.train])
        return super().size.plus(train.times(self.count / train.texts))

    @contextmanager
    def made(self) -> Iterator[RawTitles]:
        with tempfile.TemporaryDirectory(prefix="nersys-") as scratch:
            texts = recombine(self.data.train, self.count, self.seed)
            yield RawTitles.write(texts, set(self.held_out), Folder.at(scratch))

    def run(self, context: Context) -> CorpusResult:
        with self.made() as made:
            return self._shard(context, self.titles, made)
