"""F1 of the exported model against fine-tuned BERT-base, and against the same network trained on gold labels alone."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import torch

import nersys
from benchmarks import bert_peer
from benchmarks.common import DEVICE, DTYPE, RESOURCES, features, paired, parser, report, unlabeled_in
from nersys.data.decoding import Decoder
from nersys.data.scoring import title_counts
from nersys.formats.reading import read_records
from nersys.inference.bundle import read_description
from nersys.ner.config import Recipe
from nersys.ner.model import SpanModel
from nersys.ner.task import SpanTask, gold_shards
from nersys.nn.pretrained import Pretrained
from nersys.storage import Folder
from nersys.training.device import keep_freed_memory

GOLD_EPOCHS = 4  # on JD's dev titles it overfits from there on


def gold_only(run: Path, decoder: Decoder, out: Path) -> SpanModel:
    """The run's student, trained again without its teachers."""
    if not (out / "network.json").exists():
        keep_freed_memory()
        torch.manual_seed(0)
        student = SpanModel.load(Folder.at(run / "student/network"))
        recipe = Recipe(**{**student.recipe.model_dump(), "epochs": GOLD_EPOCHS, "evaluations": GOLD_EPOCHS})
        train, dev = (read_records(str(run / f"data/{name}.jsonl")) for name in ("train", "dev"))
        base = Pretrained(Folder.at(run / "pretrain/base/encoder"))
        texts = [record.text for record in train]
        model = SpanModel.start(recipe, student.schema, base, texts, features(run)).to(DEVICE)
        list(SpanTask(model, gold_shards(model, train), dev, decoder, 0).trainer(DTYPE).run())
        model.save(Folder.at(out))
    return SpanModel.load(Folder.at(out))


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--preset", default="cpu")
    arguments.add_argument("--suffix", default="", help="of the dev and test files, such as _unseen")
    arguments.add_argument("--final", action="store_true", help="score test as well as dev")
    arguments.add_argument("--no-peer", action="store_true", help="leave out BERT-base, which takes hours on a CPU")
    args = arguments.parse_args()
    files = {split: args.data / f"{split}{args.suffix}.txt" for split in ("dev", "test")}
    run = args.work / args.preset
    if not (run / "summary.json").exists():
        given = {"dev": files["dev"], "unlabeled": unlabeled_in(args.data)}
        precision = {"resources.precision": RESOURCES.precision}
        nersys.fit(args.data / "train.txt", run, preset=args.preset, overrides=precision, **given)
    decoder = Decoder(read_description(Folder.at(run / "model"))["decoder"]["threshold"])
    plain = gold_only(run, decoder, args.work / f"{args.preset}-gold-only")
    peer = None if args.no_peer else bert_peer.Peer(bert_peer.train(args.data, args.work))
    systems = {
        **({"BERT-base": partial(peer.predict, run=peer.in_torch)} if peer else {}),
        "student, gold alone": lambda texts: decoder(plain.find(texts, decoder.threshold)).to_spans(
            len(texts), plain.schema.labels
        ),
        f"nersys, {args.preset}": nersys.load(run / "model").spans,
    }
    rows, first = [["System", "Split", "F1", "Against the first", "Paired 95% interval"]], next(iter(systems))
    for split in ("dev", "test") if args.final else ("dev",):
        records = read_records(str(files[split]))
        gold, texts = [record.spans for record in records], [record.text for record in records]
        counts = {name: title_counts(gold, predict(texts)) for name, predict in systems.items()}
        rows += [[name, split, *paired(ours, counts[first])] for name, ours in counts.items()]
    report(rows)


if __name__ == "__main__":
    main()
