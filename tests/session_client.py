"""Load SavedModels as TF Serving does, through a session and without tfbert. A line of JSON in, a line out."""

import json
import sys

import numpy as np
import tensorflow as tf
import tensorflow_text  # noqa: F401 (registers the tokeniser ops)


def run(session, signature, inputs):
    fetches = {name: output.name for name, output in signature.outputs.items()}
    outputs = session.run(fetches, {tensor.name: inputs[name] for name, tensor in signature.inputs.items()})
    return {name: array.tolist() for name, array in outputs.items()}


def answer(path, batches, ids):
    """The strings of `batches` are in hex."""
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], path).signature_def
        decoded = [{name: list(map(bytes.fromhex, texts)) for name, texts in batch.items()} for batch in batches]
        from_texts = [run(session, signatures["serving_default"], batch) for batch in decoded]
        return from_texts, run(session, signatures["logits"], {"token_ids": ids, "type_ids": np.zeros_like(ids)})


for line in sys.stdin:
    answers = answer(**json.loads(line))
    assert "tfbert" not in sys.modules
    print(json.dumps(answers, default=bytes.decode), flush=True)
