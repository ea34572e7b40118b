"""BERT (Devlin et al., 2019): three embeddings, the encoder, and a head."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

import keras
import tensorflow as tf

from tfbert import kernels, layers, pretrained
from tfbert.config import BertConfig
from tfbert.errors import UserError


@keras.saving.register_keras_serializable("tfbert")
class BERT(keras.Model):
    """Token ids [batch, length] to logits [batch, length, target_vocab_size], or to hidden states without a head.

    The arguments are the fields of `BertConfig`, and Keras' own `name`, `dtype` and `trainable`.
    """

    def __init__(self, *args: Any, name: str | None = None, dtype: Any = None, trainable: bool = True, **kwargs: Any):
        super().__init__(name=name, dtype=dtype)
        self.config = c = BertConfig(*args, **kwargs)
        policy = self.dtype_policy
        # Sinusoids would drown the small token vectors. The paper scales the tokens up by √d_model; ahead of a
        # LayerNorm, scaling the sinusoids down is the same, and leaves a model that any BERT library can open.
        learned, scale = c.positions == "learned", c.d_model**-0.5

        self.token_embedding = layers.Embedding(c.input_vocab_size, c.d_model, dtype=policy)
        self.type_embedding = (
            layers.Embedding(c.type_vocab_size, c.d_model, dtype=policy) if c.type_vocab_size else None
        )
        self.positional_encoding = layers.PositionalEncoding(c.max_seq_len, c.d_model, learned, scale, dtype=policy)
        self.embedding_norm = layers.LayerNorm(c.d_model, c.norm_epsilon, dtype=policy)
        self.dropout = kernels.Dropout(c.drop_rate, dtype=policy)
        self.encoder = layers.Encoder(
            c.n_layers, c.d_model, c.n_heads, c.dff, c.drop_rate, c.attention_drop_rate, c.norm_epsilon, dtype=policy
        )
        self.head = layers.Dense(c.d_model, c.target_vocab_size, dtype="float32") if c.target_vocab_size else None
        self.pooler = layers.Dense(c.d_model, c.d_model, dtype=policy) if c.head == "class" else None
        self.word_head = (
            layers.WordHead(c.d_model, c.input_vocab_size, c.norm_epsilon, dtype=policy) if c.head == "words" else None
        )
        self.built = True
        if not trainable:
            self.trainable = False

    def call(
        self,
        token_ids: tf.Tensor,
        training: bool = False,
        type_ids: tf.Tensor | None = None,
        position_ids: tf.Tensor | None = None,
        sequence_ids: tf.Tensor | None = None,
        return_weights: bool = False,
        states_of: Sequence[int] | None = None,
        hidden_states: tf.Tensor | None = None,
        picked: tf.Tensor | None = None,
    ) -> Any:
        """Every kind of ids is [batch, length].

        `type_ids` tell the two texts of a pair apart. A row packed with several sequences comes with `sequence_ids`
        to tell those apart, and `position_ids` that restart at each. `return_weights` adds a second result: each
        layer's attention weights, [batch, heads, length, length].

        `states_of` skips the head and returns the output of those layers; `hidden_states` skips the encoder. With
        `picked`, a vector of indices into batch * length, the result is for those positions alone.
        """
        if hidden_states is not None:
            x, weights = layers.pick(hidden_states, picked), None
        else:
            if sequence_ids is None:
                token_ids = self._checked(token_ids)
                mask = layers.padding_mask(token_ids, self.config.pad_id)
            else:
                mask = layers.packing_mask(sequence_ids)
            x = self.embed(token_ids, type_ids, position_ids, training)  # [batch, length, d_model]
            x, weights = self.encoder(
                x, mask, training=training, return_weights=True, layers=states_of or (-1,), picked=picked
            )

        if self.pooler is not None and sequence_ids is None and picked is None and not states_of:
            x = x[:, 0]  # [CLS] stands for the whole text; a packed row has several
        if not states_of:
            x = self._logits(x, training)
        return (x, weights) if return_weights else x

    def embed(self, token_ids: tf.Tensor, type_ids: Any, position_ids: Any, training: bool = False) -> tf.Tensor:
        x = self.token_embedding(token_ids, training=training)
        if self.type_embedding is not None:
            one_type = type_ids is None or self.config.type_vocab_size == 1
            x += self.type_embedding(tf.zeros_like(token_ids) if one_type else type_ids, training=training)
        x = self.positional_encoding(x, position_ids, training=training)
        return self.dropout(self.embedding_norm(x), training=training)

    def _logits(self, x: tf.Tensor, training: bool) -> tf.Tensor:
        if self.word_head is not None:
            return self.word_head(x, tf.convert_to_tensor(self.token_embedding.table), training=training)
        if self.pooler is not None:
            x = keras.activations.get(self.config.pooler_activation)(self.pooler(x, training=training))
        return x if self.head is None else self.head(self.dropout(x, training=training), training=training)

    def _checked(self, token_ids: tf.Tensor) -> tf.Tensor:
        token_ids, size = tf.cast(token_ids, tf.int32), self.config.input_vocab_size
        if token_ids.shape.rank != 2:
            raise UserError(f"Token ids must have the shape [batch, length], not {token_ids.shape}.")
        known = (token_ids >= 0) & (token_ids < size)
        problem = f"is outside the vocabulary: with input_vocab_size={size}, ids go from 0 to {size - 1}."
        if tf.executing_eagerly() and not tf.reduce_all(known):
            raise UserError(f"Token id {token_ids[~known][0]} {problem}")
        with tf.control_dependencies([tf.debugging.Assert(tf.reduce_all(known), [f"A token id {problem}"])]):
            return tf.identity(token_ids)

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        c = self.config
        size = c.input_vocab_size if c.head == "words" else c.target_vocab_size or c.d_model
        return (input_shape[0], size) if c.head == "class" else (*input_shape, size)

    def get_config(self) -> dict[str, Any]:
        keras_config = {"name": self.name, "dtype": self.dtype_policy.name, "trainable": self.trainable}
        return asdict(self.config) | keras_config

    @classmethod
    def from_pretrained(
        cls,
        name: str | Path,
        target_vocab_size: int | None = None,
        labels: tuple[str, ...] | None = None,
        head: str = "tags",
        dtype: Any = None,
    ) -> Self:
        """Load a Hugging Face model name or a folder, with its fine-tuned head if it has one.

        `target_vocab_size` or `labels` asks for a `head` of your own, which keeps the checkpoint's rows for the labels
        of the same name. `head="words"` asks for the masked-language head.
        """
        checkpoint = pretrained.Checkpoint(name)
        config = checkpoint.config
        if labels or head == "words" or target_vocab_size not in (None, config.target_vocab_size):
            size = target_vocab_size or len(labels or ()) or None
            config = replace(config, target_vocab_size=size, labels=labels or None, head=head, multi_label=False)
        with layers.blank_weights():
            model = cls(**asdict(config), dtype=dtype)
        for dense in filter(None, [model.head, model.word_head and model.word_head.transform]):  # these may be new
            dense.kernel.assign(layers.random_matrix(dense.kernel.shape))
        checkpoint.load_into(model)
        return model

    def save_pretrained(self, folder: str | Path) -> None:
        """Write `config.json` and `model.safetensors`, for `from_pretrained` here or in transformers."""
        pretrained.save(self, Path(folder))

    def copy(self, dtype: Any) -> Self:
        """The same weights in a new model, which computes in `dtype`."""
        with layers.blank_weights():
            model = type(self)(**asdict(self.config), dtype=dtype)
        model.set_weights([weight.value for weight in self.weights])
        return model
