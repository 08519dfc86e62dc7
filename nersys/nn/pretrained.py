"""Loading and saving transformers checkpoints."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from nersys.data.tokenizer import Tokenizer, fold
from nersys.errors import NersysError
from nersys.storage import Folder

# A spare vocabulary entry stands for the space, which BERT's own tokenizer would drop.
_SPACE_TOKENS = ("[unused1]", "▁", "Ġ", "^")


def _transformers() -> Any:
    """The library, imported late because that takes seconds, and silent about the layers that a cut leaves unused."""
    import transformers

    import nersys.nn.nezha  # noqa: F401

    logging.getLogger("DeepSpeed").disabled = True  # saving may import it, and it announces itself on standard output
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def _cut(config: Any, layers: int | None) -> Any:
    config.num_hidden_layers = min(layers or config.num_hidden_layers, config.num_hidden_layers)
    return config


def _config(name: str) -> Any:
    """Published NeZha checkpoints may call themselves BERT, or keep their settings in `bert_config.json`."""
    transformers = _transformers()
    settings, _ = transformers.PretrainedConfig.get_config_dict(name)
    if not settings:
        settings, _ = transformers.PretrainedConfig.get_config_dict(name, _configuration_file="bert_config.json")
    kind = f"{settings.pop('model_type', 'bert')} {settings.get('architectures')}".lower()
    relative = settings.get("use_relative_position", "max_relative_position" in settings and kind.startswith("bert "))
    if "nezha" in kind or relative:
        return transformers.AutoConfig.for_model("nezha", **settings)
    return transformers.AutoConfig.from_pretrained(name)


def copy_checkpoint(name: str, layers: int | None, window: int, out: Folder) -> dict[str, Any]:
    """Put a hub model or a folder, cut to `layers`, where every worker can read it. Gives facts about it."""
    transformers = _transformers()
    try:
        config = _config(name)
        depth = config.num_hidden_layers
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, config=config)
        torch.manual_seed(0)  # for an MLM head that the checkpoint lacks
        renamed = {"key_mapping": {r"^nezha\.": "bert."}} if config.model_type == "nezha" else {}
        model, loading = transformers.AutoModelForMaskedLM.from_pretrained(
            name, config=_cut(config, layers), dtype=torch.float32, output_loading_info=True, **renamed
        )
    except (OSError, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise NersysError(f"encoder.name: cannot load {name!r} as a BERT-style hub model or folder. {reason}") from None
    if missing := sorted(key for key in loading["missing_keys"] if key.startswith(f"{model.base_model_prefix}.")):
        raise NersysError(
            f"encoder.name: {name} lacks weights that a {config.model_type} model needs, such as {missing[0]}. "
            'If it is a NeZha, set "model_type": "nezha" in its config.json.'
        )
    if window + 2 > config.max_position_embeddings:
        raise NersysError(f"data.window is {window}, but {name} reads at most {config.max_position_embeddings - 2}.")
    pieces = tokenizer.get_vocab()
    vocabulary = {piece: i for piece, i in sorted(pieces.items()) if len(piece) == 1 and fold(piece) == piece}
    vocabulary[" "] = next((pieces[token] for token in _SPACE_TOKENS if token in pieces), tokenizer.unk_token_id)
    model.config.boundary_token_ids = [tokenizer.cls_token_id, tokenizer.sep_token_id]
    model.config.mask_token_id = tokenizer.mask_token_id
    with out.staging() as local:
        model.save_pretrained(local, save_original_format=not renamed)
        tokenizer.save_pretrained(local)
    out.write_json("characters.json", Tokenizer(vocabulary, tokenizer.unk_token_id).to_json())
    return {"layers": config.num_hidden_layers, "full_layers": depth, "parameters": model.num_parameters()}


@dataclass(frozen=True)
class Pretrained:
    """A checkpoint written by `copy_checkpoint` or by pretraining."""

    folder: Folder

    def tokenizer(self) -> Tokenizer:
        return Tokenizer(**self.folder.read_json("characters.json"))

    def masked_lm(self, layers: int | None = None) -> Any:
        transformers = _transformers()
        with self.folder.local() as local:
            config = _cut(transformers.AutoConfig.from_pretrained(local), layers)
            return transformers.AutoModelForMaskedLM.from_pretrained(local, config=config, dtype=torch.float32)

    def character_encoder(self, layers: int | None) -> tuple[Tokenizer, Any]:
        """The encoder without the word pieces that characters never reach, which would only slow each step."""
        tokenizer, encoder = self.tokenizer(), self.masked_lm(layers).base_model
        config, embedding = encoder.config, encoder.get_input_embeddings()
        padding = range((config.pad_token_id or 0) + 1)  # keeps its id, which some encoders count positions from
        kept = sorted({*padding, *config.boundary_token_ids, tokenizer.unknown, *tokenizer.vocabulary.values()})
        renumbered = {old: new for new, old in enumerate(kept)}
        weights = embedding.weight.detach()[kept]
        encoder.set_input_embeddings(nn.Embedding.from_pretrained(weights, False, embedding.padding_idx))
        config.vocab_size, config.boundary_token_ids = len(kept), [renumbered[i] for i in config.boundary_token_ids]
        vocabulary = {char: renumbered[i] for char, i in tokenizer.vocabulary.items()}
        return Tokenizer(vocabulary, renumbered[tokenizer.unknown]), encoder

    def save_with(self, model: Any, out: Folder) -> None:
        """Write this checkpoint to `out` with `model`'s weights in place of its own."""
        for name in self.folder.names():
            if not name.endswith(".safetensors"):
                out.write(name, self.folder.read(name))
        with out.staging() as local:
            model.save_pretrained(local)


def blank_transformer(config: dict[str, Any]) -> Any:
    """An encoder of the given architecture, to load saved weights into."""
    transformers = _transformers()
    return transformers.AutoModelForMaskedLM.from_config(transformers.AutoConfig.for_model(**config)).base_model
