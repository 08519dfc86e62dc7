"""MLM titles a second through Ray Data and DeepSpeed against transformers' Trainer: same encoder, tokens and batch."""

from __future__ import annotations

import tempfile
from functools import partial
from typing import Any

import torch
from transformers import (
    AutoModelForMaskedLM,
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    TrainerCallback,
    TrainingArguments,
)
from transformers import Trainer as HfTrainer

from benchmarks.common import DEVICE, DTYPE, RESOURCES, encoder, now, parser, report, titles, utilisation
from nersys.cluster.corpus import build_corpus
from nersys.cluster.launch import run_jobs
from nersys.cluster.resources import Resources
from nersys.cluster.runtime import connect
from nersys.cluster.worker import Worker
from nersys.cluster.zero import ZeroEngine
from nersys.config.schema import PretrainConfig, PretrainPhase
from nersys.data.corpus import Corpus
from nersys.ner.inputs import RawTitles
from nersys.nn.pretrained import Pretrained
from nersys.pretrain.task import MaskedLm, MlmTask
from nersys.storage import Folder
from nersys.training.loop import Trainer


def timed_epoch(pretrained: Pretrained, corpus: Corpus, phase: PretrainPhase, worker: Worker) -> float:
    """Seconds for one epoch, after a step to warm up."""
    task = MlmTask(MaskedLm(pretrained), corpus.shards(), ["华为"], PretrainConfig(), phase.batch_size, 128, seed=0)
    trainer = Trainer(task, ZeroEngine(task.model.to(worker.device), phase, worker.dtype, stage=1), phase, seed=0)
    trainer.compute_gradients(next(task.batches(0)))
    trainer.engine.step()
    started, steps = now(), trainer.run()
    for _ in range(task.steps_per_epoch()):
        next(steps)
    return now() - started


def ours(pretrained: Pretrained, texts: list[str], batch_size: int) -> float:
    phase = PretrainPhase(epochs=2, batch_size=batch_size, encoder_lr=1e-4, evaluations=1)
    with tempfile.TemporaryDirectory() as scratch, connect():
        folder = Folder.at(scratch)
        raw = RawTitles.write(texts, set(), folder / "raw")
        corpus = Corpus(
            folder / "out", build_corpus(raw.folder, raw.count, len(texts), pretrained.tokenizer(), folder / "out")
        )
        slot = Resources.of_cluster(RESOURCES.model_copy(update={"pretrain_workers": 1})).pretraining()
        job = partial(timed_epoch, pretrained, corpus, phase)
        return sum(corpus.sizes.values()) / float(run_jobs([job], slot, folder, group=True)[0])


def theirs(pretrained: Pretrained, texts: list[str], batch_size: int, **options: Any) -> float:
    tokenizer, path = pretrained.tokenizer(), pretrained.folder.path
    fast = AutoTokenizer.from_pretrained(path)
    rows = [
        {"input_ids": [fast.cls_token_id, *tokenizer.encode([text[:128]]).ids.tolist(), fast.sep_token_id]}
        for text in texts
    ]
    steps, ends = len(rows) // batch_size, []

    class Clock(TrainerCallback):
        def on_step_end(self, *args: Any, **kwargs: Any) -> None:
            ends.append(now())

    with tempfile.TemporaryDirectory() as scratch:
        settings = TrainingArguments(
            scratch,
            per_device_train_batch_size=batch_size,
            max_steps=steps + 1,
            bf16=DTYPE is torch.bfloat16,
            fp16=DTYPE is torch.float16,
            use_cpu=DEVICE.type == "cpu",
            save_strategy="no",
            disable_tqdm=True,
            **options,
        )
        model = AutoModelForMaskedLM.from_pretrained(path)
        HfTrainer(model, settings, DataCollatorForLanguageModeling(fast), rows, callbacks=[Clock()]).train()
    return steps * batch_size / (ends[-1] - ends[0])


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--layers", type=int, help="cut the encoder")
    arguments.add_argument("--batch", type=int, default=64)
    arguments.add_argument("--steps", type=int, default=8)
    args = arguments.parse_args()
    pretrained, texts = encoder(args.work, args.layers), titles(args.data, args.batch * args.steps)
    fastest = {
        "train_sampling_strategy": "group_by_length",
        "optim": "adamw_torch_fused",
        "torch_compile": DEVICE.type == "cuda",
    }
    rates = {
        "nersys": ours(pretrained, texts, args.batch),
        "Trainer": theirs(pretrained, texts, args.batch),
        "Trainer, speed options on": theirs(pretrained, texts, args.batch, **fastest),
    }
    parameters = sum(p.numel() for p in pretrained.masked_lm().base_model.encoder.parameters())
    flops = 6 * parameters * (sum(map(len, texts)) / len(texts) + 2)
    rows = [
        [name, f"{rate:.1f}", f"{rates['nersys'] / rate:.2f}x", utilisation(rate * flops)]
        for name, rate in rates.items()
    ]
    report([["System", "Titles/s", "nersys is faster by", "FLOPs utilisation"], *rows])


if __name__ == "__main__":
    main()
