"""For --freeze_encoder: the encoder's output, computed once and then read back from a temporary file."""

import hashlib
import tempfile
import threading
from typing import Any

import numpy as np
import tensorflow as tf

from tfbert.model import BERT
from tfbert.training.batches import Batch

_INPUTS = ("token_ids", "type_ids", "position_ids", "sequence_ids")


class Frozen:
    """Stands in for a `BERT` on packed rows, and knows rows again that it has seen."""

    def __init__(self, model: BERT, jit_compile: bool = False) -> None:
        self.model, self.config = model, model.config
        self._encode = tf.function(lambda x: model(**x, states_of=(-1,)), jit_compile=jit_compile, autograph=False)
        self._dtype = tf.as_dtype(model.compute_dtype)
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (lives as long as this object)
        self._offsets: dict[bytes, int] = {}
        self._lock = threading.Lock()  # the graph runs two chunks at once

    def with_states(self, batch: Batch) -> Batch:
        """A training batch with its "hidden_states". Only those that the loss reads are stored."""
        inputs = {name: batch[name] for name in _INPUTS}
        needed = (batch["targets"] >= 0).reshape(*batch["token_ids"].shape, -1).max(-1)
        key = _key(needed, *inputs.values())
        if key not in self._offsets:
            self._put(key, self._encode(inputs).numpy()[needed])
        states = np.zeros((*needed.shape, self.config.d_model), self._dtype.as_numpy_dtype)
        states[needed] = self._get(key, int(needed.sum()))
        return batch | {"hidden_states": states}

    def __call__(self, **rows: Any) -> tf.Tensor:
        """Graph code, for the dev set."""
        inputs = {name: rows[name] for name in _INPUTS}
        key = tf.numpy_function(_key, list(inputs.values()), tf.string)
        known = tf.numpy_function(lambda key: key in self._offsets, [key], tf.bool)
        states = tf.cond(
            tf.reshape(known, []),
            lambda: tf.numpy_function(self._get, [key, tf.size(rows["token_ids"])], self._dtype),
            lambda: tf.numpy_function(self._put, [key, self._encode(inputs)], self._dtype),
        )
        shape = tf.shape(rows["token_ids"])
        return self.model(**rows, hidden_states=tf.reshape(states, [shape[0], shape[1], self.config.d_model]))

    def _put(self, key: bytes, states: np.ndarray) -> np.ndarray:
        with self._lock:
            self._offsets[key] = self._file.seek(0, 2)
            self._file.write(states.tobytes())
        return states

    def _get(self, key: bytes, count: int) -> np.ndarray:
        with self._lock:
            self._file.seek(self._offsets[key])
            content = self._file.read(int(count) * self.config.d_model * self._dtype.size)
        return np.frombuffer(content, self._dtype.as_numpy_dtype).reshape(-1, self.config.d_model)


def _key(*arrays: np.ndarray) -> bytes:
    return (
        hashlib.sha256(b"".join(str(array.shape).encode() + array.tobytes() for array in arrays)).hexdigest().encode()
    )
