"""Faster ways to run the encoder for prediction. The text steps, the head and the decoding stay as they are."""

import functools
import hashlib
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfbert import folders, hardware, layers
from tfbert.errors import log
from tfbert.model import BERT
from tfbert.process import quiet

# From embedded rows [rows, width, d_model], their sequence ids and `picked` to the output of the chosen layers there.
Engine = Callable[[tf.Tensor, tf.Tensor, tf.Tensor | None], tf.Tensor]
CACHED_ENCODERS = 8


class Accelerated:
    """Stands in for a `BERT` on packed rows."""

    def __init__(self, model: BERT, engine: Callable[[BERT, Sequence[int]], Engine]) -> None:
        self._model, self._engine = model, functools.cache(functools.partial(engine, model))

    def __call__(
        self, states_of: Sequence[int] | None = None, picked: tf.Tensor | None = None, **rows: Any
    ) -> tf.Tensor:
        with tf.init_scope():
            encode = self._engine(tuple(states_of or (-1,)))
        x = self._model.embed(rows["token_ids"], rows["type_ids"], rows["position_ids"])
        return self._model(**rows, states_of=states_of, hidden_states=encode(x, rows["sequence_ids"], picked))


def choose(precision: str) -> tuple[str, Callable[[BERT, Sequence[int]], Engine]]:
    """For a `--precision`: the model's dtype policy, and what runs its encoder."""
    return ("float32", int8) if precision == "int8" else (hardware.policy(precision), one_function)


def is_compiled(model: BERT) -> bool:
    return model.compute_dtype != "float32"


def one_function(model: BERT, chosen: Sequence[int]) -> Engine:
    """All layers share a function, so only one is traced. In 16 bits XLA compiles it, on weights that are cast once."""
    first, xla = model.encoder.blocks[0], is_compiled(model)
    weights = [
        [tf.cast(weight, model.compute_dtype) if xla and weight.ndim > 1 else weight for weight in block.weights]
        for block in model.encoder.blocks
    ]

    @tf.function(jit_compile=xla, autograph=False)
    def layer(x: tf.Tensor, sequence_ids: tf.Tensor, own: list[tf.Tensor], picked: tf.Tensor | None) -> tf.Tensor:
        mask = layers.packing_mask(sequence_ids)
        return first.stateless_call(own, first.non_trainable_variables, x, mask, picked=picked)[0]

    def encode(x: tf.Tensor, sequence_ids: tf.Tensor, picked: tf.Tensor | None) -> tf.Tensor:
        width = tf.shape(x)[1]
        padding = [[0, 0], [0, -width % 16 * xla]]  # XLA compiles each shape anew, so there should be few
        states, sequence_ids = [tf.pad(x, [*padding, [0, 0]])], tf.pad(sequence_ids, padding)
        early = picked is not None and not xla and chosen == (-1,)  # each count of them would be another shape
        for own in weights:
            read = picked if early and own is weights[-1] else None
            states.append(layer(states[-1], sequence_ids, list(map(tf.convert_to_tensor, own)), read))
        return states[-1] if early else layers.pick(tf.concat([states[i] for i in chosen], -1)[:, :width], picked)

    return encode


def int8(model: BERT, chosen: Sequence[int]) -> Engine:
    """LiteRT, on 8-bit weights. It scales each token by itself, so a result does not depend on the batch."""
    from ai_edge_litert.interpreter import Interpreter

    content, lock = _converted(model, chosen), threading.Lock()
    with quiet():
        interpreter = Interpreter(model_content=content, num_threads=hardware.threads())
        interpreter.allocate_tensors()
    inputs = sorted(interpreter.get_input_details(), key=lambda place: -len(place["shape"]))  # they come in any order
    (output,) = interpreter.get_output_details()

    def run(*arrays: np.ndarray) -> np.ndarray:
        with lock:
            for place, array in zip(inputs, arrays, strict=True):
                interpreter.resize_tensor_input(place["index"], array.shape)
            interpreter.allocate_tensors()
            for place, array in zip(inputs, arrays, strict=True):
                interpreter.set_tensor(place["index"], array)
            interpreter.invoke()
            return interpreter.get_tensor(output["index"])

    def encode(x: tf.Tensor, sequence_ids: tf.Tensor, picked: tf.Tensor | None) -> tf.Tensor:
        read = tf.reshape(tf.range(tf.size(sequence_ids)), tf.shape(sequence_ids)) if picked is None else picked
        states = tf.numpy_function(run, [x, sequence_ids, tf.reshape(read, [-1])], tf.float32)
        return tf.reshape(states, [*tf.unstack(tf.shape(read)), len(chosen) * model.config.d_model])

    return encode


def _converted(model: BERT, chosen: Sequence[int]) -> bytes:
    """The encoder as a LiteRT model, from the user's cache if these weights have been converted before."""
    key = hashlib.sha256(repr((model.config, tuple(chosen), tf.__version__)).encode())
    for source in layers.__file__, __file__:
        key.update(Path(source).read_bytes())
    for weight in model.encoder.weights:
        key.update(memoryview(tf.convert_to_tensor(weight)))
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "tfbert").expanduser()
    path = cache / f"{key.hexdigest()}.tflite"
    with suppress(OSError):
        os.utime(path)
        return path.read_bytes()

    log.info(f"Converting the encoder to int8, once. It is kept in {cache}.")
    content = _convert(model, chosen)
    with suppress(OSError):  # a cache that cannot be written costs only time
        cache.mkdir(0o700, parents=True, exist_ok=True)
        with folders.writing(path) as stage:
            stage.write_bytes(content)
        for old in sorted(cache.glob("*.tflite"), key=os.path.getmtime)[:-CACHED_ENCODERS]:
            old.unlink()
    return content


def _convert(model: BERT, chosen: Sequence[int]) -> bytes:
    def encode(x: tf.Tensor, sequence_ids: tf.Tensor, picked: tf.Tensor) -> tf.Tensor:
        return model.encoder(x, layers.packing_mask(sequence_ids), layers=chosen, picked=picked)

    ids = [tf.TensorSpec([None] * rank, tf.int32) for rank in (2, 1)]
    inputs = [tf.TensorSpec([None, None, model.config.d_model]), *ids]
    function = tf.function(encode, inputs, autograph=False).get_concrete_function()
    holder = tf.Module()
    holder.weights = list(function.variables)
    with quiet():
        converter = tf.lite.TFLiteConverter.from_concrete_functions([function], holder)
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        return converter.convert()
