"""The sides of `speed.py --work=race`: from the command to a dev F1 of 94.5 on CoNLL-2003, start-up included.

Both have tfbert's default schedule, are scored after each epoch, and stop at the first epoch that is good enough.
"""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

from train_sides import MODEL

from tfbert.config import ReadOptions
from tfbert.corpora import ner

TASKS = {"ner": "ner/conll2003"}
TARGET = 94.5
EPOCHS, BATCH_SIZE = 4, 32


def race(dev_scores: Callable[[Path, Path], Iterator[float]]) -> Callable:
    def side(task: str, corpora: Path, scratch: Path) -> dict[str, float]:
        started = time.perf_counter()
        with closing(dev_scores(corpora / TASKS[task], scratch)) as scores:
            for score in scores:
                if score >= TARGET:
                    return {"runs/day": 86_400 / (time.perf_counter() - started), "score": score}
        sys.exit(f"No epoch reached F1 {TARGET}.")

    return side


def tfbert_scores(data: Path, scratch: Path) -> Iterator[float]:
    command = [sys.executable, "-m", "tfbert", "train", "ner", f"--data={data}", f"--model={MODEL}"]
    output = f"--output={tempfile.mkdtemp(dir=scratch)}"
    with subprocess.Popen([*command, output], stderr=subprocess.PIPE, text=True) as process:
        try:
            for line in process.stderr:
                if found := re.search(r"Epoch \d+: .* dev F1 ([\d.]+)", line):
                    yield float(found[1])
        finally:
            process.kill()


def transformers_scores(data: Path, scratch: Path) -> Iterator[float]:
    import peer_training
    import torch
    import transformers
    from seqeval.metrics import f1_score

    tokenizer, numbers = transformers.AutoTokenizer.from_pretrained(MODEL), {}

    def read(name: str) -> Iterator[dict]:
        """The tag of a word goes on its first piece."""
        for example in ner.read(data / name, ReadOptions()):
            row = tokenizer(example.text, truncation=True)
            labels = [-100] * len(row["input_ids"])
            for start, tag in zip(example.token_starts, example.token_tags(example.spans), strict=True):
                labels[row.char_to_token(start)] = numbers.setdefault(tag, len(numbers))
            yield {**row, "labels": labels}

    train, dev = list(read("train.txt")), list(read("valid.txt"))
    transformers.set_seed(0)
    model = transformers.AutoModelForTokenClassification.from_pretrained(MODEL, num_labels=len(numbers))
    learn, tags = peer_training.learner(model, EPOCHS * -(-len(train) // BATCH_SIZE)), list(numbers)
    for epoch in range(EPOCHS):
        learn(peer_training.batches(train, BATCH_SIZE, epoch))
        gold, found = [], []
        with torch.no_grad(), torch.autocast(peer_training.DEVICE, torch.bfloat16, peer_training.BFLOAT16):
            for batch in peer_training.batches(dev, BATCH_SIZE):
                for labels, best in zip(batch["labels"], model.eval()(**batch).logits.argmax(-1), strict=True):
                    gold.append([tags[i] for i in labels[labels >= 0].tolist()])
                    found.append([tags[i] for i in best[labels >= 0].tolist()])
        yield 100 * f1_score(gold, found)


SIDES = {"tfbert": race(tfbert_scores), "transformers tuned": race(transformers_scores)}
MATCHES = [("tfbert", ["transformers tuned"])]
