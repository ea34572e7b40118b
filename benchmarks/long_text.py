"""One text of 100,000 characters, then one of 1,000,000, through `predict` or an export: time and peak memory.

python benchmarks/long_text.py squad/dev-v1.1.json dslim/bert-base-NER
python benchmarks/long_text.py squad/dev-v1.1.json serving/ner/1
"""

import json
import resource
import sys
import time
from pathlib import Path

import tensorflow as tf
import tensorflow_text  # noqa: F401 (registers the tokeniser ops)

import tfbert

data, model = sys.argv[1:]
text = " ".join(p["context"] for article in json.loads(Path(data).read_bytes())["data"] for p in article["paragraphs"])
if Path(model, "saved_model.pb").exists():
    session = tf.compat.v1.Session(graph=tf.Graph())
    signature = tf.compat.v1.saved_model.load(session, ["serve"], model).signature_def["serving_default"]
    predict = session.make_callable([x.name for x in signature.outputs.values()], [signature.inputs["text"].name])
else:
    predict = tfbert.load(model).predict
predict(["A first call."])
for size in 100_000, 1_000_000:
    started = time.process_time()
    predict([text[:size]])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{size:,} characters: {time.process_time() - started:.0f} s of CPU time, {peak:.1f} GB", flush=True)
