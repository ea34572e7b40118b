"""The usual tutorial recipe for question answering, in tfbert and in transformers, on the same split.

    python benchmarks/qa_tutorial.py --data=squad/train-v1.1.json

The first 5,000 questions, split 80/20 at random; length 384, rate 2e-5, batch 16, weight decay 0.01, one epoch.
transformers gets bfloat16, batches grouped by length and the fused AdamW, not the tutorial's padding to 384.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from absl import app, flags

from tfbert import metrics
from tfbert.config import ReadOptions, TrainOptions
from tfbert.corpora import qa
from tfbert.corpora.splits import Splits

DATA = flags.DEFINE_string("data", None, "A SQuAD file.", required=True)
MODEL = flags.DEFINE_string("model", "distilbert/distilbert-base-uncased", "The checkpoint that both start from.")
QUESTIONS = flags.DEFINE_integer("questions", 5000, "How many to take.")
SIDE = flags.DEFINE_string("side", None, "Run one side only, and print its scores as JSON.")


def tfbert_side(train: list[qa.Question], dev: list[qa.Question], output: str) -> tuple[float, float]:
    from tfbert.training.run import run

    options = TrainOptions(
        data=DATA.value, model=MODEL.value, output=output, epochs=1, batch_size=16, learning_rate=2e-5
    )
    scores = run("qa", Splits(train, dev, []), options)[1]["dev"]
    return scores["exact_match"], scores["f1"]


def transformers_side(train: list[qa.Question], dev: list[qa.Question], output: str) -> tuple[float, float]:
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL.value)

    def encode(example: qa.Question, **options: object) -> transformers.BatchEncoding:
        return tokenizer(example.question.strip(), example.context, max_length=384, truncation="only_second", **options)

    rows = []
    for example in train:
        encoded, (start, end) = encode(example), example.span
        span = [encoded.char_to_token(at, sequence_index=1) for at in (start, end - 1)]
        first, last = (0, 0) if None in span else span
        rows.append({**encoded, "start_positions": first, "end_positions": last})
    settings = transformers.TrainingArguments(
        output,
        num_train_epochs=1,
        per_device_train_batch_size=16,
        learning_rate=2e-5,
        weight_decay=0.01,
        use_cpu=not torch.cuda.is_available(),
        bf16=True,
        train_sampling_strategy="group_by_length",
        optim="adamw_torch_fused",
    )
    transformers.set_seed(0)
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(MODEL.value)
    transformers.Trainer(model, settings, transformers.DataCollatorWithPadding(tokenizer), rows).train()

    scores = []
    for example in dev:  # the best span of the context, of at most 30 pieces
        encoded = encode(example, return_tensors="pt")
        with torch.no_grad():
            starts, ends = (logits[0].float().cpu().numpy() for logits in model.eval()(**encoded.to(model.device))[:2])
        context = np.array(encoded.sequence_ids()) == 1
        allowed = np.triu(np.tril(context[:, None] & context, 29))
        first, last = np.unravel_index(np.where(allowed, starts[:, None] + ends, -np.inf).argmax(), allowed.shape)
        answer = example.context[encoded.token_to_chars(first).start : encoded.token_to_chars(last).end]
        scores.append(metrics.answer_scores(example.question, answer, example.answers))
    return tuple(100 * np.mean(scores, axis=0))


SIDES = {"tfbert": tfbert_side, "transformers": transformers_side}


def main(_: list[str]) -> None:
    if SIDE.value:
        examples = qa.read(Path(DATA.value), ReadOptions())[: QUESTIONS.value]
        random.Random(0).shuffle(examples)
        cut = len(examples) * 4 // 5
        with tempfile.TemporaryDirectory() as output:
            print("\n" + json.dumps(SIDES[SIDE.value](examples[:cut], examples[cut:], output)))
        return
    print("| | Exact match | F1 | Seconds, start to scores |\n|---|---|---|---|")
    for side in SIDES:
        started = time.perf_counter()
        done = subprocess.run([sys.executable, *sys.argv, f"--side={side}"], stdout=subprocess.PIPE, check=True)
        exact_match, f1 = json.loads(done.stdout.splitlines()[-1])
        print(f"| {side} | {exact_match:.1f} | {f1:.1f} | {time.perf_counter() - started:.0f} |", flush=True)


if __name__ == "__main__":
    app.run(main)
