"""Recognising the stages of run formats 1 and 2, by working out the keys that those releases gave them."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from nersys.config.loading import override
from nersys.config.schema import RunConfig
from nersys.data.corpus import Corpus
from nersys.data.spans import Record
from nersys.linking import stages as linking
from nersys.migrations.runs import EarlierSettings
from nersys.ner.bodies.lstm import ElmoVectors
from nersys.ner.bodies.ngram import NgramVectors
from nersys.ner.stages import data, training
from nersys.ner.stages.pretraining import Pretraining
from nersys.ner.stages.vectors import VectorStage, Word2Vec
from nersys.pipeline.encoder import Encoder
from nersys.pipeline.stage import AnyStage
from nersys.pipeline.store import move
from nersys.pipeline.teachers import Folds, Search, SoftLabels, Teachers
from nersys.runs import ASIDE, MANIFEST, MARKER, STARTED, Marker, Run, key_in
from nersys.storage import Folder


def old_digest(value: object) -> str:
    def plain(other: Any) -> object:
        if isinstance(other, Record):
            return [other.text, other.spans]
        return list(other) if isinstance(other, tuple) else other.identity()

    return hashlib.sha256(orjson.dumps(value, default=plain, option=orjson.OPT_SORT_KEYS)).hexdigest()[:24]


class _OldKeys:
    """A KeyError or a FileNotFoundError says that a stage builds on one that the old run does not have."""

    def __init__(self, run: Run, config: RunConfig) -> None:
        self.run, self.config = run, config
        self.earlier: EarlierSettings = run.marker["earlier"]
        self.keys: dict[str, str] = {}  # by the current ones

    def of(self, stage: AnyStage | None) -> str:
        return self.keys[stage.key] if stage else "none"

    def _stored(self, stage: AnyStage, file: str) -> Any:
        folders = (self.run.locate(stage.name, key) for key in (self.of(stage), stage.key))
        return next((folder for folder in folders if folder.has(file)), self.run.folder / ASIDE).read_json(file)

    def _encoder(self, stage: Encoder) -> list[object]:
        files = [
            (f.name, f.stat().st_size, f.stat().st_mtime) for f in sorted(Path(stage.source).glob("*")) if f.is_file()
        ]
        number = int(stage.name.removeprefix("encoders/")) if isinstance(stage, linking.LinkEncoder) else 0
        name = dict(enumerate(self.earlier["encoders"]))[number] if files else stage.source  # a folder may have moved
        return [{"name": name, "layers": stage.layers}, files, stage.window]

    def _shards(self, stage: data.Shards) -> list[object]:
        tokenizer, checksums = self._stored(stage.encoder, "encoder/characters.json"), [stage.titles.checksum]
        if isinstance(stage, data.Recombined):
            with stage.made() as made:
                checksums.append(made.checksum)
        return [*checksums, stage.shard_titles, tokenizer]

    def _vectors(self, stage: VectorStage, own: list[object]) -> list[object]:
        return [self.of(stage.texts.unlabeled), stage.texts.train.checksum, stage.seed, own]

    def _vector_titles(self, stage: VectorStage) -> int:
        corpus = stage.texts.unlabeled
        count = corpus.titles.count if isinstance(corpus, data.Shards) else 0
        return stage.texts.titles or max(self.earlier["vector_titles"], count)

    def _needs(self, needs: training.Needs) -> list[str]:
        keys = [self.of(stage) for stage in sorted(needs.vectors, key=lambda stage: stage.kind)]
        keys += [old_digest(needs.dictionaries)] if needs.dictionaries else []
        return keys + ([self.of(needs.unlabeled)] if needs.unlabeled else [])

    def _teachers(self, teachers: Teachers) -> list[str]:
        if isinstance(teachers, linking.LinkTeachers):
            mentions = [teachers.data.knowledge_base, teachers.data.train, teachers.data.dev, teachers.held_out]
            settings = [teachers.candidates, teachers.fuzzy, teachers.seed, teachers.precision]
            return [*map(self.of, teachers.encoders), old_digest([mentions, settings])]
        assert isinstance(teachers, training.SpanTeachers)
        train, dev = teachers.data.train, teachers.data.dev
        partial = [row for row, record in enumerate([*train, *dev]) if record.partial]
        common = [train, dev, teachers.schema, teachers.seed, self.earlier["threshold"], teachers.precision, *partial]
        return [self.of(teachers.encoder), old_digest(common), *self._needs(teachers.needs)]

    def _winner(self, folds: Folds[Any]) -> Any:
        params = self._stored(folds.search, MANIFEST)["result"]["params"] if folds.search else {}
        return override(self.config, params).train

    def _labels(self, stage: SoftLabels) -> list[object]:
        if isinstance(stage.corpus, linking.UnlabelledMentions):
            source, shards = self.earlier["data_key"], stage.corpus.shards
        else:
            source, shards = self.of(stage.corpus), self._stored(stage.corpus, MANIFEST)["result"]["shards"]
        sizes = Corpus(self.run.folder, shards).first(stage.titles).sizes
        floor = [stage.min_prob] if isinstance(stage, training.SpanLabels) else []
        return [self.of(stage.folds), source, sizes, stage.teachers_per_title, *floor]

    def inputs(self, stage: AnyStage) -> list[object] | None:
        """What was hashed for a stage. None for those that are quick, or have a newer version."""
        match stage:
            case Encoder():
                return self._encoder(stage)
            case data.Shards():
                return self._shards(stage)
            case Pretraining():
                masking = {"mask_rate": stage.mask_rate, "max_ngram": stage.max_ngram, "zero_stage": stage.zero_stage}
                return [self.of(stage.start), self.of(stage.corpus), stage.phase, masking, stage.seed, stage.precision]
            case Word2Vec():
                return self._vectors(stage, [self._vector_titles(stage), stage.epochs])
            case NgramVectors():
                own = [self._vector_titles(stage), self.earlier["vector_epochs"], self.of(stage.encoder)]
                return self._vectors(stage, own)
            case ElmoVectors():
                return self._vectors(stage, [self.of(stage.words), stage.recipe])
            case Search():
                _, recipe, settings = stage.space.identity()
                return [*self._teachers(stage.teachers), recipe, settings, stage.space.dimensions]
            case Folds():
                return [*self._teachers(stage.teachers), self._winner(stage), stage.count]
            case SoftLabels():
                return self._labels(stage)
            case training.SpanStudent():
                keys = [self.of(stage.folds), self.of(stage.labels)]
                return [*keys, stage.recipe, stage.distill, *self._needs(stage.needs)]
            case linking.Cleaning():
                return [self.of(stage.folds), stage.share]
            case linking.LinkStudent():
                recipe = stage.recipe_after(self._winner(stage.folds))
                return [self.of(stage.cleaning), self.of(stage.labels), recipe, self.config.distill]
        return None


@dataclass(frozen=True)
class _AsIfAdopted(Run):
    old_keys: Mapping[str, str]

    def locate(self, name: str, key: str) -> Folder:
        old = super().locate(name, self.old_keys.get(key, key))
        return old if key_in(old) else super().locate(name, key)


def adopt(run: Run, stages: Sequence[AnyStage], config: RunConfig, write: bool) -> Run:
    """Give the current key to each stored stage that an earlier release made for one of `stages`."""
    old, marker = _OldKeys(run, config), Marker(**run.marker)
    marker["stages"] = dict(marker["stages"])
    for stage in (stage for stage in stages if stage.version == 1):
        try:
            if (inputs := old.inputs(stage)) is None:
                continue
        except (KeyError, FileNotFoundError):
            continue
        key = old.keys[stage.key] = old_digest(inputs)
        if marker["stages"].get(stage.name) == key:
            marker["stages"][stage.name] = stage.key
        if write and key_in(folder := run.locate(stage.name, key)) == key:
            if folder.has(MANIFEST):
                folder.write_json(MANIFEST, folder.read_json(MANIFEST) | {"key": stage.key, "parts": stage.parts})
            if folder != run.folder / stage.name:
                move(run.folder, f"{ASIDE}/{stage.name}/{key}", f"{ASIDE}/{stage.name}/{stage.key}")
                folder = run.folder / ASIDE / stage.name / stage.key
            folder.write_json(STARTED, stage.key)
    if not write:
        return _AsIfAdopted(run.folder, marker, old.keys)
    run.folder.write_json(MARKER, marker)
    return Run(run.folder, marker)
