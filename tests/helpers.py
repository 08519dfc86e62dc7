"""Tiny models and settings that the tests share."""

import json

import torch

from nersys.config.loading import override
from nersys.data.decoding import Decoder
from nersys.ner.bodies.base import Features
from nersys.ner.config import Config
from nersys.ner.model import SpanModel
from nersys.ner.schema import Schema
from nersys.ner.task import SpanTask, gold_shards
from nersys.sample.generate import make_titles

TITLES = make_titles(400, seed=7)
LABELS = sorted({span.label for record in TITLES for span in record.spans})
SCHEMA = Schema(LABELS, window=64, max_width=12)
PLAIN = {"poly": [], "rdrop.weight": 0, "attack.type": "none", "awp.gate": "never"}
COMPACT = {
    "body": {"type": "compact", "width": 32, "dilations": [1, 2], "bigram_buckets": 2048, "bigram_size": 8},
    "head": {"type": "two_step", "size": 16},
}
NGRAM = {"body": {"type": "ngram", "width": 32, "vector_size": 8, "dropout": 0.05}, "head": COMPACT["head"]}
ENCODER = {"body": {"type": "encoder", "lstm_layers": 1, "dropout": 0.0}, "head": {"type": "global_pointer", "size": 8}}
# A whole run in a minute or two.
TINY_RUN = {
    "data.shard_titles": 128,
    "pretrain.dapt": {"epochs": 2, "batch_size": 16, "encoder_lr": 3e-3, "evaluations": 2},
    "pretrain.tapt": {"epochs": 1, "batch_size": 16, "encoder_lr": 1e-3, "evaluations": 1},
    "train": {**ENCODER, "epochs": 6, "lr": 2e-2, "encoder_lr": 1e-2, "evaluations": 3, "batch_size": 16},
    "train.head.type": "two_step",
    "train.attack.type": "fgm",
    "train.attack.epsilon": 0.05,
    "train.awp.gate": "relative",
    "tune.trials": 2,
    "train.min_steps": 0,
    "student.min_steps": 0,
    "folds": 2,
    "resources.parallel": 1,  # each further worker takes seconds to import torch
    "student": {**COMPACT, "epochs": 6, "lr": 1e-2, "batch_size": 16, "evaluations": 2},
}


def recipe(*layers):
    config = Config()
    for layer in layers:
        config = override(config, {"train": layer})
    return config.train


def span_task(pretrained, recipe, train=TITLES[:64], dev=TITLES[:64], features=None, seed=0):
    torch.manual_seed(seed)
    model = SpanModel.start(recipe, SCHEMA, pretrained, [record.text for record in train] * 2, features)
    return SpanTask(model, gold_shards(model, train), dev, Decoder(0.4), 0, features or Features())


def write_jsonl(path, records):
    lines = [{"text": text, "entities": [span._asdict() for span in spans]} for text, spans, *_ in records]
    path.write_text("".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines), "utf-8")
    return str(path)


def flags(files):
    return ["--preset", "quick", *(str(part) for name, path in files.items() for part in (f"--{name}", path))]
