"""The Transformer encoder, box by box (Vaswani et al., 2017, figure 1, left half).

A mask is boolean, True where attention may look, and broadcasts to [batch, heads, queries, keys].
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfbert import kernels
from tfbert.errors import UserError

_BLANK = ContextVar("blank", default=False)


def random_matrix(shape: tuple[int, int], dtype: Any = None) -> tf.Tensor:
    """BERT's first weights. One shared Keras initialiser would give every matrix the same values."""
    return keras.initializers.TruncatedNormal(stddev=0.02)(shape, dtype)


def _unwritten_matrix(shape: tuple[int, int], dtype: Any) -> tf.Tensor:
    return tf.raw_ops.Empty(shape=shape, dtype=dtype)


@contextmanager
def blank_weights() -> Iterator[None]:
    """For layers that are about to be overwritten: drawing BERT-base's random numbers takes seconds."""
    token = _BLANK.set(True)
    try:
        yield
    finally:
        _BLANK.reset(token)


def padding_mask(token_ids: tf.Tensor, pad_id: int = 0) -> tf.Tensor:
    """Hide padding from attention. [batch, length] -> [batch, 1, 1, length]"""
    return tf.not_equal(token_ids, pad_id)[:, None, None, :]


def packing_mask(sequence_ids: tf.Tensor) -> tf.Tensor:
    """Keep apart the sequences that share a row. [batch, length] -> [batch, 1, length, length], block-diagonal"""
    return tf.expand_dims(tf.equal(tf.expand_dims(sequence_ids, 2), tf.expand_dims(sequence_ids, 1)), 1)


def pick(x: tf.Tensor, picked: tf.Tensor | None) -> tf.Tensor:
    """The vectors at some indices into batch * length. [batch, length, d] -> [picked, d]; None leaves `x` as it is."""
    return x if picked is None else tf.gather(tf.reshape(x, [-1, x.shape[-1]]), picked)


class _Layer(keras.layers.Layer):
    """A layer whose constructor is told every size, and so makes its weights at once."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.built = True

    def add_matrix(self, name: str, shape: tuple[int, int]) -> keras.Variable:
        """It stays float32 under mixed precision, so that only what is read of it needs a cast."""
        initializer = _unwritten_matrix if _BLANK.get() else random_matrix
        return self.add_weight(name=name, shape=shape, initializer=initializer, autocast=False)

    def look_up(self, table: keras.Variable, ids: tf.Tensor, training: bool) -> tf.Tensor:
        gather = kernels.lookup if training else tf.gather
        return tf.cast(gather(tf.convert_to_tensor(table), ids), self.compute_dtype)


class Dense(_Layer):
    def __init__(self, d_in: int, d_out: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.kernel = self.add_matrix("kernel", (d_in, d_out))
        self.bias = self.add_weight(name="bias", shape=(d_out,), initializer="zeros")
        self.int8 = False  # the compiled train step may turn this on

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        d_in, d_out = self.kernel.shape
        flat, kernel = tf.reshape(x, [-1, d_in]), tf.convert_to_tensor(self.kernel)
        if self.int8:
            y = kernels.matmul_int8(flat, kernel)
        else:
            y = (kernels.matmul if training else tf.matmul)(flat, tf.cast(kernel, x.dtype))
        # The bias comes after the reshape, or TensorFlow would fuse it with the product into a slower kernel.
        return tf.nn.bias_add(tf.reshape(y, tf.concat([tf.shape(x)[:-1], [d_out]], 0)), self.bias)


class Embedding(_Layer):
    def __init__(self, size: int, d_model: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.table = self.add_matrix("table", (size, d_model))

    def call(self, ids: tf.Tensor, training: bool = False) -> tf.Tensor:
        return self.look_up(self.table, ids, training)


def sinusoids(length: int, d_model: int) -> np.ndarray:
    """Sines in the even columns and cosines in the odd ones, with wavelengths from 2π to 10,000 · 2π."""
    column = np.arange(d_model)
    angle = np.arange(length)[:, None] / 10_000 ** (2 * (column // 2) / d_model)
    return np.where(column % 2 == 0, np.sin(angle), np.cos(angle)).astype(np.float32)


class PositionalEncoding(_Layer):
    """Adds a vector for each position: fixed sinusoids times `scale`, or with `learned`, a trained table as in BERT."""

    def __init__(self, max_seq_len: int, d_model: int, learned: bool = False, scale: float = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.max_seq_len = max_seq_len
        if learned:
            self.table = self.add_matrix("table", (max_seq_len, d_model))
        else:
            self.table = tf.constant(scale * sinusoids(max_seq_len, d_model))

    def call(self, x: tf.Tensor, position_ids: tf.Tensor | None = None, training: bool = False) -> tf.Tensor:
        if position_ids is None:
            if (x.shape[1] or 0) > self.max_seq_len:
                raise UserError(f"The input has {x.shape[1]} tokens, more than max_seq_len={self.max_seq_len}.")
            length, problem = tf.shape(x)[1], "The input is longer than max_seq_len."
            with tf.control_dependencies([tf.debugging.assert_less_equal(length, self.max_seq_len, problem)]):
                position_ids = tf.range(length)[None]
        return x + self.look_up(self.table, position_ids, training)


class MultiHeadAttention(_Layer):
    """Self-attention, softmax(QKᵀ / √d) V, in `n_heads` slices of the model's width at once."""

    def __init__(self, d_model: int, n_heads: int, drop_rate: float = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if d_model % n_heads:
            raise UserError(f"d_model ({d_model}) must be divisible by n_heads ({n_heads}).")
        self.n_heads, self.d_head = n_heads, d_model // n_heads
        self.qkv = Dense(d_model, 3 * d_model, dtype=self.dtype_policy)
        self.dropout = kernels.Dropout(drop_rate, dtype=self.dtype_policy)
        self.out = Dense(d_model, d_model, dtype=self.dtype_policy)

    def call(
        self,
        x: tf.Tensor,
        attention_mask: tf.Tensor | None = None,
        training: bool = False,
        return_weights: bool = False,
    ) -> Any:
        sliced = [tf.shape(x)[0], tf.shape(x)[1], self.n_heads, self.d_head]
        qkv = tf.split(self.qkv(x, training=training), 3, axis=-1)
        q, k, v = (tf.transpose(tf.reshape(part, sliced), [0, 2, 1, 3]) for part in qkv)  # [batch, heads, length, d]

        scores = tf.matmul(q / math.sqrt(self.d_head), k, transpose_b=True)  # [batch, heads, length, length]
        scores = tf.cast(scores, tf.float32)  # a softmax needs more than 16 bits
        if attention_mask is not None:
            scores += tf.where(attention_mask, 0.0, -1e9)
        weights = tf.cast(tf.nn.softmax(scores), x.dtype)

        heads = tf.matmul(self.dropout(weights, training=training), v)  # [batch, heads, length, d_head]
        joined = tf.reshape(tf.transpose(heads, [0, 2, 1, 3]), tf.shape(x))  # [batch, length, d_model]
        y = self.out(joined, training=training)
        return (y, weights) if return_weights else y


def gelu(x: tf.Tensor) -> tf.Tensor:
    """x times the share of the normal distribution below x. BERT's is this exact form, not the tanh one."""
    # LiteRT has no erf. It recognises this expression, in this order.
    exact = tf.cast(x, tf.float32)
    return tf.cast(0.5 * exact * (1 + tf.math.erf(exact * math.sqrt(0.5))), x.dtype)


class FeedForward(_Layer):
    def __init__(self, d_model: int, dff: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.up = Dense(d_model, dff, dtype=self.dtype_policy)
        self.down = Dense(dff, d_model, dtype=self.dtype_policy)

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        return self.down(gelu(self.up(x, training=training)), training=training)


class LayerNorm(_Layer):
    """Gives each token's vector the mean 0 and the variance 1, then a learned scale and shift."""

    def __init__(self, d_model: int, epsilon: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.epsilon = epsilon
        self.gamma = self.add_weight(name="gamma", shape=(d_model,), initializer="ones", autocast=False)
        self.beta = self.add_weight(name="beta", shape=(d_model,), initializer="zeros", autocast=False)

    def call(self, x: tf.Tensor) -> tf.Tensor:
        exact = tf.cast(x, tf.float32)
        centred = exact - tf.reduce_mean(exact, -1, keepdims=True)
        variance = tf.reduce_mean(tf.square(centred), -1, keepdims=True)
        return tf.cast(centred * tf.math.rsqrt(variance + self.epsilon) * self.gamma + self.beta, x.dtype)


class EncoderLayer(_Layer):
    """Attention, then feed-forward, each followed by "add and norm"."""

    def __init__(
        self,
        d_model: int,
        n_heads: int,
        dff: int,
        drop_rate: float = 0.1,
        attention_drop_rate: float | None = None,
        norm_epsilon: float = 1e-12,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        attention_drop_rate = drop_rate if attention_drop_rate is None else attention_drop_rate
        self.attention = MultiHeadAttention(d_model, n_heads, attention_drop_rate, dtype=self.dtype_policy)
        self.attention_norm = LayerNorm(d_model, norm_epsilon, dtype=self.dtype_policy)
        self.feed_forward = FeedForward(d_model, dff, dtype=self.dtype_policy)
        self.feed_forward_norm = LayerNorm(d_model, norm_epsilon, dtype=self.dtype_policy)
        self.dropout = kernels.Dropout(drop_rate, dtype=self.dtype_policy)

    def call(
        self,
        x: tf.Tensor,
        attention_mask: tf.Tensor | None = None,
        training: bool = False,
        return_weights: bool = False,
        picked: tf.Tensor | None = None,
    ) -> Any:
        attended, weights = self.attention(x, attention_mask, training=training, return_weights=True)
        # Only attention mixes positions, so from here on those that nobody will read can be left out.
        x = self.attention_norm(pick(x + self.dropout(attended, training=training), picked))
        x = self.feed_forward_norm(x + self.dropout(self.feed_forward(x, training=training), training=training))
        return (x, weights) if return_weights else x


class Encoder(_Layer):
    """`n_layers` encoder layers, one on top of the other. [batch, length, d_model] in and out."""

    def __init__(
        self,
        n_layers: int,
        d_model: int,
        n_heads: int,
        dff: int,
        drop_rate: float = 0.1,
        attention_drop_rate: float | None = None,
        norm_epsilon: float = 1e-12,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.blocks = [
            EncoderLayer(d_model, n_heads, dff, drop_rate, attention_drop_rate, norm_epsilon, dtype=self.dtype_policy)
            for _ in range(n_layers)
        ]

    def call(
        self,
        x: tf.Tensor,
        attention_mask: tf.Tensor | None = None,
        training: bool = False,
        return_weights: bool = False,
        layers: Sequence[int] = (-1,),
        picked: tf.Tensor | None = None,
    ) -> Any:
        """The outputs of the chosen `layers`, side by side, at the `picked` positions. Layer 0 is the input."""
        states, all_weights = [x], []
        for block in self.blocks:
            read = picked if block is self.blocks[-1] else None
            x, weights = block(x, attention_mask, training=training, return_weights=True, picked=read)
            states.append(x)
            all_weights.append(weights)
        x = tf.concat([x if states[i] is x else pick(states[i], picked) for i in layers], axis=-1)
        return (x, all_weights) if return_weights else x


class WordHead(_Layer):
    """The masked-language head. It scores a piece with the same vector that embeds it, so `call` takes that table."""

    def __init__(self, d_model: int, vocab_size: int, norm_epsilon: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.transform = Dense(d_model, d_model, dtype=self.dtype_policy)
        self.norm = LayerNorm(d_model, norm_epsilon, dtype=self.dtype_policy)
        self.bias = self.add_weight(name="bias", shape=(vocab_size,), initializer="zeros", autocast=False)

    def call(self, x: tf.Tensor, table: tf.Tensor, training: bool = False) -> tf.Tensor:
        x = self.norm(gelu(self.transform(x, training=training)))
        return tf.cast(tf.matmul(x, tf.cast(table, x.dtype), transpose_b=True), tf.float32) + self.bias
