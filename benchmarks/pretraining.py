"""What masked-language pretraining from scratch is worth to a tagger with 500 Resume sentences.

    python benchmarks/pretraining.py --corpora=DIR

Both sides have the same sizes, vocabulary and recipe. The pretraining text comes from training files only.
"""

import json
import statistics
import tempfile
from pathlib import Path

from absl import app, flags

import tfbert
from tfbert.config import ReadOptions
from tfbert.corpora import splits
from tfbert.training import scratch

CORPORA = flags.DEFINE_string("corpora", None, "The folder of public corpora.", required=True)
EPOCHS = flags.DEFINE_integer("epochs", 3, "Of pretraining.")
SOURCES = [
    ("ner", "ner/resume/train.char.bmes"),
    ("ner", "ner/cluener/train.json"),
    ("classifier", "classification/chnsenticorp/train.tsv"),
]


def main(_: list[str]) -> None:
    corpora, resume = Path(CORPORA.value), Path(CORPORA.value, "ner/resume")

    def texts(task: str, path: Path) -> list[str]:
        return [example.inputs[0] for example in splits.read_all(task, {"train": path}, ReadOptions())["train"]]

    held_out = {text for split in ("dev", "test") for text in texts("ner", resume / f"{split}.char.bmes")}
    lines = [text for task, name in SOURCES for text in texts(task, corpora / name) if text not in held_out]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "text.txt").write_text("\n".join(lines), encoding="utf-8")
        options = {"model": "scratch", "epochs": EPOCHS.value, "output": folder / "pretrained"}
        task = tfbert.train("mlm", folder / "text.txt", **options).trainable_task
        tfbert.Predictor(scratch.build(task), task).save(folder / "random")
        for side in "random", "pretrained":
            scores = []
            for seed in range(3):
                output = folder / f"{side}-{seed}"
                options = {"limit": 500, "epochs": 10, "learning_rate": 1e-3, "seed": seed}
                tfbert.train("ner", resume, model=folder / side, output=output, **options)
                scores.append(json.loads((output / "metrics.json").read_text())["test"]["f1"])
            print(f"\n{side}: test F1 {statistics.mean(scores):.1f} ± {statistics.stdev(scores):.1f}", flush=True)


if __name__ == "__main__":
    app.run(main)
