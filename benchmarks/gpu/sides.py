"""What is timed. Each side is a generator that works a little, and yields the number of titles that it got through.

The `transformers` loops take batches as they come, or else are `tuned` with all that needs no new code: titles grouped
by length, the fused optimizer and, for tagging, 16-bit weights.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn
from transformers import AutoModelForMaskedLM, AutoModelForTokenClassification, AutoTokenizer
from transformers import DataCollatorForLanguageModeling as Collator

from benchmarks.bert_peer import pad
from benchmarks.common import DEVICE, DTYPE
from benchmarks.finetuning import Plain
from benchmarks.gpu.world import LABELS, SCHEMA, World
from nersys.config.loading import override
from nersys.config.schema import PretrainConfig, PretrainPhase
from nersys.data.batching import Examples, Shards, group_by_length
from nersys.data.decoding import Decoder
from nersys.data.spans import Ints, Span
from nersys.formats.tags import spans_to_tags, tags_to_spans
from nersys.ner.config import Config, Recipe
from nersys.ner.model import SpanModel
from nersys.ner.task import SpanTask, gold_shards
from nersys.pretrain.task import MaskedLm, MlmTask
from nersys.training.device import autocast, inference
from nersys.training.engine import TorchEngine
from nersys.training.loop import Trainer

type Side = Iterator[int]
type Tagger = Callable[[Sequence[str]], list[list[Span]]]

ENDLESS = {"epochs": 1000, "evaluations": 1}
FULL_RECIPE = override(Config(), {"train": {**ENDLESS, "rdrop.start": 0, "awp.deadline": 0, "cuda_graphs": True}}).train
_MLM = PretrainPhase(**ENDLESS, encoder_lr=1e-4)
_TAGS = ["O", *(f"{part}-{label}" for label in LABELS for part in "BI")]
_TAGGING_BATCH, _TAGGER_BATCH, _TAGGER_LR = 256, 64, 1e-4


def _batches(world: World, size: int, tuned: bool) -> Iterator[Ints]:
    lengths = np.array([len(text) * tuned for text in world.texts])
    return itertools.cycle(group_by_length(lengths, size, np.random.default_rng(0)))


def _rounds(world: World, steps: Iterator[object], batch_size: int) -> Side:
    while True:
        yield batch_size * len(list(itertools.islice(steps, world.steps)))


def _loop(
    model: nn.Module, backward: Callable[[Ints, Any], None], batches: Iterator[Ints], lr: float, tuned: bool
) -> Iterator[None]:
    optimizer = torch.optim.AdamW(model.train().parameters(), lr, fused=tuned or None)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 0.03, total_iters=30)
    scaler = torch.amp.GradScaler(DEVICE.type, enabled=DTYPE is torch.float16)
    for batch in batches:
        backward(batch, scaler)
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        schedule.step()
        optimizer.zero_grad()
        yield


def _backward(model: nn.Module, inputs: dict[str, torch.Tensor], scaler: Any) -> None:
    with autocast(DEVICE, DTYPE):
        loss = model(**{name: tensor.to(DEVICE, non_blocking=True) for name, tensor in inputs.items()}).loss
    scaler.scale(loss).backward()


def span_task(world: World, recipe: Recipe, device: torch.device = DEVICE) -> SpanTask:
    torch.manual_seed(0)
    model = SpanModel.start(recipe, SCHEMA, world.pretrained, []).to(device)
    return SpanTask(model, gold_shards(model, world.records), world.records[:1], Decoder(0.4), 0)


def our_mlm(world: World) -> Side:
    shards = Shards.of(Examples(world.pretrained.tokenizer().encode(world.texts)))
    task = MlmTask(
        MaskedLm(world.pretrained), shards, world.texts[:1], PretrainConfig(), _MLM.batch_size, SCHEMA.window, 0
    )
    trainer = Trainer(task, TorchEngine(task.model.to(DEVICE), _MLM, DTYPE), _MLM, 0)
    return _rounds(world, trainer.run(), _MLM.batch_size)


def their_mlm(world: World, tuned: bool) -> Side:
    """Its batches are masked beforehand, as a loader with enough workers would have them ready."""
    path = world.pretrained.folder.path
    model, tokenizer = AutoModelForMaskedLM.from_pretrained(path).to(DEVICE), AutoTokenizer.from_pretrained(path)
    ids, collate, texts = [], Collator(tokenizer), world.texts
    for rows in itertools.islice(_batches(world, _MLM.batch_size, tuned), -(-len(texts) // _MLM.batch_size)):
        ids.append(collate([{"input_ids": row} for row in tokenizer([texts[i] for i in rows])["input_ids"]]))
    steps = _loop(model, lambda batch, scaler: _backward(model, batch, scaler), itertools.cycle(ids), 1e-4, tuned)
    return _rounds(world, steps, _MLM.batch_size)


def our_finetuning(world: World) -> Side:
    return _rounds(world, span_task(world, FULL_RECIPE).trainer(DTYPE).run(), FULL_RECIPE.batch_size)


def their_finetuning(world: World, tuned: bool) -> Side:
    model, size = Plain(world.pretrained, LABELS).to(DEVICE), FULL_RECIPE.batch_size

    def backward(rows: Ints, scaler: Any) -> None:
        model.step([world.records[i] for i in rows], FULL_RECIPE, scaler.scale)

    return _rounds(world, _loop(model, backward, _batches(world, size, tuned), FULL_RECIPE.encoder_lr, tuned), size)


def our_tagger(world: World, steps: int) -> Tagger:
    """An encoder student, in the code with which teachers label a corpus."""
    settings = {"epochs": 0, "min_steps": steps, "evaluations": 1, "encoder_lr": _TAGGER_LR, "lr": 2e-3}
    task = span_task(world, override(Config(), {"student": {**settings, "batch_size": _TAGGER_BATCH}}).student)
    list(task.trainer(DTYPE).run())

    def tag(texts: Sequence[str]) -> list[list[Span]]:
        with inference(task.model, DTYPE):
            return task.decoder(task.model.find(texts, task.decoder.threshold)).to_spans(len(texts), LABELS)

    return tag


def their_trained_tagger(world: World, steps: int) -> Any:
    path = world.pretrained.folder.path
    model = AutoModelForTokenClassification.from_pretrained(path, id2label=dict(enumerate(_TAGS))).to(DEVICE)
    tokenizer, index = AutoTokenizer.from_pretrained(path), {tag: i for i, tag in enumerate(_TAGS)}

    def backward(rows: Ints, scaler: Any) -> None:
        records = [world.records[i] for i in rows]
        tags = [[-100, *map(index.get, spans_to_tags(len(r.text), r.spans, "bio")), -100] for r in records]
        ids = pad(tokenizer([record.text for record in records])["input_ids"], 0)
        _backward(model, {"input_ids": ids, "attention_mask": ids > 0, "labels": pad(tags, -100)}, scaler)

    list(itertools.islice(_loop(model, backward, _batches(world, _TAGGER_BATCH, True), _TAGGER_LR, True), steps))
    return model.eval()


def their_tagger(world: World, model: Any, tuned: bool) -> Tagger:
    tokenizer = AutoTokenizer.from_pretrained(world.pretrained.folder.path)

    def tag(texts: Sequence[str]) -> list[list[Span]]:
        order, found = sorted(range(len(texts)), key=lambda i: len(texts[i]) * tuned), {}
        for rows in itertools.batched(order, _TAGGING_BATCH):
            inputs = tokenizer([texts[i] for i in rows], padding=True, return_tensors="np")
            with torch.no_grad(), autocast(DEVICE, torch.float32 if tuned else DTYPE):
                logits = model(**{name: torch.from_numpy(array).to(DEVICE) for name, array in inputs.items()}).logits
            for i, best in zip(rows, logits.argmax(dim=-1).tolist(), strict=True):
                found[i] = tags_to_spans([_TAGS[tag] for tag in best[1 : len(texts[i]) + 1]])[0]
        return [found[i] for i in range(len(texts))]

    return tag


def tagging(tag: Tagger, texts: Sequence[str]) -> Side:
    while True:
        yield len(tag(texts))
