"""The graph from strings to results, and its SavedModel. `predict` and `evaluate` run this same graph."""

from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from tfbert import folders, hardware
from tfbert.config import MAX_TEXT_CHARS
from tfbert.errors import UserError
from tfbert.model import BERT
from tfbert.tasks import Task
from tfbert.tasks.base import Rows
from tfbert.text import ops, packing

CHUNK_TOKENS = 2048  # the encoder takes this many in one pass, so that its memory does not grow with the request
CHUNKS_AT_ONCE = 2  # while one is in an operation that uses a single core, the other has the rest
ROW_TOKENS = 64  # attention costs by the width of a row; a longer window gets a row to itself
_CHUNK_PADDING = 64  # tokens; more costs as much as reading the weights for another chunk
_WARM_UP_TEXTS = ("Maria Rossi flew to Oslo.", "王芳在北京教书。 " * 80)


def serving_function(
    model: BERT, task: Task, chunk_tokens: int = CHUNK_TOKENS, one_width: bool = False
) -> tf.types.experimental.PolymorphicFunction:
    """`one_width` gives all rows of a request the same, for a model that is compiled anew for each shape."""

    def serve(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        with tf.device("CPU"):
            # An error would fail everyone's requests in the server's batch, so a text over the limit is only marked.
            too_long = tf.reduce_any([_is_too_long(texts) for texts in inputs], 0)
            inputs = tuple(tf.where(too_long, "", texts) for texts in inputs)
            windows = task.windows(*inputs)
            lengths = tf.cast(windows.ids.row_lengths(), tf.int32)
            capacity = tf.maximum(tf.reduce_max(lengths), 2 * ROW_TOKENS) if one_width else ROW_TOKENS
            rows = packing.best_fit(lengths, capacity, trim=True)
            model_inputs = packing.model_inputs(windows, rows)
        outputs = _in_chunks(model, task, model_inputs, rows.elements, chunk_tokens, one_width)
        with tf.device("CPU"):
            return task.decode(outputs, windows, *inputs) | {"too_long": too_long}

    return tf.function(serve, input_signature=_strings(task.input_names), autograph=False)


def _strings(names: tuple[str, ...]) -> list[tf.TensorSpec]:
    return [tf.TensorSpec([None], tf.string, name) for name in names]


def _is_too_long(texts: tf.Tensor) -> tf.Tensor:
    # By bytes too: invalid UTF-8 can hide several characters in what counts as one.
    return (tf.strings.length(texts, "UTF8_CHAR") > MAX_TEXT_CHARS) | (tf.strings.length(texts) > 4 * MAX_TEXT_CHARS)


def _in_chunks(
    model: BERT, task: Task, rows: Rows, elements: tf.Tensor, chunk_tokens: int, one_width: bool
) -> tf.Tensor:
    """[elements, output_size]. The fullest rows go first, and each chunk is only as wide as its first."""
    widths = tf.reduce_sum(tf.cast((elements >= 0) | one_width, tf.int32), 1)
    order = tf.argsort(-widths, stable=True)

    def run(done: tf.Tensor, outputs: tf.TensorArray, places: tf.TensorArray) -> tuple:
        width = widths[order[done]]
        chosen = order[done : done + tf.maximum(chunk_tokens // width, 1)]
        (chosen,) = ops.keep(tf.cumsum(width - tf.gather(widths, chosen)) <= _CHUNK_PADDING, chosen)
        held, *chunk = (tf.gather(x, chosen)[:, :width] for x in (elements, *rows.values()))
        output = tf.cast(task.outputs(model, dict(zip(rows, chunk, strict=True))), tf.float32)
        real, i = tf.where(held >= 0), outputs.size()
        outputs, places = outputs.write(i, tf.gather_nd(output, real)), places.write(i, tf.gather_nd(held, real))
        return done + tf.size(chosen), outputs, places

    def growing(dtype: tf.DType, *shape: int) -> tf.TensorArray:
        return tf.TensorArray(dtype, 0, dynamic_size=True, element_shape=[None, *shape], infer_shape=False)

    start = 0, growing(tf.float32, task.output_size), growing(tf.int32)
    _, outputs, places = tf.while_loop(
        lambda done, *_: done < tf.size(order), run, start, parallel_iterations=CHUNKS_AT_ONCE
    )
    return tf.gather(outputs.concat(), tf.math.invert_permutation(places.concat()))


def _signatures(model: BERT, task: Task) -> dict[str, Any]:
    """REST has no optional inputs, so those get a signature of their own."""
    serve = serving_function(model, task)

    def without_optional(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        return serve(*inputs, *[tf.zeros_like(inputs[0])] * (len(task.input_names) - len(inputs)))

    def from_ids(token_ids: tf.Tensor, type_ids: tf.Tensor | None = None) -> dict[str, tf.Tensor]:
        config = model.config
        type_ids = tf.zeros_like(token_ids) if type_ids is None else tf.clip_by_value(type_ids, 0, 1)
        fits = (token_ids >= 0) & (token_ids < config.input_vocab_size)
        fits &= (tf.range(tf.shape(token_ids)[1]) < config.max_seq_len) | (token_ids == config.pad_id)
        # At least one column, for a head that reads the first.
        missing = [[0, 0], [0, tf.maximum(1 - tf.shape(token_ids)[1], 0)]]
        token_ids = tf.pad(tf.where(fits, token_ids, config.pad_id), missing, constant_values=config.pad_id)
        logits = model(token_ids[:, : config.max_seq_len], type_ids=tf.pad(type_ids, missing)[:, : config.max_seq_len])
        return {"logits": logits, "valid": tf.reduce_all(fits, axis=1)}

    ids = [tf.TensorSpec([None, None], tf.int32, name) for name in ("token_ids", "type_ids")]
    functions = {
        "serving_default": tf.function(without_optional, _strings(task.required_names), autograph=False),
        "logits": tf.function(from_ids, ids[: len(task.required_names)], autograph=False),
    }
    if task.required_names != task.input_names:
        functions["all_inputs"] = serve
    return {name: function.get_concrete_function() for name, function in functions.items()}


def _warm_up_request(task: Task, text: str) -> bytes:
    record = PredictionLog(predict_log={"request": {"model_spec": {"signature_name": "serving_default"}}})
    for name in task.required_names:
        record.predict_log.request.inputs[name].CopyFrom(tf.make_tensor_proto([text]))
    return record.SerializeToString(deterministic=True)


def write(model: BERT, task: Task, base: Path) -> Path:
    """Write the next version under `base`. It appears whole or not at all, since the server polls that folder."""
    if base.is_file():
        raise UserError(f"{base} is a file. Choose a folder to export into.")
    if any(not path.name.isdecimal() for path in base.glob("[!.]*") if path.suffix not in (".config", ".txt")):
        raise UserError(f"{base} holds other things than numbered exports. Choose a new or empty folder for --output.")
    if model.compute_dtype != "float32":
        model = model.copy("float32")
    module: Any = tf.Module()
    # Only the raw variables: tracking the Keras model too stores the weights twice, and TF Serving cannot load it.
    module.weights = [weight.value for weight in model.weights] + task.variables
    module.vocabulary = task.tokenizer.vocabulary.op
    signatures = _signatures(model, task)
    with folders.staging(base) as stage, hardware.file_errors(base):
        tf.saved_model.save(module, str(stage), signatures=signatures)
        (stage / "assets.extra").mkdir()
        with tf.io.TFRecordWriter(str(stage / "assets.extra/tf_serving_warmup_requests")) as writer:
            for text in _WARM_UP_TEXTS:
                writer.write(_warm_up_request(task, text))
        versions = [int(path.name) for path in base.iterdir() if path.name.isdecimal()]
        return folders.publish(stage, base / str(max(versions, default=0) + 1))
