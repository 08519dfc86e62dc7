"""Every body at a tiny size, with what it needs to start."""

import torch

from nersys.config.schema import PretrainConfig
from nersys.data.batching import Examples, Shards
from nersys.data.tokenizer import fold_text
from nersys.ner.bodies.base import Features
from nersys.ner.bodies.lstm.elmo import BiLmTask
from nersys.ner.bodies.ngram.vectors import ENCODED, PAIRS, WORDS, encode_words, learn_ngrams
from nersys.nn.pretrained import Pretrained, copy_checkpoint
from nersys.pretrain.task import MaskedLm, MlmTask
from nersys.pretrain.vectors import Vectors
from tests.helpers import COMPACT, ENCODER, NGRAM, TITLES

TEXTS = [record.text for record in TITLES[:100]]
BODIES = {
    "encoder": ENCODER["body"],
    "compact": COMPACT["body"],
    "ngram": NGRAM["body"],
    **{name: {"type": "lstm", "size": 8, "vectors": name} for name in ("random", "words", "elmo")},
    "flat": {"type": "flat", "heads": 2},
    "lattice": {"type": "lattice", "size": 8},
}


def make_features(pretrained, folder):
    for kind in ("characters", "words"):
        Vectors.skipgram(TEXTS, kind, 1, 0).save(folder / kind)
    BiLmTask(Vectors.load(folder / "words"), TEXTS, TEXTS, 32, 0).save(folder / "elmo")
    learn_ngrams(TEXTS, PAIRS, 0, folder / "ngrams")
    words = learn_ngrams(TEXTS, WORDS, 0, folder / "ngrams")
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    encode_words(words, pretrained, device, torch.float32).save(folder / "ngrams" / ENCODED)
    listed = [fold_text(record.text[start:end]) for record in TITLES[:8] for start, end, _ in record.spans]
    return Features({kind: folder / kind for kind in folder.names()}, [listed])


def mlm_task(encoder, folder):
    copy_checkpoint(encoder, None, 64, folder)
    pretrained = Pretrained(folder)
    shards = Shards.of(Examples(pretrained.tokenizer().encode(TEXTS)))
    return MlmTask(MaskedLm(pretrained), shards, TEXTS[:8], PretrainConfig(), 8, 64, 0)
