"""The stages of a linking run."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pyarrow as pa

from nersys.config.schema import Finetuning
from nersys.data.spans import Ints
from nersys.formats.jsonl import write_records
from nersys.inference.linking.documents import Belief, Document, beliefs_in, documents_table
from nersys.inference.linking.mentions import Parsed, duel_record
from nersys.inference.linking.scoring import answer_counts, best_answer, score_links
from nersys.linking.cleaning import doubts
from nersys.linking.config import KbConfig, LinkRecipe, ReaderConfig, all_but_last
from nersys.linking.inputs import KB_FILE, LinkInputs
from nersys.machine import Cost, Machine, Size
from nersys.pipeline.context import Context
from nersys.pipeline.encoder import Encoder
from nersys.pipeline.keys import Unkeyed
from nersys.pipeline.stage import CorpusStage, Stage
from nersys.pipeline.student import Export, Report, Student
from nersys.pipeline.teachers import Folds, SoftLabels, Teachers
from nersys.results import CleanResult, CorpusResult, EncoderResult, Result, RunResults, ScoreResult
from nersys.runs import OUT_OF_FOLD
from nersys.storage import Folder

if TYPE_CHECKING:
    from nersys.cluster.finetuning import AnyTask, Setup, TeacherJob
    from nersys.inference.linking.linker import Linker
    from nersys.linking.frozen import FrozenLayers
    from nersys.linking.task import LinkData
    from nersys.training.supervised import Network

_OPTIONS = 3  # of a typical mention
_HEAD_WEIGHTS = 5e6  # with the entities' reading, spread over a text's tokens


def _write_lines(out: Folder, name: str, records: Iterable[Any]) -> None:
    write_records(records, buffer := io.BytesIO())
    out.write(name, buffer.getvalue())


def _counts(documents: Sequence[Document], beliefs: Sequence[Sequence[Belief]]) -> Ints:
    return answer_counts(documents, (map(best_answer, text) for text in beliefs))


def _load(model: Folder) -> Linker:
    from nersys.inference.linking.linker import Linker

    return Linker.load(model, "cpu")


def _scores(linker: Linker, documents: Sequence[Document]) -> Any:
    return score_links(documents, linker.relabel([Parsed(d, duel_record(d)) for d in documents]))


@dataclass(frozen=True)
class LinkEncoder(Encoder):
    def run(self, context: Context) -> EncoderResult:
        from nersys.linking.model import check_encoder
        from nersys.nn.pretrained import Pretrained

        result = super().run(context)
        check_encoder(Pretrained(context.out / "encoder"))
        return result


@dataclass(frozen=True)
class Mentions(Stage[Result]):
    name = "data"
    needs_ray = False
    inputs: Unkeyed[LinkInputs]
    knowledge_base: str  # its checksum
    train: Sequence[Document]
    dev: Sequence[Document]

    def sizes(self) -> tuple[Size, Size]:
        return Size.of([d.text for d in self.train]), Size.of([d.text for d in self.dev])

    def run(self, context: Context) -> Result:
        context.out.write(KB_FILE, self.inputs.kb.content)
        for name, documents in (("train", self.train), ("dev", self.dev)):
            _write_lines(context.out, f"{name}.jsonl", map(duel_record, documents))
        return {}


@dataclass(frozen=True)
class UnlabelledMentions(CorpusStage):
    name = "unlabeled"
    needs_ray = False
    source: Unkeyed[Folder]
    shards: dict[str, int]  # which are named by their content
    like: Unkeyed[Size]  # the labelled texts

    @property
    def size(self) -> Size:
        return self.like.times(sum(self.shards.values()) / self.like.texts)

    def run(self, context: Context) -> CorpusResult:
        for name in self.shards:
            context.out.write(f"shards/{name}", self.source.read(name))
        return {"shards": self.shards}


@dataclass(frozen=True)
class FrozenStates(Stage[Result]):
    """Of the labelled texts. Those of the others are needed once, so the labellers compute them as they go."""

    data: Mentions
    number: int  # of the encoder
    encoder: Encoder
    layer: int
    text_tokens: int

    @property
    def name(self) -> str:
        return f"encoders/{self.number}-states-{self.layer}"

    def layers(self, depth: int) -> int:
        return self.layer

    def cache(self, context: Context, folder: Folder) -> FrozenLayers:
        from nersys.linking.frozen import FrozenLayers

        return FrozenLayers(context.encoder(self.encoder), self.layers(context.result(self.encoder)["layers"]), folder)

    def seconds(self, machine: Machine) -> float:
        cost = Cost(frozen_layers=min(self.layers(machine.layers), machine.layers))
        return machine.fixed(20) + machine.reading(cost, Size.plus(*self.data.sizes())) / machine.workers

    def run(self, context: Context) -> Result:
        from nersys.inference.linking.candidates import Finder
        from nersys.linking.model import featurizer_for
        from nersys.pipeline.states import store_states

        data, reader = self.data, ReaderConfig(type="shared", text_tokens=self.text_tokens)
        featurizer, finder = featurizer_for(reader, context.encoder(self.encoder), [], []), Finder(data.inputs.kb, 1, 0)
        passages = (featurizer.shared_passage(q) for text in (*data.train, *data.dev) for q in finder.questions(text))
        store_states(self.cache(context, context.out), list(dict.fromkeys(passages)), context)
        return {}


@dataclass(frozen=True)
class StatesUnderLastLayer(FrozenStates):
    """Here `layer` is the last that the teachers keep, or 0 if they keep all."""

    @property
    def name(self) -> str:
        return f"encoders/{self.number}-states-under-{self.layer or 'last'}"

    def layers(self, depth: int) -> int:
        return all_but_last(self.layer, depth)


@dataclass(frozen=True)
class LinkTeachers(Teachers):
    data: Mentions
    encoders: Sequence[Encoder]  # the folds take them in turn
    held_out: list[str]  # the keys of dev and test texts
    candidates: int
    fuzzy: int
    states: Sequence[FrozenStates]

    def shared(self, context: Context) -> LinkData:
        from nersys.linking.task import LinkData

        inputs, config = self.data.inputs, KbConfig(candidates=self.candidates, fuzzy=self.fuzzy)
        caches = ((stage.number, stage.cache(context, context.folder(stage))) for stage in self.states)
        frozen = {(number, cache.layer): cache for number, cache in caches}
        known = inputs.types, inputs.nil_types, frozenset(self.held_out)
        return LinkData(context.folder(self.data), config, *known, list(map(context.encoder, self.encoders)), frozen)

    def setup(self, context: Context) -> Setup:
        from nersys.cluster.finetuning import Setup

        shared, data = self.shared(context), self.data
        return Setup(
            shared.teacher,
            shared.encoders,
            data.train,
            data.dev,
            self.seed,
            context.checkpoint_minutes,
            context.reporter,
        )

    def weights(self, context: Context) -> int:
        return context.result(self.encoders[0])["parameters"]

    def sizes(self) -> tuple[Size, Size]:
        return self.data.sizes()

    def cost(self, recipe: LinkRecipe, machine: Machine) -> Cost:
        reader, train = recipe.reader, self.data.train
        layers = min(reader.layers or machine.layers, machine.layers)
        frozen, readings = min(recipe.frozen_layers(layers), layers), 1.0
        if reader.type == "cross":
            options = _OPTIONS * sum(len(text.spans) for text in train)
            readings = (
                options * (self.sizes()[0].tokens / len(train) + reader.entity_tokens / 2) / self.sizes()[0].tokens
            )
        return Cost(_HEAD_WEIGHTS, round((layers - frozen) * readings), frozen)

    def loader(self, context: Context) -> Callable[[Folder], Network]:
        return self.shared(context).load


@dataclass(frozen=True)
class LinkFolds(Folds[LinkTeachers]):
    def combine(self, jobs: Sequence[TeacherJob], out: Folder) -> tuple[Ints, Ints]:
        from nersys.cluster.finetuning import DEV, HELD_OUT
        from nersys.linking.distill import ensemble

        train, dev = self.teachers.data.train, self.teachers.data.dev
        held: dict[int, list[Belief]] = {}
        for job in jobs:
            held.update(zip(np.flatnonzero(job.held).tolist(), beliefs_in(job.out.read_table(HELD_OUT)), strict=True))
        out_of_fold = [held[row] for row in range(len(train))]
        out.write_table(OUT_OF_FOLD, documents_table(train, out_of_fold))
        votes = zip(*(beliefs_in(job.out.read_table(DEV)) for job in jobs), strict=True)
        return _counts(train, out_of_fold), _counts(dev, [ensemble(text) for text in votes])


@dataclass(frozen=True)
class Cleaning(Stage[CleanResult]):
    """The out-of-fold predictions without the mentions that confident learning doubts."""

    name = "clean"
    needs_ray = False
    folds: LinkFolds
    share: float

    def run(self, context: Context) -> CleanResult:
        train, beliefs = self.folds.teachers.data.train, beliefs_in(context.folder(self.folds).read_table(OUT_OF_FOLD))
        places = [(row, i) for row, document in enumerate(train) for i in range(len(document.spans))]
        labels, flat = [train[row].spans[i].label for row, i in places], [beliefs[row][i] for row, i in places]
        removed = {places[doubt.mention]: doubt for doubt in doubts(labels, flat, self.share)}
        records = []
        for (row, i), doubt in removed.items():
            records.append(record := duel_record(train[row]))
            why = {"suggestion": doubt.suggestion, "margin": round(doubt.margin, 4)}
            record["mention_data"] = [record["mention_data"][i] | why]
        _write_lines(context.out, "removed.jsonl", records)
        kept = [[(row, i) not in removed for i in range(len(text))] for row, text in enumerate(beliefs)]
        documents = [document.only(keep) for document, keep in zip(train, kept, strict=True)]
        rest = [[b for i, b in enumerate(text) if keep[i]] for text, keep in zip(beliefs, kept, strict=True)]
        context.out.write_table(OUT_OF_FOLD, documents_table(documents, rest))
        return {"removed": len(removed), "mentions": len(labels)}

    def summary(self, result: CleanResult) -> Iterator[str]:
        if removed := result["removed"]:
            yield f"clean: {removed:,} of {result['mentions']:,} mentions are doubted and left out: clean/removed.jsonl"


@dataclass(frozen=True)
class LinkLabels(SoftLabels):
    def labeller(self, context: Context) -> Callable[[Sequence[Any], pa.Table], pa.Table]:
        from nersys.linking.distill import soft_labels

        return partial(soft_labels, self.teachers_per_title)


@dataclass(frozen=True)
class LinkStudent(Student[LinkFolds]):
    recipe: LinkRecipe
    cleaning: Cleaning
    gold_weight: float

    def size(self) -> Size:
        train = self.folds.teachers.sizes()[0]
        size = train.times(1 + min(self.recipe.kb_examples / train.texts, 2))
        return size.plus(self.labels.size) if self.labels else size

    def recipe_after(self, winner: Finetuning) -> LinkRecipe:
        """It takes `nil` from the teachers if the search changed that."""
        assert isinstance(winner, LinkRecipe) and isinstance(self.folds.recipe, LinkRecipe)
        return self.recipe.model_copy(update={"nil": winner.nil} if winner.nil != self.folds.recipe.nil else {})

    def task(self, context: Context) -> Callable[[], AnyTask]:
        from nersys.linking.distill import student_task

        teachers = self.folds.teachers
        return partial(
            student_task,
            teachers.shared(context),
            self.recipe_after(self.folds.recipes(context)[0]),
            context.encoder(teachers.encoders[0]),
            context.folder(self.cleaning).read_table(OUT_OF_FOLD),
            self.gold_weight,
            context.corpus(self.labels),
            teachers.data.dev,
            teachers.seed,
        )


@dataclass(frozen=True)
class LinkExport(Export[LinkStudent]):
    version = 2

    def writer(self, context: Context) -> Callable[[Folder, Folder], object]:
        from nersys.linking.export import export

        teachers, max_loss = self.student.folds.teachers, self.max_loss
        shared, dev = teachers.shared(context), teachers.data.dev
        return lambda saved, out: export(shared.load(saved), dev, max_loss, out)


@dataclass(frozen=True)
class LinkTest(Stage[ScoreResult]):
    name = "test"
    needs_ray = False
    export: LinkExport
    texts: Sequence[Document]

    def run(self, context: Context) -> ScoreResult:
        return cast(ScoreResult, _scores(_load(context.folder(self.export)), self.texts))


@dataclass(frozen=True)
class LinkReport(Report[LinkExport]):
    def page(self, model: Folder, results: RunResults) -> str:
        from nersys.linking.report import link_page

        linker, dev = _load(model), self.export.student.folds.teachers.data.dev
        return link_page(results, _scores(linker, dev), dev, linker.decide(dev))
