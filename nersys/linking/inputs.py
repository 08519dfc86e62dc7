"""Reading and checking a linking run's files, and keeping dev and test texts out of everything that trains."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from nersys.data.corpus import Corpus
from nersys.data.splits import keys_of, separate
from nersys.data.tokenizer import title_key
from nersys.errors import NersysError
from nersys.inference.linking.candidates import Finder
from nersys.inference.linking.documents import NIL, Document, documents_table, is_nil, right_answers
from nersys.inference.linking.kb import SUFFIX, KnowledgeBase
from nersys.inference.linking.linker import open_kb
from nersys.inference.linking.mentions import read_documents
from nersys.linking.config import LinkConfig
from nersys.results import DataResult
from nersys.storage import Folder

KB_FILE = f"entities{SUFFIX}"
_SHARD_TEXTS = 4096
_KB_TYPES = 250  # the commonest; rarer ones are only read as text


@dataclass(frozen=True)
class LinkInputs:
    kb: KnowledgeBase
    train: list[Document]
    dev: list[Document]
    test: list[Document]
    unlabeled: Corpus
    checksum: str  # of the KB
    types: list[str]
    nil_types: list[str]
    facts: DataResult


def _labelled(name: str, location: str, encoding: str, kb: KnowledgeBase, notes: list[str]) -> list[Document]:
    documents = [text.document for text in read_documents(location, encoding, labelled=True)]
    labels = [span.label for document in documents for span in document.spans]
    if not labels:
        raise NersysError(f"{location} holds no mentions.")
    links = [label for label in labels if not is_nil(label)]
    if missing := [label for label in links if not kb.get(label)]:
        if len(missing) == len(links):
            raise NersysError(f"None of the ids in {location}, such as {missing[0]!r}, is in the KB. Check --kb.")
        fate = "they are left out" if name == "train" else "they count as missed"
        notes.append(f"{name}: {len(missing):,} gold ids are not in the KB, such as {missing[0]!r}; {fate}")
    given = [entity for document in documents for entities in document.given for entity in entities or ()]
    if unknown := [entity for entity in given if not kb.get(entity)]:
        notes.append(f"{name}: {len(unknown):,} given candidates are not in the KB, such as {unknown[0]!r}")
    if name == "train":
        documents = [d.only([is_nil(s.label) or bool(kb.get(s.label)) for s in d.spans]) for d in documents]
    return [document for document in documents if document.spans]


def _types(kb: KnowledgeBase, train: Iterable[Document]) -> tuple[list[str], list[str]]:
    """The types that the model knows, and those of them that a NIL may have."""
    nils = {answer for d in train for span in d.spans if is_nil(span.label) for answer in right_answers(span.label)}
    typed = {answer.removeprefix("NIL_") for answer in nils - {NIL}}
    known = typed | {name for name, _ in kb.type_counts().most_common(_KB_TYPES)}
    return sorted(known), sorted(typed if nils else known)


def _shards(documents: Iterator[Document], folder: Folder) -> Corpus:
    sizes: dict[str, int] = {}
    while chunk := list(itertools.islice(documents, _SHARD_TEXTS)):
        # Named by content, because the stage's key is made from the names.
        name = f"{len(sizes):05d}-{hashlib.sha256(repr(chunk).encode()).hexdigest()[:12]}.parquet"
        folder.write_table(name, documents_table(chunk))
        sizes[name] = len(chunk)
    return Corpus(folder, sizes)


def load_link_inputs(config: LinkConfig, scratch: Folder) -> LinkInputs:
    data = config.data
    if not config.kb.files:
        raise NersysError("There is nothing to link to. Give a knowledge base with --kb.")
    notes: list[str] = []
    kb = open_kb(config.kb.files, notes.append, config.kb.synonyms, config.kb.hypernyms, data.encoding)
    train, dev, test = (
        _labelled(name, location, data.encoding, kb, notes) if (location := getattr(data, name)) else []
        for name in ("train", "dev", "test")
    )
    train, dev = separate(train, dev, test, config, notes)
    forbidden = keys_of([*dev, *test])
    texts = read_documents(data.unlabeled, data.encoding) if data.unlabeled else ()
    usable = (d for d, _ in texts if d.spans and title_key(d.text) not in forbidden)
    unlabeled = _shards(usable, scratch / "unlabeled")
    if data.unlabeled and not unlabeled.sizes:
        raise NersysError(f"{data.unlabeled} holds no mentions other than those of held-out texts.")

    finder = Finder(kb, config.kb.candidates, config.kb.fuzzy).remembering(train)
    found = [
        span.label in (candidate.entry.id for candidate in question.candidates)
        for document in dev
        for span, question in zip(document.spans, finder.questions(document), strict=True)
        if not is_nil(span.label)
    ]
    notes.append(
        f"the KB has {len(kb):,} entities; {sum(found):,} of dev's {len(found):,} links are among the candidates"
    )
    counts = {"train": len(train), "dev": len(dev), "test": len(test), "unlabeled": sum(unlabeled.sizes.values())}
    checksum, facts = hashlib.sha256(kb.content).hexdigest(), DataResult(counts=counts, notes=notes)
    return LinkInputs(kb, train, dev, test, unlabeled, checksum, *_types(kb, train), facts)
