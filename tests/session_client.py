"""Load a SavedModel as TF Serving does, through a session and without tfbert. Hex strings and ids in, JSON out."""

import json
import sys

import numpy as np
import tensorflow as tf
import tensorflow_text  # noqa: F401 (registers the tokeniser ops)

request = json.load(sys.stdin)
with tf.compat.v1.Session(graph=tf.Graph()) as session:
    signatures = tf.compat.v1.saved_model.load(session, ["serve"], sys.argv[1]).signature_def

    def run(signature, inputs):
        fetches = {name: output.name for name, output in signature.outputs.items()}
        outputs = session.run(fetches, {tensor.name: inputs[name] for name, tensor in signature.inputs.items()})
        return {name: array.tolist() for name, array in outputs.items()}

    answers = [
        run(signatures["serving_default"], {name: list(map(bytes.fromhex, texts)) for name, texts in batch.items()})
        for batch in request["batches"]
    ]
    from_ids = run(signatures["logits"], {"token_ids": request["ids"], "type_ids": np.zeros_like(request["ids"])})
assert "tfbert" not in sys.modules
print(json.dumps([answers, from_ids], default=bytes.decode))
