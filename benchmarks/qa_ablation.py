"""What self-ensemble, self-distillation and augmentation are worth, each alone and all together.

    python benchmarks/qa_ablation.py --data=squad/train-v1.1.json --test=xquad.en.json

Epochs are chosen on a dev set held out of --data. The scores are those of the kept model on --test.
"""

import statistics
import tempfile
from dataclasses import replace
from pathlib import Path

from absl import app, flags

from tfbert.config import TrainOptions
from tfbert.corpora import qa, splits
from tfbert.training.run import run

VARIANTS = {
    "plain": {},
    "ensemble": {"ensemble": 3},
    "self_distill": {"self_distill": True},
    "augment": {"augment": True},
    "all": {"ensemble": 3, "self_distill": True, "augment": True},
}
DATA = flags.DEFINE_string("data", None, "A SQuAD file to train on.", required=True)
TEST = flags.DEFINE_string("test", None, "A SQuAD file to score.", required=True)
MODEL = flags.DEFINE_string("model", "google/bert_uncased_L-2_H-128_A-2", "The checkpoint to start from.")
LIMIT = flags.DEFINE_integer("limit", 3000, "Training questions.")
DEV = flags.DEFINE_integer("dev", 400, "Dev questions.")
EPOCHS = flags.DEFINE_integer("epochs", 4, "Passes over the data.")
SEEDS = flags.DEFINE_integer("seeds", 3, "Runs of each variant.")
NAMES = flags.DEFINE_list("variants", list(VARIANTS), "Which to run.")


def spread(values: list[float]) -> str:
    return f"{statistics.mean(values):.1f}" + (f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else "")


def main(_: list[str]) -> None:
    base = TrainOptions(data=DATA.value, model=MODEL.value, epochs=EPOCHS.value)
    data = splits.read("qa", base)
    # Evenly spaced, so that a few questions still cover every article.
    train, dev = (part[:: max(len(part) // n, 1)][:n] for part, n in [(data.train, LIMIT.value), (data.dev, DEV.value)])
    data = splits.Splits(train, dev, qa.read(Path(TEST.value), base))
    print("| | Exact match | F1 | Seconds |\n|---|---|---|---|")
    for name in NAMES.value:
        runs = []
        for seed in range(SEEDS.value):
            with tempfile.TemporaryDirectory() as output:
                runs.append(run("qa", data, replace(base, output=output, seed=seed, **VARIANTS[name]))[1])
        scores = (spread([metrics["test"][key] for metrics in runs]) for key in ("exact_match", "f1"))
        print(f"| {name} | {' | '.join(scores)} | {spread([metrics['seconds'] for metrics in runs])} |", flush=True)


if __name__ == "__main__":
    app.run(main)
