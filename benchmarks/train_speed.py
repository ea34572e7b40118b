"""NER training speed against transformers, on this machine, one side after the other.

    python benchmarks/train_speed.py --data=conll2003/train.txt

Every side trains for two epochs in a process of its own, and the second epoch is timed, so that compilation and
kernel caches count against nobody. Real tokens are pieces with [CLS] and [SEP], without padding.
"""

import json
import os
import random
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from absl import app, flags

from tfbert.config import ReadOptions, TrainOptions
from tfbert.corpora import ner, spans
from tfbert.corpora.splits import Splits

DATA = flags.DEFINE_string("data", None, "A CoNLL file.", required=True)
MODEL = flags.DEFINE_string("model", "google-bert/bert-base-cased", "The checkpoint that every side starts from.")
SENTENCES = flags.DEFINE_integer("sentences", 1600, "How many to draw; transformers' defaults get a sixth of them.")
SIDE = flags.DEFINE_string("side", None, "Run one side only, and print its figures as JSON.")
BATCH_SIZE = 32


def tfbert_side(examples: list[spans.TaggedText]) -> tuple[int, float]:
    import numpy as np

    from tfbert.training import recipe, start
    from tfbert.training.batches import Batcher
    from tfbert.training.step import TrainStep, working_copy

    options = TrainOptions(data=DATA.value, model=MODEL.value, batch_size=BATCH_SIZE)
    predictor, _ = start.set_up("ner", Splits(examples, examples, []), options)
    task, batcher = predictor.task, Batcher(predictor.task)
    plan = recipe.plan(options, predictor.model.config, task, len(examples), batcher.count_tokens(examples))
    step = TrainStep(working_copy(predictor.model, options)[0], task, plan, options)
    for epoch in range(2):
        started, tokens = time.perf_counter(), 0
        batches = batcher.epoch(examples, plan.rows, plan.width, np.random.default_rng(epoch))  # packing is timed
        for number, (_, batch) in enumerate(batches):
            float(step(batch, 0.1, number))
            tokens += int(np.count_nonzero(batch["sequence_ids"]))
    return tokens, time.perf_counter() - started


def transformers_side(examples: list[spans.TaggedText], **arguments: object) -> tuple[int, float]:
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL.value)
    tag_ids: dict[str, int] = {}
    rows = []
    for example in examples:
        tags = [tag_ids.setdefault(tag, len(tag_ids)) for tag in example.token_tags(example.spans)]
        ends = [*example.token_starts[1:], None]
        words = [example.text[start:end].strip() for start, end in zip(example.token_starts, ends, strict=True)]
        encoded = tokenizer(words, is_split_into_words=True, truncation=True)
        rows.append({**encoded, "labels": [-100 if word is None else tags[word] for word in encoded.word_ids()]})

    ended = []

    class Clock(transformers.TrainerCallback):
        def on_epoch_end(self, *args: object, **kwargs: object) -> None:
            ended.append(time.perf_counter())

    with tempfile.TemporaryDirectory() as output:
        settings = transformers.TrainingArguments(
            output,
            num_train_epochs=2,
            per_device_train_batch_size=BATCH_SIZE,
            save_strategy="no",
            use_cpu=not torch.cuda.is_available(),
            **arguments,
        )
        model = transformers.AutoModelForTokenClassification.from_pretrained(MODEL.value, num_labels=len(tag_ids))
        collator = transformers.DataCollatorForTokenClassification(tokenizer)
        transformers.Trainer(model, settings, collator, rows, callbacks=[Clock()]).train()
    return sum(len(row["input_ids"]) for row in rows), ended[1] - ended[0]


SIDES = {
    "transformers, defaults": lambda examples: transformers_side(examples[: len(examples) // 6]),
    "transformers, tuned": lambda examples: transformers_side(
        examples, bf16=True, train_sampling_strategy="group_by_length", optim="adamw_torch_fused"
    ),
    "tfbert": tfbert_side,
}


def measure(side: str) -> dict[str, float]:
    examples = random.Random(0).sample(ner.read(Path(DATA.value), ReadOptions()), SENTENCES.value)
    tokens, seconds = SIDES[side](examples)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"speed": tokens / seconds, "gigabytes": peak / 1e9}


def main(_: list[str]) -> None:
    if SIDE.value:
        print("\n" + json.dumps(measure(SIDE.value)))
        return
    # XLA logs each compilation under this setting.
    environment = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "device_compilation_profiler=1"}
    results = {}
    for side in SIDES:
        print(f"Running {side} ...", file=sys.stderr)
        command = [sys.executable, *sys.argv, f"--side={side}"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        compilations = len(re.findall(r"(?i)compiled \S+ \d+ times", done.stderr))
        results[side] = json.loads(done.stdout.splitlines()[-1]) | {"compilations": compilations}

    print("| | Real tokens/s | tfbert is faster by | Peak memory | XLA compilations |\n|---|---|---|---|---|")
    for side, result in results.items():
        row = "| {side} | {speed:,.0f} | {ratio:.2f}x | {gigabytes:.1f} GB | {compilations} |"
        print(row.format(side=side, ratio=results["tfbert"]["speed"] / result["speed"], **result))


if __name__ == "__main__":
    app.run(main)
