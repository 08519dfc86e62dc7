"""The linking peer: a plain cross-encoder that scores the marked text beside each candidate, and beside NIL."""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from benchmarks.common import DEVICE, DTYPE
from nersys.inference.linking.candidates import Finder, Question
from nersys.inference.linking.documents import NIL, Document
from nersys.training.device import autocast, keep_freed_memory

MENTIONS_A_STEP, LR = 8, 1e-4


class CrossEncoder:
    def __init__(self, name: str, finder: Finder, context: int, tokens: int) -> None:
        """It reads `context` characters on each side of the mention, and `tokens` in all."""
        torch.manual_seed(0)
        self.finder, self.context, self.tokens = finder, context, tokens
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.model = AutoModelForSequenceClassification.from_pretrained(name, num_labels=1).to(DEVICE)

    def _pairs(self, question: Question) -> list[tuple[str, str]]:
        text, start, end, candidates, _ = question
        marked = f"{text[max(0, start - self.context) : start]} # {question.mention} # {text[end : end + self.context]}"
        entities = [
            " ".join([entry.name, *entry.types, entry.description[: 6 * self.tokens]]) for entry, _ in candidates
        ]
        return [(marked, entity) for entity in ("none", *entities)]

    def _encode(self, questions: Sequence[Question]) -> list[dict[str, list[int]]]:
        texts, entities = zip(*(pair for question in questions for pair in self._pairs(question)), strict=True)
        found = self.tokenizer(list(texts), list(entities), truncation=True, max_length=self.tokens)
        return [{name: found[name][i] for name in ("input_ids", "token_type_ids")} for i in range(len(texts))]

    def _logits(self, pairs: Sequence[dict[str, list[int]]]) -> torch.Tensor:
        order = np.argsort([len(pair["input_ids"]) for pair in pairs])
        parts = [self.tokenizer.pad([pairs[i] for i in part], return_tensors="pt") for part in np.array_split(order, 3)]
        with autocast(DEVICE, DTYPE):
            return torch.cat([self.model(**part.to(DEVICE)).logits[:, 0] for part in parts])[np.argsort(order)].float()

    def train(self, documents: Sequence[Document], seconds: float) -> float:
        """A softmax over each mention's options, until the processor time is up. Gives the epochs."""
        keep_freed_memory()
        examples = [
            (question, next((i for i, (entry, _) in enumerate(question.candidates, 1) if entry.id == span.label), 0))
            for document in documents
            for question, span in zip(self.finder.questions(document), document.spans, strict=True)
            if question.candidates
        ]
        optimizer, rng = torch.optim.AdamW(self.model.train().parameters(), fused=True), random.Random(0)
        started, seen = time.process_time(), 0
        while (done := (time.process_time() - started) / seconds) < 1:
            if seen % len(examples) < MENTIONS_A_STEP:
                rng.shuffle(examples)
            batch = [examples[(seen + i) % len(examples)] for i in range(MENTIONS_A_STEP)]
            logits = self._logits(self._encode([q for q, _ in batch])).split([1 + len(q.candidates) for q, _ in batch])
            sum(-row.log_softmax(0)[gold] for row, (_, gold) in zip(logits, batch, strict=True)).backward()
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
            optimizer.param_groups[0]["lr"] = LR * min(done / 0.05, (1 - done) / 0.95)
            optimizer.step()
            optimizer.zero_grad()
            seen += MENTIONS_A_STEP
        self.model.eval()
        return seen / len(examples)

    @torch.no_grad()
    def in_torch(self, feed: dict[str, Any]) -> np.ndarray:
        return self.model(**{name: torch.from_numpy(ids).to(DEVICE) for name, ids in feed.items()}).logits.cpu().numpy()

    def answers(self, documents: Sequence[Document], run: Callable[[dict[str, Any]], np.ndarray]) -> list[list[str]]:
        """Pairs run in batches of one length, so there is no padding."""
        questions = [self.finder.questions(document) for document in documents]
        pairs = self._encode([question for text in questions for question in text])
        lengths, logits = np.array([len(pair["input_ids"]) for pair in pairs]), np.zeros(len(pairs))
        for length in np.unique(lengths):
            rows = np.flatnonzero(lengths == length)
            for part in np.array_split(rows, -(-len(rows) // 16)):
                logits[part] = run({name: np.array([pairs[i][name] for i in part]) for name in pairs[0]})[:, 0]
        scores = iter(logits)

        def answer(question: Question) -> str:
            return max([NIL, *(entry.id for entry, _ in question.candidates)], key=lambda _: next(scores))

        return [[answer(question) for question in text] for text in questions]
