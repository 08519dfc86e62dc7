"""Building each kind of body, and giving it the weights that it starts from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from nersys.config.schema import Body, CompactBody, EncoderBody, FlatBody, LatticeBody, LstmBody, NgramBody
from nersys.data.corpus import Corpus
from nersys.data.tokenizer import Tokenizer
from nersys.nn.compact import CompactNetwork
from nersys.nn.encoder import EncoderNetwork
from nersys.nn.lexicon import FlatNetwork, LatticeNetwork
from nersys.nn.ngrams import NgramNetwork
from nersys.nn.pretrained import Pretrained
from nersys.nn.recurrent import RecurrentNetwork
from nersys.pretrain.elmo import WEIGHTS
from nersys.pretrain.ngrams import ENCODED, PAIRS, WORDS
from nersys.pretrain.vectors import Vectors, principal_components, without_latin
from nersys.storage import Folder

type WordLists = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Materials:
    """What recipes may draw on beside the encoder and the labelled titles."""

    vectors: Mapping[str, Folder] = field(default_factory=dict)  # by the names in `Recipe.needs`
    dictionaries: WordLists = ()
    unlabeled: Corpus | None = None


def build_body(config: Body, tokenizer: Tokenizer, transformer: Any, words: WordLists) -> Any:
    """A body takes ids and lengths to a state for each character, and has `characters` and a `width`."""
    match config:
        case EncoderBody():
            return EncoderNetwork(config, transformer)
        case CompactBody():
            return CompactNetwork(config, tokenizer.size)
        case NgramBody():
            return NgramNetwork(config, tokenizer, *words)
        case LstmBody():
            return RecurrentNetwork(config, tokenizer, words[0] if words else ())
        case FlatBody():
            return FlatNetwork(config, tokenizer, words)
        case LatticeBody():
            return LatticeNetwork(config, tokenizer, words)


@torch.no_grad()
def _inherit_characters(table: Tensor, tokenizer: Tokenizer, pretrained: Pretrained) -> None:
    """Start each character that the encoder knows from the principal components of its embedding there."""
    ours, theirs = tokenizer.vocabulary, pretrained.tokenizer().vocabulary
    shared = [char for char in ours if char in theirs]
    if len(shared) > 1:
        vectors = pretrained.masked_lm(layers=1).get_input_embeddings().weight[[theirs[char] for char in shared]]
        components = torch.from_numpy(principal_components(vectors.numpy(), min(*vectors.shape, table.shape[1])))
        table[[ours[char] for char in shared], : components.shape[1]] = components * table.std() / components.std()


def _start_ngrams(
    config: NgramBody, pretrained: Pretrained, texts: Sequence[str], folder: Folder
) -> tuple[NgramNetwork, Tokenizer, WordLists]:
    pairs, words, encoded = (Vectors.load(folder / kind) for kind in (PAIRS, WORDS, ENCODED))
    tokenizer = Tokenizer.from_texts([*texts, *2 * pairs.tokens, *2 * words.tokens])
    body = NgramNetwork(config, tokenizer, pairs.tokens, words.tokens)
    _inherit_characters(body.characters.weight, tokenizer, pretrained)
    of_pairs, *of_words = (
        torch.from_numpy(principal_components(vectors.values, config.vector_size))
        for vectors in (pairs, words, encoded)
    )
    body.pairs.fill(of_pairs)
    body.words.fill(torch.cat(of_words, dim=1))
    return body, tokenizer, [pairs.tokens, words.tokens]


def start_body(
    config: Body, pretrained: Pretrained, texts: Sequence[str], materials: Materials
) -> tuple[Any, Tokenizer, WordLists]:
    """An untrained body, its tokenizer and its words. Without pretrained vectors, the vocabulary is that of `texts`."""
    if isinstance(config, EncoderBody):
        tokenizer, transformer = pretrained.character_encoder(config.layers)
        return build_body(config, tokenizer, transformer, ()), tokenizer, ()
    if isinstance(config, CompactBody):
        body = build_body(config, tokenizer := Tokenizer.from_texts(texts), None, ())
        _inherit_characters(body.characters.weight, tokenizer, pretrained)
        return body, tokenizer, ()
    if isinstance(config, NgramBody):
        return _start_ngrams(config, pretrained, texts, materials.vectors["ngrams"])
    kind = config.vectors if isinstance(config, LstmBody) else "dictionaries"
    if kind == "random":
        tokenizer = without_latin(Tokenizer.from_texts([*texts, "0a0a"]))
        return build_body(config, tokenizer, None, ()), tokenizer, ()
    characters = Vectors.load(materials.vectors["folded" if kind == "folded" else "characters"])
    tokenizer = Tokenizer({char: i for i, char in enumerate(characters.tokens, start=1)}, unknown=0)
    tokenizer = without_latin(tokenizer) if kind == "folded" else tokenizer
    words = Vectors.load(materials.vectors["words"]) if kind in ("words", "elmo") else None
    lists = [words.tokens] if words else materials.dictionaries if kind == "dictionaries" else ()
    body = build_body(config, tokenizer, None, lists)
    body.characters.weight.data[1:] = torch.tensor(characters.values)
    if kind == "elmo":
        body.words.vectors.model.load_state_dict(safetensors.torch.load(materials.vectors["elmo"].read(WEIGHTS)))
    elif words:
        body.words.vectors.weight.data[1:] = torch.tensor(words.values)
    return body, tokenizer, lists
