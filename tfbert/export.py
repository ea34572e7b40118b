"""The graph from strings to results, and its SavedModel. `predict` and `evaluate` run this same graph."""

from pathlib import Path
from typing import Any

import tensorflow as tf

from tfbert import folders
from tfbert.config import MAX_TEXT_CHARS
from tfbert.errors import UserError
from tfbert.model import BERT
from tfbert.tasks import Task
from tfbert.text import packing

CHUNK_TOKENS = 2048  # the encoder takes this many at a time, so that its memory does not grow with the request


def serving_function(model: BERT, task: Task) -> tf.types.experimental.PolymorphicFunction:
    def serve(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        with tf.device("CPU"):
            # An error would fail everyone's requests in the server's batch, so a text over the limit is only marked.
            too_long = tf.reduce_any([tf.strings.length(texts, "UTF8_CHAR") > MAX_TEXT_CHARS for texts in inputs], 0)
            inputs = tuple(tf.where(too_long, "", texts) for texts in inputs)
            windows = task.windows(*inputs)
            rows = packing.best_fit(windows.ids.row_lengths(), task.window, trim=True)
            model_inputs = packing.model_inputs(windows, rows)
        log_probs = task.log_probs(_in_chunks(model, model_inputs), model_inputs)
        with tf.device("CPU"):
            return task.decode(rows.unpack(log_probs), windows, *inputs) | {"too_long": too_long}

    signature = [tf.TensorSpec([None], tf.string, name) for name in task.input_names]
    return tf.function(serve, input_signature=signature, autograph=False)


def _in_chunks(model: BERT, inputs: dict[str, tf.Tensor]) -> tf.Tensor:
    n_rows, width = tf.unstack(tf.shape(inputs["token_ids"]))
    step = tf.maximum(CHUNK_TOKENS // width, 1)
    n_chunks = (n_rows + step - 1) // step
    size = model.compute_output_shape((None, None))[-1]

    def run(i: tf.Tensor, outputs: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
        output = model(**{name: rows[i * step : (i + 1) * step] for name, rows in inputs.items()})
        return i + 1, outputs.write(i, tf.reshape(tf.cast(output, tf.float32), [-1, size]))

    outputs = tf.TensorArray(tf.float32, n_chunks, element_shape=[None, size], infer_shape=False)
    _, outputs = tf.while_loop(lambda i, _: i < n_chunks, run, (0, outputs), parallel_iterations=1)
    return tf.reshape(outputs.concat(), [n_rows, width, size])


def write(model: BERT, task: Task, base: Path) -> Path:
    """Write the next version under `base`. It appears whole or not at all, since the server polls that folder."""
    if base.is_file():
        raise UserError(f"{base} is a file. Choose a folder to export into.")
    if model.compute_dtype != "float32":
        model = model.copy("float32")
    module: Any = tf.Module()
    # Only the raw variables: tracking the Keras model too stores the weights twice, and TF Serving cannot load it.
    module.weights = [weight.value for weight in model.weights] + task.variables
    module.vocabulary = task.tokenizer.vocabulary.op
    signature = serving_function(model, task).get_concrete_function()
    with folders.staging(base) as stage:
        tf.saved_model.save(module, str(stage / "model"), signatures=signature)
        versions = [int(path.name) for path in base.iterdir() if path.name.isdecimal()]
        return (stage / "model").rename(base / str(max(versions, default=0) + 1))
