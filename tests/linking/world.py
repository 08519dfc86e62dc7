"""A tiny KB in which each name has two entities, and texts in which only the neighbouring word tells which is meant."""

import json
import random

import torch

from nersys.config.loading import override
from nersys.data.spans import Span
from nersys.inference.linking.documents import Document
from nersys.inference.linking.kb import KnowledgeBase
from nersys.inference.linking.kb_files import Entry
from nersys.inference.linking.mentions import duel_record
from nersys.linking.config import KbConfig, LinkConfig
from nersys.linking.inputs import KB_FILE
from nersys.linking.task import LinkData
from nersys.storage import Folder

NAMES, STRANGERS = ["华为", "小米", "联想", "荣耀", "索尼", "罗技"], ["海尔", "美的", "九阳", "格力"]
CUES = {"Phone": "手机", "Wear": "卫衣", "Home": "冰箱"}
ENTRIES = [
    Entry(f"{i}{kind}", name, (kind,), f"{name}{CUES[kind]}正品") for i, name in enumerate(NAMES) for kind in CUES
]
ENTRIES = [entry for entry in ENTRIES if entry.types != ("Home",)]
KB = KnowledgeBase.build(ENTRIES)
TINY = {
    "reader": {"text_tokens": 24, "entity_tokens": 12},
    "size": 32,
    "epochs": 12,
    "lr": 1e-2,
    "encoder_lr": 1e-2,
    "decay": "cosine",
    "evaluations": 2,
    "dropout": 0.0,
    "attack.type": "none",
}


def make_documents(count, seed):
    rng, documents = random.Random(seed), []
    for _ in range(count):
        name, kind = rng.choice(NAMES + STRANGERS), rng.choice(list(CUES))
        before = "".join(rng.sample(["包邮", "新款", "热卖", "黑色", "白色", "男士"], rng.randint(1, 3)))
        label = f"{NAMES.index(name)}{kind}" if name in NAMES and kind != "Home" else f"NIL_{kind}"
        documents.append(Document(before + name + CUES[kind], (Span(len(before), len(before) + 2, label),), (None,)))
    return documents


DOCUMENTS = make_documents(260, seed=0)


def document(text, *mentions, given=None):
    spans = tuple(Span(start := text.index(mention), start + len(mention), label) for mention, label in mentions)
    return Document(text, spans, (given,) * len(spans))


def write_lines(path, records):
    path.write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records), "utf-8")
    return path


def write_documents(path, documents):
    return write_lines(path, ({"text_id": str(i), **duel_record(d)} for i, d in enumerate(documents)))


def link_task(pretrained, folder, settings, train=DOCUMENTS[:200]):
    torch.manual_seed(0)
    Folder.at(folder).write(KB_FILE, KB.content)
    data = LinkData(Folder.at(folder), KbConfig(), sorted(CUES), sorted(CUES), frozenset())
    recipe = override(override(LinkConfig(), {"train": TINY}), {"train": settings}).train
    return data, data.teacher(recipe, pretrained, train, DOCUMENTS[200:], seed=0)
