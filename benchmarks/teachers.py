"""What the encoder's states and pretraining add to one teacher of the `cpu` preset, over several seeds."""

from __future__ import annotations

import statistics

import torch

from benchmarks.common import DEVICE, DTYPE, features, now, parser, report
from nersys.config.loading import override, preset_config
from nersys.data.decoding import Decoder
from nersys.formats.reading import read_records
from nersys.ner.config import Config
from nersys.ner.schema import Schema
from nersys.ner.task import teacher_task
from nersys.nn.pretrained import Pretrained
from nersys.training.device import keep_freed_memory

VARIANTS = {"Neither": {"body.type": "ngram"}, "States": {"body.mlm.epochs": 0}, "States and pretraining": {}}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--titles", type=int, default=1000)
    arguments.add_argument("--seeds", type=int, default=3)
    arguments.add_argument("--variants", nargs="+", choices=list(VARIANTS), default=list(VARIANTS))
    arguments.add_argument("--suffix", default="", help="of the dev file, such as _unseen")
    args = arguments.parse_args()
    keep_freed_memory()
    config, shared = override(preset_config("cpu", Config()), {"train.evaluations": 1}), features(args.work / "cpu")
    train = read_records(str(args.data / "train.txt"))[: args.titles]
    dev = read_records(str(args.data / f"dev{args.suffix}.txt"))
    schema = Schema(sorted({span.label for record in train for span in record.spans}), 128, 16)
    rows = [["Teacher", "Dev F1, mean", "Each seed", "Seconds"]]
    for name in args.variants:
        recipe, scores, started = override(config, {"train": VARIANTS[name]}).train, [], now()
        for seed in range(args.seeds):
            torch.manual_seed(seed)
            encoder, decoder = Pretrained(shared.encoder), Decoder(config.threshold)
            task = teacher_task(schema, decoder, shared, recipe, encoder, train, dev, seed)
            task.model.to(DEVICE)
            scores.append(100 * list(task.trainer(DTYPE).run())[-1]["f1"])
        each, took = ", ".join(f"{score:.2f}" for score in scores), (now() - started) / args.seeds
        rows.append([name, f"{statistics.mean(scores):.2f}", each, f"{took:.0f}"])
    report(rows)


if __name__ == "__main__":
    main()
