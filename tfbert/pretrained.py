"""Hugging Face checkpoints in and out: the one module that knows their names for sizes and weights."""

import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors
import safetensors.numpy

from tfbert import folders
from tfbert.config import SPAN_LABELS, BertConfig
from tfbert.errors import UserError, log

if TYPE_CHECKING:
    import keras

    from tfbert.model import BERT


@dataclass(frozen=True)
class _Family:
    """Its key in `_FAMILIES` is its `model_type`, and the prefix of its encoder's weights."""

    class_name: str
    sizes: dict[str, str]  # our field of BertConfig -> their key in config.json
    implied: dict[str, Any]  # our fields that their config.json has no key for
    fixed: dict[str, Any]  # their settings that would change the computation, with the one value that we implement
    renames: dict[str, str]  # parts of BERT's weight names -> theirs, applied in order
    unused: tuple[str, ...]  # the pretraining heads


_SIZES = {"input_vocab_size": "vocab_size", "max_seq_len": "max_position_embeddings", "pad_id": "pad_token_id"}
_FAMILIES = {
    "bert": _Family(
        "Bert",
        _SIZES
        | {"n_layers": "num_hidden_layers", "n_heads": "num_attention_heads", "d_model": "hidden_size"}
        | {"dff": "intermediate_size", "type_vocab_size": "type_vocab_size", "norm_epsilon": "layer_norm_eps"}
        | {"drop_rate": "hidden_dropout_prob", "attention_drop_rate": "attention_probs_dropout_prob"},
        implied={},
        fixed={"hidden_act": "gelu", "position_embedding_type": "absolute", "is_decoder": False},
        renames={},
        unused=("pooler.", "cls."),
    ),
    "distilbert": _Family(
        "DistilBert",
        _SIZES
        | {"n_layers": "n_layers", "n_heads": "n_heads", "d_model": "dim", "dff": "hidden_dim"}
        | {"drop_rate": "dropout", "attention_drop_rate": "attention_dropout"},
        implied={"type_vocab_size": 0},
        fixed={"activation": "gelu"},
        renames={"encoder.": "transformer.", "self.query": "q_lin", "self.key": "k_lin", "self.value": "v_lin"}
        | {"attention.output.dense": "attention.out_lin", "attention.output.LayerNorm": "sa_layer_norm"}
        | {"intermediate.dense": "ffn.lin1", "output.dense": "ffn.lin2", "output.LayerNorm": "output_layer_norm"},
        unused=("vocab_",),
    ),
}
# Our kind of head -> the end of their class's name, and their name for its dense layer.
_HEADS = {"tags": ("ForTokenClassification", "classifier"), "span": ("ForQuestionAnswering", "qa_outputs")}
_OTHER_HEADS = ("ForSequenceClassification", "ForMultipleChoice")
_HEAD_WEIGHTS = ("classifier.", "pre_classifier.", "qa_outputs.")


def _weights(model: "BERT", head: str) -> Iterator[tuple["keras.Variable", list[str], bool]]:
    """Each of our weights, the tensors of theirs that it joins, and whether they store it transposed."""

    def renamed(name: str) -> str:
        for berts, theirs in _FAMILIES[model.config.family].renames.items():
            name = name.replace(berts, theirs)
        return name

    def dense(layer: Any, *names: str) -> Iterator:
        yield layer.kernel, [renamed(f"{name}.weight") for name in names], True
        yield layer.bias, [renamed(f"{name}.bias") for name in names], False

    def norm(layer: Any, name: str) -> Iterator:
        yield layer.gamma, [renamed(f"{name}.LayerNorm.weight")], False
        yield layer.beta, [renamed(f"{name}.LayerNorm.bias")], False

    yield model.token_embedding.table, ["embeddings.word_embeddings.weight"], False
    if model.type_embedding is not None:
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
        yield from dense(model.head, _HEADS[head][1])


class Checkpoint:
    """A model folder whose configuration has been checked and whose weights are ready to be read."""

    def __init__(self, name: str | Path) -> None:
        self.name = name
        theirs = folders.read_json(folders.find(name) / folders.CONFIG)  # refuse before downloading the weights
        if "model_type" not in theirs and "hidden_size" not in theirs:
            raise UserError(f"{name} is not a model folder: it has no {folders.CONFIG} that describes a BERT.")
        kind = theirs.get("model_type", "bert")
        if kind not in _FAMILIES:
            raise UserError(f"{name} is an unsupported architecture, {kind!r}. tfbert reads {', '.join(_FAMILIES)}.")
        family = _FAMILIES[kind]
        for key, value in family.fixed.items():
            if theirs.get(key, value) != value:
                raise UserError(f"{name} is an unsupported architecture: its {key} is {theirs[key]!r}, not {value!r}.")
        ours = {our: theirs[key] for our, key in family.sizes.items() if theirs.get(key) is not None} | family.implied
        if missing := {"n_layers", "d_model", "n_heads", "dff", "input_vocab_size"} - set(ours):
            raise UserError(f"{name}: {folders.CONFIG} lacks {family.sizes[min(missing)]}.")

        unused = (*family.unused, "embeddings.position_ids")  # which is a stored range(512)
        architecture = (theirs.get("architectures") or [""])[0]
        if architecture.endswith(_OTHER_HEADS):
            log.warning(f"{name} is a {architecture}; only its encoder is loaded.")
            unused += _HEAD_WEIGHTS
        for head, (class_name, _) in _HEADS.items():
            if architecture.endswith(class_name):
                names = theirs.get("id2label") or dict(enumerate(_unnamed(2)))
                labels = SPAN_LABELS if head == "span" else [names[i] for i in sorted(names, key=int)]
                ours |= {"head": head, "target_vocab_size": len(labels), "labels": labels}
        self.config = BertConfig(positions="learned", family=kind, **ours)
        tensors = self._open(folders.find(name, weights=True))
        self._tensors = {key: tensor for key, tensor in tensors.items() if not key.startswith(unused)}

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
                name = re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", stored))
                tensors[name.removeprefix(f"{self.config.family}.")] = file, stored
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
        for variable, names, transposed in _weights(model, self.config.head):
            if names[0].startswith(_HEAD_WEIGHTS):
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
    config, family = model.config, _FAMILIES[model.config.family]
    theirs = {"model_type": config.family, "architectures": [f"{family.class_name}Model"]} | family.fixed
    theirs |= {key: getattr(config, our) for our, key in family.sizes.items()}
    if config.attention_drop_rate is None:
        theirs[family.sizes["attention_drop_rate"]] = config.drop_rate
    if config.target_vocab_size:
        labels = config.labels or _unnamed(config.target_vocab_size)
        theirs["architectures"] = [family.class_name + _HEADS[config.head][0]]
        theirs["id2label"] = dict(enumerate(labels))
        theirs["label2id"] = {label: i for i, label in enumerate(labels)}

    tensors = {}
    for variable, names, transposed in _weights(model, config.head):
        value = variable.numpy().T if transposed else variable.numpy()
        for name, part in zip(names, np.split(value, len(names)), strict=True):
            prefix = f"{config.family}." if config.target_vocab_size and not name.startswith(_HEAD_WEIGHTS) else ""
            tensors[prefix + name] = np.ascontiguousarray(part)

    folder.mkdir(parents=True, exist_ok=True)
    folders.write_json(folder / folders.CONFIG, theirs)
    try:
        safetensors.numpy.save_file(tensors, folder / folders.WEIGHTS, metadata={"format": "pt"})
    except safetensors.SafetensorError as error:
        raise OSError(f"Cannot write {folder / folders.WEIGHTS}: {error}") from None
    shutil.copymode(folder / folders.CONFIG, folder / folders.WEIGHTS)  # safetensors leaves it private
