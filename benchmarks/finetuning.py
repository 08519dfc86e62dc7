"""Fine-tuning with R-Drop, FGM and AWP against a plain PyTorch transcription: random batches, dense span logits."""

from __future__ import annotations

import multiprocessing
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AutoModel, get_cosine_schedule_with_warmup

from benchmarks.bert_peer import pad
from benchmarks.common import DEVICE, DTYPE, encoder, now, paired, parser, report, utilisation
from nersys.config.loading import override, parse_override
from nersys.cores import usable_cores
from nersys.data.decoding import Decoder
from nersys.data.scoring import title_counts
from nersys.data.spans import Ints, Record, SpanTable
from nersys.formats.reading import read_records
from nersys.ner.config import Config, Recipe
from nersys.ner.model import SpanModel
from nersys.ner.schema import Schema
from nersys.ner.task import SpanTask, gold_shards
from nersys.nn.heads import rope
from nersys.nn.pretrained import Pretrained
from nersys.training.device import autocast, inference, keep_freed_memory


class Plain(nn.Module):
    def __init__(self, pretrained: Pretrained, labels: list[str]) -> None:
        super().__init__()
        self.labels, self.tokenizer = labels, pretrained.tokenizer()
        self.bert = AutoModel.from_pretrained(pretrained.folder.path, add_pooling_layer=False)
        width = self.bert.config.hidden_size
        self.lstm = nn.LSTM(width, width // 2, 2, batch_first=True, bidirectional=True)
        self.project = nn.Linear(width, (len(labels) + 1) * 128)
        self.prior = nn.Parameter(F.pad(torch.full((len(labels),), -6.0), (1, 0)))

    def forward(self, records: Sequence[Record]) -> tuple[Tensor, Tensor]:
        """Log-probabilities [batch, start, end, classes], and which spans are valid."""
        first, last = self.bert.config.boundary_token_ids
        ids = pad([[first, *self.tokenizer.encode([record.text]).ids.tolist(), last] for record in records], 0)
        hidden = self.bert(ids, attention_mask=ids > 0).last_hidden_state[:, 1:-1]
        hidden = F.dropout(hidden + self.lstm(hidden.to(DTYPE))[0], 0.5, self.training)
        query, key = self.project(hidden).view(*hidden.shape[:2], -1, 128).transpose(1, 2).chunk(2, dim=-1)
        logits = torch.einsum("bcid,bcjd->bijc", rope(query), rope(key)).float() / 8 + self.prior
        inside = ids[:, 2:] > 0
        return logits.log_softmax(dim=-1), (inside[:, :, None] & inside[:, None, :]).triu()

    def loss(self, records: Sequence[Record], recipe: Recipe) -> Tensor:
        with autocast(DEVICE, DTYPE):
            (p, valid), (q, _) = self(records), self(records)
        target, gold = torch.zeros(valid.shape, dtype=torch.long), SpanTable.from_records(records, self.labels)
        target.numpy()[gold.row, gold.start, gold.end - 1] = gold.label + 1
        p, q, target = p[valid], q[valid], target.to(DEVICE)[valid]
        right = torch.cat([p.gather(1, target[:, None]), q.gather(1, target[:, None])])
        poly = -right + recipe.poly[0] * (1 - right.exp()) + recipe.poly[1] * (1 - right.exp()) ** 2
        kl = F.kl_div(p, q, reduction="sum", log_target=True) + F.kl_div(q, p, reduction="sum", log_target=True)
        return (poly.sum() / 2 + recipe.rdrop.weight * kl / 2) / (64 * recipe.batch_size)

    def step(self, records: Sequence[Record], recipe: Recipe, scale: Callable[[Tensor], Tensor] = Tensor.clone) -> None:
        scale(self.loss(records, recipe)).backward()
        table, deltas = self.bert.embeddings.word_embeddings.weight, {}
        for weight in (p for p in self.parameters() if p.ndim > 1):
            bound = recipe.awp.size * weight.data.abs()
            deltas[weight] = (
                recipe.awp.step_size * weight.grad * weight.data.norm() / (weight.grad.norm() + 1e-12)
            ).clamp(-bound, bound)
        for perturbation in ({table: recipe.attack.epsilon * table.grad / table.grad.norm()}, deltas):
            backups = {weight: weight.data.clone() for weight in perturbation}
            for weight, delta in perturbation.items():
                weight.data.add_(delta)
            scale(self.loss(records, recipe)).backward()
            for weight, backup in backups.items():
                weight.data = backup


def theirs(
    pretrained: Pretrained, schema: Schema, recipe: Recipe, train: list[Record], dev: list[Record]
) -> tuple[float, Ints]:
    torch.manual_seed(0)
    model = Plain(pretrained, schema.labels).to(DEVICE).train()
    rest = [p for name, p in model.named_parameters() if not name.startswith("bert.")]
    groups = [{"params": list(model.bert.parameters()), "lr": recipe.encoder_lr}, {"params": rest}]
    optimizer = torch.optim.AdamW(groups, recipe.lr, weight_decay=recipe.weight_decay)
    batches = torch.randperm(len(train)).split(recipe.batch_size)
    schedule = get_cosine_schedule_with_warmup(optimizer, len(batches) // 10, len(batches))
    started = now()
    for batch in batches:
        model.step([train[i] for i in batch], recipe)
        nn.utils.clip_grad_norm_(model.parameters(), recipe.clip)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    took, predicted = now() - started, []
    with inference(model, DTYPE):
        for record in dev:
            log_probs, valid = model([record])
            probs = log_probs[..., 1:].exp() * valid[..., None]
            found = [(0, i, j + 1, c, probs[0, i, j, c].item()) for _, i, j, c in (probs >= 0.4).nonzero().tolist()]
            predicted += Decoder(0.4)(SpanTable.of(found)).to_spans(1, schema.labels)
    return took, title_counts([record.spans for record in dev], predicted)


def ours(
    pretrained: Pretrained, schema: Schema, recipe: Recipe, train: list[Record], dev: list[Record]
) -> tuple[float, Ints]:
    keep_freed_memory()
    torch.manual_seed(0)
    model = SpanModel.start(recipe, schema, pretrained, []).to(DEVICE)
    task = SpanTask(model, gold_shards(model, train), dev[:1], Decoder(0.4), 0)
    started = now()
    list(task.trainer(DTYPE).run())
    took = now() - started
    with inference(model, DTYPE):
        return took, SpanTask(model, task.shards, dev, task.decoder, 0).dev_counts()


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--layers", type=int, help="cut the encoder")
    arguments.add_argument("--titles", type=int, default=96, help="one epoch over these; F1 needs several hundred")
    arguments.add_argument("--dev-titles", type=int, default=16)
    arguments.add_argument("--set", action="append", default=[], help="as for `nersys fit`, under train")
    args = arguments.parse_args()
    pretrained, everything = encoder(args.work, args.layers), read_records(str(args.data / "train.txt"))
    schema = Schema(sorted({span.label for record in everything for span in record.spans}), 128, 16)
    train, dev = everything[: args.titles], read_records(str(args.data / "dev.txt"))[: args.dev_titles]
    active = {"epochs": 1, "evaluations": 1, "rdrop.start": 0, "awp.deadline": 0}
    recipe = override(Config(), {"train": active, **dict(map(parse_override, args.set))}).train
    results = {}
    for name, side in (("nersys", ours), ("Plain PyTorch", theirs)):  # a process each, so that neither warms the other
        with ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn"), torch.set_num_threads, (usable_cores(),)
        ) as pool:
            results[name] = pool.submit(side, pretrained, schema, recipe, train, dev).result()
        print(f"{name}: {results[name][0]:.0f} s, dev F1 {paired(*2 * [results[name][1]])[0]}", flush=True)
    weights = sum(
        p.numel() for name, p in Plain(pretrained, schema.labels).named_parameters() if "embeddings" not in name
    )
    flops = 6 * weights * sum(len(record.text) + 2 for record in train)
    rows = [["System", "Titles/s", "nersys is faster by", "FLOPs utilisation", "Dev F1", "Gain", "Paired 95% interval"]]
    for (name, (took, counts)), passes in zip(results.items(), (4, 6), strict=True):
        speed = [f"{len(train) / took:.2f}", f"{took / results['nersys'][0]:.2f}x", utilisation(passes * flops / took)]
        rows.append([name, *speed, *paired(counts, results["Plain PyTorch"][1])])
    report(rows)


if __name__ == "__main__":
    main()
