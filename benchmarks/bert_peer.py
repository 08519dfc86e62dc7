"""The peer: bert-base-chinese token classification on lower-cased characters, with BIO-constrained Viterbi.

python -m benchmarks.bert_peer DATA WORK      trains it once; the other benchmarks reuse it from WORK
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForTokenClassification, AutoTokenizer, get_linear_schedule_with_warmup

from benchmarks.common import DEVICE, DTYPE, ENCODER, parser
from nersys.cores import usable_cores
from nersys.data.batching import group_by_length
from nersys.data.spans import Span
from nersys.formats.reading import read_records
from nersys.formats.tags import spans_to_tags, tags_to_spans
from nersys.inference.sessions import onnxruntime  # imported there with its telemetry off
from nersys.training.device import autocast, keep_freed_memory

EPOCHS, BATCH, LR = 4, 32, 8e-5


def character_ids(vocabulary: dict[str, int], text: str) -> list[int]:
    tokens = ["[CLS]", *("[unused1]" if char.isspace() else char.lower() for char in text[:510]), "[SEP]"]
    return [vocabulary.get(token, vocabulary["[UNK]"]) for token in tokens]


def pad(rows: Sequence[list[int]], value: int) -> torch.Tensor:
    return torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], True, value).to(DEVICE)


def train(data: Path, work: Path, epochs: int = EPOCHS) -> Path:
    out = work / ("peer" if epochs else "untrained-peer")
    if (out / "model.safetensors").exists():
        return out
    keep_freed_memory()
    torch.manual_seed(0)
    records = read_records(str(data / "train.txt"))
    tags = ["O", *(f"{p}-{label}" for label in sorted({s.label for r in records for s in r.spans}) for p in "BI")]
    tokenizer = AutoTokenizer.from_pretrained(ENCODER, do_lower_case=True)
    model = AutoModelForTokenClassification.from_pretrained(ENCODER, id2label=dict(enumerate(tags))).to(DEVICE).train()
    vocabulary = tokenizer.get_vocab()
    ids = [character_ids(vocabulary, record.text) for record in records]
    labels = [[-100, *map(tags.index, spans_to_tags(len(r.text), r.spans, "bio")[:510]), -100] for r in records]
    rng, lengths = np.random.default_rng(0), np.array([len(row) for row in ids])
    batches = [batch for _ in range(epochs) for batch in group_by_length(lengths, BATCH, rng)]
    head = {"params": list(model.classifier.parameters()), "lr": 10 * LR}
    optimizer = torch.optim.AdamW([{"params": list(model.bert.parameters())}, head], LR, weight_decay=0.01, fused=True)
    schedule = get_linear_schedule_with_warmup(optimizer, len(batches) // 10, len(batches))
    started = time.process_time()
    scaler = torch.amp.GradScaler(DEVICE.type, enabled=DTYPE is torch.float16)
    for step, batch in enumerate(batches):
        inputs = pad([ids[i] for i in batch], 0)
        with autocast(DEVICE, DTYPE):
            loss = model(inputs, attention_mask=inputs > 0, labels=pad([labels[i] for i in batch], -100)).loss
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        scaler.step(optimizer)
        scaler.update()
        schedule.step()
        optimizer.zero_grad()
        if step % 50 == 0 or step == len(batches) - 1:
            minutes = (time.process_time() - started) / 60
            print(
                f"peer: step {step + 1} of {len(batches)}, loss {loss.item():.3f}, {minutes:.1f} core-minutes",
                flush=True,
            )
    tokenizer.save_pretrained(out)
    model.save_pretrained(out)
    return out


class _Logits(torch.nn.Module):
    def __init__(self, model: Any, inputs: list[str]) -> None:
        super().__init__()
        self.model, self.inputs = model, inputs

    def forward(self, *tensors: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.inputs, tensors, strict=True))).logits


def onnx_session(model: Any, folder: Path, inputs: list[str]) -> Callable[[dict[str, np.ndarray]], np.ndarray]:
    """A BERT-base peer in ONNX Runtime: int8 on a CPU, and fp16 with the BERT fusions on a GPU."""
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    on_gpu = DEVICE.type == "cuda"
    plain, path = folder / "fp32.onnx", folder / ("fp16.onnx" if on_gpu else "int8.onnx")
    if not path.exists():
        folder.mkdir(exist_ok=True)
        model.cpu().set_attn_implementation("eager")
        example = tuple(torch.ones(2, 9, dtype=torch.long) for _ in inputs)
        axes = {name: {0: "batch", 1: "length"} for name in inputs}
        module = _Logits(model, inputs).eval()
        torch.onnx.export(module, example, plain, input_names=inputs, dynamic_axes=axes, dynamo=False)
        if on_gpu:
            fused = optimize_model(str(plain), "bert", 12, 768, opt_level=0)
            fused.model.opset_import.add(domain="com.microsoft", version=1)
            fused.convert_float_to_float16(keep_io_types=True)
            fused.save_model_to_file(str(path))
        else:
            quantize_dynamic(plain, path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()
    # On a CPU, the BERT optimizer's fusions and SkipLayerNormalization make this model slower.
    provider, slower = ("CUDAExecutionProvider", []) if on_gpu else ("CPUExecutionProvider", ["SkipLayerNormFusion"])
    session = onnxruntime.InferenceSession(path, options, [provider], disabled_optimizers=slower)
    return lambda feed: session.run(None, feed)[0]


class Peer:
    """The trained peer, text in and spans out."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.model = AutoModelForTokenClassification.from_pretrained(folder).eval()
        self.vocabulary = AutoTokenizer.from_pretrained(folder).get_vocab()
        self.tags = [self.model.config.id2label[i] for i in range(self.model.config.num_labels)]

    def viterbi(self, logits: np.ndarray) -> list[Span]:
        """Tags are O, B-a, I-a, B-b, ...: an I may follow only its own B or I, and the others may follow anything."""
        score = np.where((np.arange(len(self.tags)) % 2 == 0) & (np.arange(len(self.tags)) > 0), -np.inf, logits[0])
        scores = [score]
        for emission in logits[1:]:
            following = np.full_like(score, score.max())
            following[2::2] = np.maximum(score[1::2], score[2::2])
            scores.append(score := following + emission)
        path = [int(score.argmax())]
        for score in reversed(scores[:-1]):
            tag = path[-1]
            path.append(tag - int(score[tag - 1] > score[tag]) if tag and tag % 2 == 0 else int(score.argmax()))
        return tags_to_spans([self.tags[tag] for tag in reversed(path)])[0]

    def predict(self, texts: Sequence[str], run: Callable[[np.ndarray], Any], batch: int = 16) -> list[list[Span]]:
        """Batches hold titles of one length, so there is no padding."""
        by_length: dict[int, list[int]] = {}
        for i, text in enumerate(texts):
            by_length.setdefault(len(text), []).append(i)
        spans: list[list[Span]] = [[] for _ in texts]
        for length, members in sorted(by_length.items()):
            for start in range(0, len(members) if length else 0, batch):
                rows = members[start : start + batch]
                logits = run(np.array([character_ids(self.vocabulary, texts[i]) for i in rows]))
                for i, row in zip(rows, logits, strict=True):
                    spans[i] = self.viterbi(row[1:-1])
        return spans

    @torch.no_grad()
    def in_torch(self, ids: np.ndarray) -> np.ndarray:
        with autocast(DEVICE, DTYPE):
            return self.model.to(DEVICE)(torch.from_numpy(ids).to(DEVICE)).logits.float().cpu().numpy()


if __name__ == "__main__":
    args = parser(__doc__).parse_args()
    train(args.data, args.work)
