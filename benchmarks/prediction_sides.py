"""One side of benchmarks.prediction. It runs under that side's own Python, so it imports only that side's library.

python prediction_sides.py KIND MODEL [TRAIN.json SECONDS]

A peer that is not at MODEL yet is trained first. Each line of stdin is a JSON list of calls, each a list of titles.
Each line of stdout holds their CPU times and their entities.
"""

from __future__ import annotations

import itertools
import json
import random
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

Predict = Callable[[Sequence[str]], list[list[dict[str, Any]]]]
Labelled = list[tuple[str, list[tuple[int, int, str]]]]


def entity(text: str, start: int, end: int, label: str) -> dict[str, Any]:
    return {"start": start, "end": end, "label": label, "text": text[start:end]}


def with_nersys(model: Path, *_: object) -> Predict:
    import nersys

    return nersys.load(model, "cpu", 1).predict  # type: ignore[return-value]


def with_spacy(model: Path, train: Labelled, seconds: float) -> Predict:
    """Its default NER for a CPU, with a token for each character."""
    import spacy
    from spacy.tokens import Doc, Span
    from spacy.training import Example

    nlp = spacy.load(model) if model.exists() else spacy.blank("xx")

    def doc(text: str, spans: Sequence[tuple[int, int, str]] = ()) -> Any:
        # spaCy lets no entity begin with a space.
        made = Doc(nlp.vocab, ["_" if char.isspace() else char for char in text], [False] * len(text))
        if spans:
            made.ents = [Span(made, *span) for span in spans]
        return made

    if not model.exists():
        spacy.util.fix_random_seed(0)
        nlp.add_pipe("ner")
        examples = [Example(doc(text), doc(text, spans)) for text, spans in train]
        optimizer, deadline = nlp.initialize(lambda: examples), time.process_time() + seconds
        epochs = (random.sample(examples, len(examples)) for _ in itertools.count())
        batches = spacy.util.minibatch(itertools.chain.from_iterable(epochs), 16)
        steps = 0
        while time.process_time() < deadline:
            nlp.update(next(batches), sgd=optimizer, drop=0.1)
            steps += 1
        print(f"spaCy trained for {16 * steps / len(examples):.1f} epochs.", file=sys.stderr)
        nlp.to_disk(model)

    def predict(texts: Sequence[str]) -> list[list[dict[str, Any]]]:
        found = zip(texts, nlp.pipe(map(doc, texts), batch_size=64), strict=True)
        return [[entity(text, e.start, e.end, e.label_) for e in made.ents] for text, made in found]

    return predict


def _features(text: str) -> list[list[str]]:
    """The characters, pairs and triples within two places, and the kinds of the three in the middle."""
    framed = f"^^{text.lower()}$$"
    kinds = "".join("0" if char.isdigit() else "a" if char.isascii() and char.isalpha() else "-" for char in framed)
    grams = [(f"{at}{size}", at, at + size) for size in (1, 2, 3) for at in range(6 - size)]
    return [
        [kinds[i + 1 : i + 4], *(name + framed[i + start : i + end] for name, start, end in grams)]
        for i in range(len(text))
    ]


def with_crfsuite(model: Path, train: Labelled, seconds: float) -> Predict:
    """BIO tags, trained as an averaged perceptron, because L-BFGS needs far longer with a hundred tags."""
    import pycrfsuite

    if not model.exists():
        trainer = pycrfsuite.Trainer("ap", verbose=False)
        for text, spans in train:
            tags = ["O"] * len(text)
            for start, end, label in spans:
                tags[start:end] = [f"B{label}", *[f"I{label}"] * (end - start - 1)]
            trainer.append(_features(text), tags)

        def fit(epochs: int) -> float:
            started = time.process_time()
            trainer.set("max_iterations", epochs)
            trainer.train(str(model))
            return time.process_time() - started

        epochs = min(max(1, int(seconds / fit(1))), 15)
        print(f"CRFsuite trained for {epochs} epochs, in {fit(epochs):.0f} s.", file=sys.stderr)
    tagger = pycrfsuite.Tagger()
    tagger.open(str(model))

    def predict_one(text: str) -> list[dict[str, Any]]:
        tags = tagger.tag(_features(text))
        starts = [i for i, tag in enumerate(tags) if not i or tag[0] != "I" or tag[1:] != tags[i - 1][1:]]
        return [entity(text, a, b, tags[a][1:]) for a, b in itertools.pairwise([*starts, len(tags)]) if tags[a] != "O"]

    return lambda texts: list(map(predict_one, texts))


def main() -> None:
    kind, model, *training = sys.argv[1:]
    train, seconds = (json.loads(Path(training[0]).read_bytes()), float(training[1])) if training else ([], 0.0)
    sides: dict[str, Callable[..., Predict]] = {"nersys": with_nersys, "spacy": with_spacy, "crfsuite": with_crfsuite}
    predict = sides[kind](Path(model), train, seconds)
    for line in sys.stdin:
        times, entities = [], []
        for texts in json.loads(line):
            started = time.process_time()
            entities += predict(texts)
            times.append(time.process_time() - started)
        print(json.dumps([times, entities]), flush=True)


if __name__ == "__main__":
    main()
