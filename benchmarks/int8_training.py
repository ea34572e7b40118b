"""Dev F1 after one epoch on part of a CoNLL folder, with bfloat16 products and with int8 ones, over three seeds.

python benchmarks/int8_training.py conll2003
"""

import statistics
import sys
import tempfile
from dataclasses import replace

from tfbert.config import TrainOptions
from tfbert.corpora import splits
from tfbert.training.run import run

base = TrainOptions(data=sys.argv[1], epochs=1, frozen_layers=0)
data = splits.read("ner", base)
data = splits.Splits(data.train[::14], data.dev[::5], [])
for precision in "bfloat16", "int8":
    scores = []
    for seed in range(3):
        with tempfile.TemporaryDirectory() as output:
            scores.append(
                run("ner", data, replace(base, output=output, seed=seed, precision=precision))[1]["dev"]["f1"]
            )
    print(f"\n{precision}: F1 {statistics.mean(scores):.1f} ± {statistics.stdev(scores):.1f}", flush=True)
