"""Hugging Face checkpoints in and out: the one module that knows their names for sizes and weights."""

import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors
import safetensors.numpy

from tfbert import folders
from tfbert.config import BertConfig
from tfbert.errors import UserError, log

if TYPE_CHECKING:
    import keras

    from tfbert.model import BERT

# Ours, theirs, and the value that transformers assumes when config.json is silent.
_CONFIG = (
    ("n_layers", "num_hidden_layers", 12),
    ("d_model", "hidden_size", 768),
    ("n_heads", "num_attention_heads", 12),
    ("dff", "intermediate_size", 3072),
    ("input_vocab_size", "vocab_size", 30522),
    ("max_seq_len", "max_position_embeddings", 512),
    ("drop_rate", "hidden_dropout_prob", 0.1),
    ("attention_drop_rate", "attention_probs_dropout_prob", 0.1),
    ("type_vocab_size", "type_vocab_size", 2),
    ("pad_id", "pad_token_id", 0),
    ("norm_epsilon", "layer_norm_eps", 1e-12),
)
# Settings that would change the computation, and the one value of each that our layers implement.
_FIXED = {"model_type": "bert", "hidden_act": "gelu", "position_embedding_type": "absolute", "is_decoder": False}
_TOKEN_HEAD = "BertForTokenClassification"
_OTHER_HEADS = {
    "BertForSequenceClassification": "classifier.",
    "BertForMultipleChoice": "classifier.",
    "BertForQuestionAnswering": "qa_outputs.",
}
_UNUSED = ("pooler.", "cls.", "embeddings.position_ids")  # the pretraining heads, and a stored range(512)


def _weights(model: "BERT") -> Iterator[tuple["keras.Variable", list[str], bool]]:
    """Each of our weights, the tensors of theirs that it joins, and whether they store it transposed."""

    def dense(layer: Any, *names: str) -> Iterator:
        yield layer.kernel, [f"{name}.weight" for name in names], True
        yield layer.bias, [f"{name}.bias" for name in names], False

    def norm(layer: Any, name: str) -> Iterator:
        yield layer.gamma, [f"{name}.LayerNorm.weight"], False
        yield layer.beta, [f"{name}.LayerNorm.bias"], False

    yield model.token_embedding.table, ["embeddings.word_embeddings.weight"], False
    yield model.type_embedding.table, ["embeddings.token_type_embeddings.weight"], False
    yield model.positional_encoding.table, ["embeddings.position_embeddings.weight"], False
    yield from norm(model.embedding_norm, "embeddings")
    for i, block in enumerate(model.encoder.blocks):
        at = f"encoder.layer.{i}"
        yield from dense(block.attention.qkv, *(f"{at}.attention.self.{part}" for part in ("query", "key", "value")))
        yield from dense(block.attention.out, f"{at}.attention.output.dense")
        yield from norm(block.attention_norm, f"{at}.attention.output")
        yield from dense(block.feed_forward.up, f"{at}.intermediate.dense")
        yield from dense(block.feed_forward.down, f"{at}.output.dense")
        yield from norm(block.feed_forward_norm, f"{at}.output")
    if model.head is not None:
        yield from dense(model.head, "classifier")


class Checkpoint:
    """A model folder whose configuration has been checked and whose weights are ready to be read."""

    def __init__(self, name: str | Path) -> None:
        self.name = name
        theirs = folders.read_json(folders.find(name) / folders.CONFIG)  # refuse before downloading the weights
        if "model_type" not in theirs and "hidden_size" not in theirs:
            raise UserError(f"{name} is not a model folder: it has no {folders.CONFIG} that describes a BERT.")
        for key, supported in _FIXED.items():
            if theirs.get(key, supported) != supported:
                raise UserError(
                    f"{name} is an unsupported architecture: its {key} is {theirs[key]!r}, not {supported!r}."
                )
        self._tensors = self._open(folders.find(name, weights=True))

        architecture = (theirs.get("architectures") or [""])[0]
        if architecture in _OTHER_HEADS:
            log.warning(f"{name} is a {architecture}; only its encoder is loaded.")
            self._tensors = {k: v for k, v in self._tensors.items() if not k.startswith(_OTHER_HEADS[architecture])}
        ours: dict[str, Any] = {our: usual if theirs.get(key) is None else theirs[key] for our, key, usual in _CONFIG}
        if architecture == _TOKEN_HEAD:
            names = theirs.get("id2label") or dict(enumerate(_unnamed(2)))
            ours |= {"target_vocab_size": len(names), "labels": [names[i] for i in sorted(names, key=int)]}
        self.config = BertConfig(positions="learned", **ours)

    def _open(self, folder: Path) -> dict[str, tuple[Any, str]]:
        """For each tensor, by today's name: its file, and its name there."""
        shards = folders.read_json(folder / f"{folders.WEIGHTS}.index.json").get("weight_map", {}).values()
        paths = [folder / folders.WEIGHTS] if (folder / folders.WEIGHTS).exists() else [folder / s for s in set(shards)]
        if not paths:
            raise UserError(
                f"{self.name} has no {folders.WEIGHTS}. Weights in a pickle (pytorch_model.bin) can run code and are "
                "never opened. If you trust them, load the model in transformers and call save_pretrained."
            )
        tensors = {}
        for path in paths:
            try:
                file = safetensors.safe_open(path, "numpy")
            except (safetensors.SafetensorError, FileNotFoundError) as error:
                raise UserError(f"{path} is damaged: {error}. Copy or download it again.") from None
            for stored in file.keys():  # noqa: SIM118 (not a dict)
                name = re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", stored.removeprefix("bert.")))
                if not name.startswith(_UNUSED):
                    tensors[name] = file, stored
        return tensors

    def _read(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        if name not in self._tensors:
            raise UserError(f"{self.name}: the weight {name} is missing. The file does not match {folders.CONFIG}.")
        file, stored = self._tensors[name]
        tensor = file.get_tensor(stored)
        if tensor.shape != shape:
            raise UserError(f"{self.name}: {stored} has the shape {tensor.shape}, but {folders.CONFIG} says {shape}.")
        return tensor.astype(np.float32, copy=False)

    def load_into(self, model: "BERT") -> None:
        """Set every weight of `model`, but for the rows of a head that the checkpoint has no label for."""
        left = set(self._tensors)
        for variable, names, transposed in _weights(model):
            if names[0].startswith("classifier."):
                if self.config.labels is None:
                    continue
                value = self._head_rows(names[0], variable.numpy().T, model.config.labels or ())
            else:
                rows, *rest = variable.shape[::-1] if transposed else variable.shape
                value = np.concatenate([self._read(name, (rows // len(names), *rest)) for name in names])
            variable.assign(value.T if transposed else value)
            left -= set(names)
        if left:
            raise UserError(
                f"{self.name}: {len(left)} weights are left over, such as {min(left)}. The file holds more than the "
                f"BERT that {folders.CONFIG} describes."
            )

    def _head_rows(self, name: str, fresh: np.ndarray, labels: tuple[str, ...]) -> np.ndarray:
        stored_labels = self.config.labels or ()
        stored = self._read(name, (len(stored_labels), *fresh.shape[1:]))
        if labels == stored_labels:
            return stored
        by_label = dict(zip(stored_labels, stored, strict=True))
        for row, label in enumerate(labels):
            fresh[row] = by_label.get(label, fresh[row])
        return fresh


def _unnamed(count: int) -> tuple[str, ...]:
    return tuple(f"LABEL_{i}" for i in range(count))


def save(model: "BERT", folder: Path) -> None:
    config = model.config
    theirs = _FIXED | {their: getattr(config, our) for our, their, _ in _CONFIG} | {"architectures": ["BertModel"]}
    if config.attention_drop_rate is None:
        theirs["attention_probs_dropout_prob"] = config.drop_rate
    if config.target_vocab_size:
        labels = config.labels or _unnamed(config.target_vocab_size)
        theirs["architectures"] = [_TOKEN_HEAD]
        theirs["id2label"] = dict(enumerate(labels))
        theirs["label2id"] = {label: i for i, label in enumerate(labels)}

    tensors = {}
    for variable, names, transposed in _weights(model):
        value = variable.numpy().T if transposed else variable.numpy()
        for name, part in zip(names, np.split(value, len(names)), strict=True):
            prefix = "bert." if config.target_vocab_size and not name.startswith("classifier.") else ""
            tensors[prefix + name] = np.ascontiguousarray(part)

    folder.mkdir(parents=True, exist_ok=True)
    folders.write_json(folder / folders.CONFIG, theirs)
    try:
        safetensors.numpy.save_file(tensors, folder / folders.WEIGHTS, metadata={"format": "pt"})
    except safetensors.SafetensorError as error:
        raise OSError(f"Cannot write {folder / folders.WEIGHTS}: {error}") from None
    shutil.copymode(folder / folders.CONFIG, folder / folders.WEIGHTS)  # safetensors leaves it private
