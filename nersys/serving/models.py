"""The model that a server answers with, and where it comes from."""

from __future__ import annotations

import hashlib
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from pyarrow import fs as pafs

from nersys.errors import NersysError
from nersys.inference.bundle import model_id, read_description
from nersys.inference.extractor import Extractor
from nersys.storage import Folder, resolve
from nersys.terminal import note

if TYPE_CHECKING:
    from nersys.inference.linking.kb import KnowledgeBase
    from nersys.inference.linking.linker import Linker
    from nersys.inference.linking.mentions import Parsed

MAX_MENTIONS = 10_000
_TRIAL_TITLE = "华为Mate60 磁吸防摔手机壳 墨绿色"
_QUICK_SECONDS = 0.002  # for that title
_LOCAL_POLL_SECONDS, _REMOTE_POLL_SECONDS = 1, 10

type Kind = Literal["ner", "link", "chain"]
type Result = dict[str, Any]  # one member of a reply's "results"


class Served:
    """What the server needs of a model of either task. Creating one runs it, so a broken model fails here."""

    kind: Kind
    id: str
    labels: list[str]
    device: str
    attribute_names: Sequence[str] = ()
    is_quick = False  # whether a few titles are done before a thread could have been woken for them

    def answer(self, texts: Sequence[Any]) -> list[Result]:
        raise NotImplementedError

    def size(self, text: Any) -> int:
        """In characters."""
        raise NotImplementedError

    def scores(self, results: Sequence[Result]) -> list[tuple[str, float]]:
        """The type and the score of everything that was found."""
        raise NotImplementedError


class ServedExtractor(Served):
    kind = "ner"

    def __init__(self, extractor: Extractor) -> None:
        self._extractor, self.attribute_names = extractor, extractor.attribute_names
        self.id, self.labels, self.device = extractor.id, extractor.labels, extractor.device
        self.is_quick = min(self._trial_seconds() for _ in range(3)) < _QUICK_SECONDS

    def _trial_seconds(self) -> float:
        started = time.thread_time()
        self.answer([_TRIAL_TITLE])
        return time.thread_time() - started

    def answer(self, texts: Sequence[str]) -> list[Result]:
        return [{"text": text, **found} for text, found in zip(texts, self._extractor.records(texts), strict=True)]

    def size(self, text: str) -> int:
        return len(text)

    def scores(self, results: Sequence[Result]) -> list[tuple[str, float]]:
        return [(entity["label"], entity["score"]) for result in results for entity in result["entities"]]


class ServedLinker(Served):
    def __init__(self, linker: Linker, id: str) -> None:
        self._linker, self.id, self.labels, self.device = linker, id, linker.labels, linker.device
        self.kind = "chain" if linker.ner else "link"
        self.answer(self.parse([{"text": _TRIAL_TITLE, "mention_data": [{"mention": _TRIAL_TITLE[:2], "offset": 0}]}]))

    def parse(self, texts: Sequence[str | dict[str, Any]]) -> list[Parsed]:
        """Texts are checked before they join a batch, where a bad one would fail other clients' requests."""
        parsed = self._linker.parse(texts)
        if sum(len(text.document.spans) for text in parsed) > MAX_MENTIONS:
            raise NersysError(f"There are over {MAX_MENTIONS:,} mentions. Send fewer.")
        return parsed

    def answer(self, texts: Sequence[Parsed]) -> list[Result]:
        return self._linker.link(texts)

    def size(self, text: Parsed) -> int:
        return len(text.document.text)

    def scores(self, results: Sequence[Result]) -> list[tuple[str, float]]:
        def chosen(link: Result) -> tuple[str, float]:
            own = (("linked", option["score"]) for option in link["candidates"] if option["kb_id"] == link["kb_id"])
            return next(own, (link["kb_id"], link["nil_score"]))

        return [chosen(link) for result in results for link in result["mention_data"]]


@dataclass(frozen=True)
class ModelFiles:
    """The arguments of `nersys serve` that say what to serve."""

    model: str
    ner: str | None = None
    kb: Sequence[str] = ()
    synonyms: Sequence[str] = ()
    hypernyms: Sequence[str] = ()
    encoding: str = "utf-8"

    def open_kb(self) -> KnowledgeBase | None:
        """The KB to use in place of the linker's own, which tables alone extend."""
        if not (self.kb or self.synonyms or self.hypernyms):
            return None
        from nersys.inference.linking.linker import open_kb

        return open_kb(self.kb or [self.model], note, self.synonyms, self.hypernyms, self.encoding)

    def load(self, device: str) -> Served:
        """With one thread, since the server spreads the work over its own."""
        for_linker = self.ner or self.kb or self.synonyms or self.hypernyms
        description = read_description(Folder.at(self.model), "link" if for_linker else None)
        if description["task"] == "ner":
            return ServedExtractor(Extractor.load(self.model, device, 1))
        from nersys.inference.linking.linker import Linker

        kb, ner = self.open_kb(), Extractor.load(self.ner, device, 1) if self.ner else None
        ids = [model_id(description), *([ner.id] if ner else [])]
        ids += [hashlib.sha256(kb.content).hexdigest()[:12]] if kb else []
        return ServedLinker(Linker.load(self.model, device, 1, kb, ner), "+".join(ids))

    @cached_property
    def _places(self) -> list[tuple[pafs.FileSystem, str]]:
        return [resolve(where) for where in (self.model, self.ner, *self.kb, *self.synonyms, *self.hypernyms) if where]

    @property
    def poll_seconds(self) -> float:
        local = all(isinstance(fs, pafs.LocalFileSystem) for fs, _ in self._places)
        return _LOCAL_POLL_SECONDS if local else _REMOTE_POLL_SECONDS

    def stamp(self) -> set[tuple[str, int | None, int | None]]:
        """It changes with any of the files, and when a link is pointed at others."""
        found: list[pafs.FileInfo] = []
        for fs, path in self._places:
            with suppress(OSError):  # for the moment in which one folder is renamed to make way for another
                own = fs.get_file_info(os.path.realpath(path) if isinstance(fs, pafs.LocalFileSystem) else path)
                found += [own] if own.is_file else fs.get_file_info(pafs.FileSelector(own.path))
        return {(info.path, info.size, info.mtime_ns) for info in found}


class Refusal(NamedTuple):
    reason: str


class Watcher:
    """Loads a model, and then each later one that its files come to hold."""

    def __init__(self, files: ModelFiles, load: Callable[[], Served]) -> None:
        self._files, self._load = files, load
        self._seen = self._tried = files.stamp()
        self.model = load()

    def poll(self) -> Served | Refusal | None:
        """The files' model if they have changed, and have then stayed as they are since the last poll."""
        earlier, self._seen = self._seen, self._files.stamp()
        if self._seen != earlier or self._seen == self._tried:
            return None
        self._tried = self._seen
        try:
            model = self._load()
            if model.kind != self.model.kind:
                raise NersysError("It is a model of the other task, whose requests have another shape.")
        except Exception as error:  # whatever is wrong with it, the old model must go on
            note(f"A new model is refused, and {self.model.id} goes on serving. {error}")
            return Refusal(str(error))
        if model.id != self.model.id:
            note(f"Model {model.id} takes the place of {self.model.id}")
            self.model = model
        return self.model

    def run(self, take: Callable[[Served | Refusal], object], stop: threading.Event) -> None:
        while not stop.wait(self._files.poll_seconds):
            if found := self.poll():
                take(found)
