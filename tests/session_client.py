"""Load a SavedModel as TF Serving does, through a session and without tfbert. Hex strings in, JSON out."""

import json
import sys

import tensorflow as tf
import tensorflow_text  # noqa: F401 (registers the tokeniser ops)

answers = []
with tf.compat.v1.Session(graph=tf.Graph()) as session:
    signature = tf.compat.v1.saved_model.load(session, ["serve"], sys.argv[1]).signature_def["serving_default"]
    fetches = {name: output.name for name, output in signature.outputs.items()}
    for batch in json.load(sys.stdin):
        feeds = {signature.inputs[name].name: list(map(bytes.fromhex, texts)) for name, texts in batch.items()}
        outputs = session.run(fetches, feeds)
        answers.append({name: array.tolist() for name, array in outputs.items()})
assert "tfbert" not in sys.modules
print(json.dumps(answers, default=bytes.decode))
