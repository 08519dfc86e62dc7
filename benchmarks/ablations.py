"""The ladder of vectors under a BiLSTM-CRF, the lexicon models, and what each part of the recipe adds, on dev.

Each row is one teacher, trained on one core. Finished rows are kept in WORK, so the script resumes.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from benchmarks.common import DEVICE, DTYPE, encoder, paired, parser, report, titles, vector_kinds
from nersys.config.loading import override, preset_config
from nersys.config.schema import Optimization
from nersys.data.batching import Examples, Shards
from nersys.data.decoding import Decoder, learn_decoder
from nersys.data.scoring import title_counts
from nersys.data.spans import Ints, Record, SpanTable
from nersys.data.splits import keys_of
from nersys.data.tables import from_table
from nersys.data.tokenizer import title_key
from nersys.formats.reading import read_records
from nersys.formats.wordlists import read_words
from nersys.ner.bodies.base import Features
from nersys.ner.bodies.lstm.elmo import BiLmTask
from nersys.ner.config import Config
from nersys.ner.schema import Schema
from nersys.ner.task import teacher_task
from nersys.nn.pretrained import Pretrained
from nersys.pretrain.task import MaskedLm, MlmTask
from nersys.pretrain.vectors import Vectors
from nersys.storage import Folder
from nersys.training.device import inference, keep_freed_memory
from nersys.training.engine import TorchEngine
from nersys.training.loop import Trainer

BASE = override(preset_config("quick", Config()), {"train": {"epochs": 3, "min_steps": 0, "evaluations": 3}})
SMALL = {"head.type": "crf", "epochs": 8, "lr": 8e-3}
LADDER: dict[str, dict[str, Any]] = {
    "Random characters, digits and letters folded": {**SMALL, "body": {"type": "lstm", "vectors": "random"}},
    "word2vec characters, folded": {**SMALL, "body": {"type": "lstm", "vectors": "folded"}},
    "word2vec characters, digits and letters kept": {**SMALL, "body": {"type": "lstm", "vectors": "characters"}},
    "word2vec words": {**SMALL, "body": {"type": "lstm", "vectors": "words"}},
    "ELMo": {**SMALL, "body": {"type": "lstm", "vectors": "elmo"}},
    "BERT": {"head.type": "crf"},
    "FLAT": {**SMALL, "body.type": "flat", "lr": 4e-3},
    "Lattice LSTM": {**SMALL, "body.type": "lattice"},
}
ABLATIONS: dict[str, dict[str, Any]] = {
    "Plain": {},
    "DAPT": {},
    "TAPT": {},
    "Poly-2": {"poly": [2.5, 1.5]},
    "R-Drop": {"rdrop.weight": 0.4},
    "FGM": {"attack.type": "fgm"},
    "AWP": {"awp.gate": "relative"},
    "Token and entity masking": {"augment": {"token_mask": 0.03, "entity_mask": 0.03}},
    "Synonyms, entity dropping, AEDA": {"augment": {"synonyms": 0.05, "entity_drop": 0.05, "punctuation": 0.02}},
}


def pretrain(task: Any, config: Optimization) -> None:
    list(Trainer(task, TorchEngine(task.model.to(DEVICE), config, DTYPE), config, 0).run())


@dataclass
class Bench:
    work: Folder
    base: Pretrained
    schema: Schema
    train: Sequence[Record]
    scored: Sequence[Record]  # dev, and then as many other labelled titles, on which the overlap rules are learned
    unlabeled: Sequence[str]
    dictionaries: Sequence[Sequence[str]]

    def once(self, name: str, build: Callable[[Folder], object]) -> Folder:
        if not (out := self.work / name.replace(" ", "-")).has("seconds.json"):
            started = time.process_time()
            torch.manual_seed(0)
            build(out)
            out.write_json("seconds.json", time.process_time() - started)
        return out

    def vectors(self, kind: str) -> Folder:
        texts, config = [*(record.text for record in self.train), *self.unlabeled], BASE.vectors

        def elmo(out: Folder) -> None:
            pretrain(task := BiLmTask(Vectors.load(self.vectors("words")), texts, texts[:200], 64, 0), config.elmo)
            task.save(out)

        return self.once(
            kind, elmo if kind == "elmo" else lambda out: Vectors.skipgram(texts, kind, config.epochs, 0).save(out)
        )

    def adapted(self, name: str) -> Pretrained:
        """DAPT and TAPT each see three times as many titles as there are labelled ones."""
        texts = self.unlabeled[: 3 * len(self.train)] if name == "DAPT" else [record.text for record in self.train]
        config = getattr(BASE.pretrain, name.lower()).model_copy(update={"epochs": 3 * len(self.train) / len(texts)})

        def build(out: Folder) -> None:
            shards = Shards.of(Examples(self.base.tokenizer().encode(texts)))
            pretrain(
                task := MlmTask(MaskedLm(self.base), shards, texts[:32], BASE.pretrain, config.batch_size, 128, 0),
                config,
            )
            self.base.save_with(task.model.network, out)

        return Pretrained(self.once(f"{name} encoder", build))

    def candidates(self, name: str, settings: dict[str, Any]) -> tuple[SpanTable, float]:
        """What the row's last weights find, and the seconds that it took, without pretraining."""
        recipe = override(BASE, {"train": settings}).train
        vectors = {kind: self.vectors(kind) for kind in vector_kinds(recipe)}
        start = self.adapted(name) if name in ("DAPT", "TAPT") else self.base
        features, decoder = Features(vectors, self.dictionaries), Decoder(BASE.threshold)

        def build(out: Folder) -> None:
            task = teacher_task(self.schema, decoder, features, recipe, start, self.train, self.train[:100], 0)
            task.model.to(DEVICE)
            trainer = task.trainer(DTYPE)
            trainer.keep_best = False
            list(trainer.run())
            with inference(task.model, DTYPE):
                out.write_table("found.parquet", task.predictions(self.scored))

        out = self.once(name, build)
        return from_table(out.read_table("found.parquet"), self.schema.labels)[1], out.read_json("seconds.json")


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--titles", type=int, default=1000, help="labelled titles to train on")
    arguments.add_argument("--layers", type=int, default=1, help="of BERT")
    arguments.add_argument("--dict", type=Path, action="append", required=True, help="for FLAT and Lattice LSTM")
    args = arguments.parse_args()
    torch.set_num_threads(1)
    keep_freed_memory()
    records, dev = (read_records(str(args.data / f"{name}.txt")) for name in ("train", "dev"))
    schema, held_out = Schema(sorted({s.label for r in [*records, *dev] for s in r.spans}), 128, 16), keys_of(dev)
    records = [record for record in records if title_key(record.text) not in held_out]
    unlabeled = [text for text in dict.fromkeys(titles(args.data, 40_000)) if title_key(text) not in held_out]
    train, others = records[: args.titles], records[args.titles :][: len(dev)]
    work, lists = (
        Folder.at(args.work / f"ablations-{args.titles}-{args.layers}"),
        [read_words(str(f)) for f in args.dict],
    )
    bench = Bench(work, encoder(args.work, args.layers), schema, train, dev, unlabeled, lists)

    def counts(found: SpanTable, decoder: Decoder) -> Ints:
        return title_counts(
            [r.spans for r in dev], decoder(found[found.row < len(dev)]).to_spans(len(dev), schema.labels)
        )

    nms = Decoder(BASE.threshold)
    for table in (LADDER, ABLATIONS):
        rows, first = [["Teacher", "Dev F1", "Against the first row", "Paired 95% interval", "Seconds"]], None
        for name, settings in table.items():
            bench.scored = [*dev, *others] if name == "Plain" else dev
            found, spent = bench.candidates(name, settings)
            first = found if first is None else first
            rows.append([name, *paired(counts(found, nms), counts(first, nms)), f"{spent:.0f}"])
            print(*rows[-1], flush=True)
        if table is ABLATIONS:
            held = first[first.row >= len(dev)]
            gold, every = SpanTable.from_records(others, schema.labels), list(range(len(schema.labels)))
            rules = {
                "Overlap rules, learned": learn_decoder(held.moved(held.row - len(dev)), gold, BASE.threshold),
                "Overlap rules, all on": Decoder(BASE.threshold, longer=every, triples=True),
            }
            rows += [[name, *paired(counts(first, rule), counts(first, nms)), ""] for name, rule in rules.items()]
        report(rows)


if __name__ == "__main__":
    main()
