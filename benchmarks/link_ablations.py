"""What each part of the linking recipe adds, on dev. Each row is one small linker, trained on one core."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import Any

import torch

from benchmarks.common import DEVICE, DTYPE, paired, report
from benchmarks.linking import file_of, link_parser
from nersys.config.loading import override, preset_config
from nersys.data.spans import Ints
from nersys.data.splits import assign_folds, keys_of
from nersys.inference.linking.documents import Belief, Document, is_nil
from nersys.inference.linking.scoring import answer_counts, auc, roc
from nersys.inference.linking.verdicts import Verdict
from nersys.linking.cleaning import doubts
from nersys.linking.config import LinkConfig
from nersys.linking.inputs import KB_FILE, load_link_inputs
from nersys.linking.task import LinkData
from nersys.nn.pretrained import Pretrained, copy_checkpoint
from nersys.storage import Folder
from nersys.training.device import inference, keep_freed_memory

ROWS: dict[str, dict[str, Any]] = {
    "NIL as a candidate, both tasks": {},
    "NIL by threshold": {"nil.type": "threshold"},
    "NIL by classifier": {"nil.type": "classifier"},
    "Ranking alone trains the encoder": {"tasks": "rank"},
    "Typing alone trains the encoder": {"tasks": "type"},
    "FGM": {"attack.type": "fgm"},
    "PGD": {"attack.type": "pgd"},
    "Confident learning": {},
}


def main() -> None:
    arguments = link_parser(__doc__)
    arguments.add_argument("--texts", type=int, default=1500, help="to train on")
    arguments.add_argument("--layers", type=int, default=1)
    args = arguments.parse_args()
    torch.set_num_threads(1)
    keep_freed_memory()
    files = {"kb.files": [file_of(args.data, "kb")], **{f"data.{s}": file_of(args.data, s) for s in ("train", "dev")}}
    small = {"epochs": 2, "min_steps": 0, "evaluations": 1, "kb_examples": 0, "batch_size": 16, "reader.layers": None}
    config = override(preset_config("quick", LinkConfig()), {**files, "train": small})
    inputs = load_link_inputs(config, work := Folder.at(args.work / "link-ablations"))
    work.write(KB_FILE, inputs.kb.content)
    copy_checkpoint(args.encoder, args.layers, 0, (pretrained := Pretrained(work / "encoder")).folder)
    train, dev = inputs.train[: args.texts], inputs.dev
    data = LinkData(work, config.kb, inputs.types, inputs.nil_types, frozenset(keys_of(dev)))

    def verdicts(settings: dict[str, Any], texts: Sequence[Document], asked: Sequence[Document]) -> list[list[Verdict]]:
        torch.manual_seed(0)
        task = data.teacher(override(config, {"train": settings}).train, pretrained, texts, texts[:1], 0)
        task.model.to(DEVICE)
        list(task.trainer(DTYPE).run())
        with inference(task.model, DTYPE):
            return task.model.decide(asked)

    def cleaned() -> list[Document]:
        fold_of, texts, beliefs = assign_folds(train, config.folds, 0), [], list[Belief]()
        for fold in range(config.folds):
            texts += (held := list(compress(train, fold_of == fold)))
            beliefs += [v.belief for text in verdicts({}, list(compress(train, fold_of != fold)), held) for v in text]
        removed = {doubt.mention for doubt in doubts([s.label for d in texts for s in d.spans], beliefs, config.clean)}
        print(f"Confident learning removed {len(removed)} of {len(beliefs)} mentions")
        keep = (i not in removed for i in range(len(beliefs)))
        kept = {document: document.only([next(keep) for _ in document.spans]) for document in texts}
        return [kept[document] for document in train]

    rows, counts = [["Linker", "Dev F1", "Against the first row", "Paired 95% interval", "NIL AUC"]], list[Ints]()
    for name, settings in ROWS.items():
        found = verdicts(settings, cleaned() if name == "Confident learning" else train, dev)
        counts.append(answer_counts(dev, ([verdict.answer for verdict in text] for text in found)))
        curve = roc([v.margin() for text in found for v in text], [is_nil(s.label) for d in dev for s in d.spans])
        rows.append([name, *paired(counts[-1], counts[0]), f"{auc(curve):.4f}"])
        print(*rows[-1], flush=True)
    report(rows)


if __name__ == "__main__":
    main()
