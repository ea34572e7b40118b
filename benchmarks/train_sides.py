"""The sides of `speed.py --work=train`: BERT-base, in real tokens a second, which counts no padding.

Each makes its batches from the same sample, and is timed once it has compiled. With an NVIDIA GPU, every side uses it.
A CPU is timed on only some of the batches: a smaller sample would have more padding than a real epoch has.
"""

import functools
import random
import shutil
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

MODEL = "google-bert/bert-base-cased"
SAMPLE_BATCHES = 100
TASKS = {  # the file, the batch size, how many batches a CPU is timed on, and transformers' name for the head
    "ner": ("ner/conll2003/train.txt", 32, 16, "TokenClassification"),
    "qa": ("qa/squad1/train-part-v1.1.json", 16, 5, "QuestionAnswering"),
    "classifier": ("classification/sst2/train.tsv", 32, 20, "SequenceClassification"),
    "held-out": ("ner/wnut17/wnut17train.conll", 32, 10, "TokenClassification"),  # nothing is tuned on it
}
GPU = bool(shutil.which("nvidia-smi"))
# torch.compile's mode, by the side's name
COMPILED = {"transformers compiled": "default", "transformers compiled, CUDA graphs": "reduce-overhead"}


def kind(task: str) -> str:
    return "ner" if task == "held-out" else task


def draw(task: str, corpora: Path) -> list:
    from tfbert.config import ReadOptions
    from tfbert.corpora import splits

    name, batch_size, *_ = TASKS[task]
    examples = splits.READERS[kind(task)](corpora / name, ReadOptions())
    return random.Random(0).sample(examples, batch_size * SAMPLE_BATCHES)


def timed_batches(task: str) -> int:
    return SAMPLE_BATCHES if GPU else TASKS[task][2]


def speed(epoch: Callable[[], int]) -> float:
    """`epoch` returns how many tokens it read."""
    started, tokens = time.perf_counter(), 0
    while time.perf_counter() - started < 2:
        tokens += epoch()
    return tokens / (time.perf_counter() - started)


def tfbert_step(
    task: str, corpora: Path, precision: str = "auto", frozen_layers: int = 0
) -> tuple[Any, Callable[[], Iterator[dict]]]:
    """The `TrainStep`, and a function that packs an epoch for it."""
    from tfbert.config import TrainOptions
    from tfbert.corpora import splits
    from tfbert.training import recipe, start
    from tfbert.training.batches import Batcher
    from tfbert.training.step import TrainStep, working_copy

    examples, rng = draw(task, corpora), np.random.default_rng(0)
    options = TrainOptions(
        data=corpora, model=MODEL, batch_size=TASKS[task][1], precision=precision, frozen_layers=frozen_layers
    )
    predictor, _ = start.set_up(kind(task), splits.Splits(examples, examples, []), options)
    batcher = Batcher(predictor.task)
    plan = recipe.plan(options, predictor.model.config, predictor.task, len(examples), batcher.count_tokens(examples))
    step = TrainStep(working_copy(predictor.model, options)[0], predictor.task, plan, options)
    return step, lambda: (batch for _, batch in batcher.epoch(examples, plan.rows, plan.width, rng))


def tfbert_side(task: str, corpora: Path, scratch: Path, frozen_layers: int = 0) -> dict[str, float]:
    import tensorflow as tf

    from tfbert import hardware

    hardware.strategy()  # these three lines are how a run starts
    if GPU:
        tf.config.experimental.enable_op_determinism()
    step, batches = tfbert_step(task, corpora, frozen_layers=frozen_layers)

    def epoch() -> int:  # packing is timed
        tokens = 0
        for number, batch in enumerate(islice(batches(), timed_batches(task))):
            float(step(batch, 0.1, number))
            tokens += int(np.count_nonzero(batch["sequence_ids"]))
        return tokens

    for batch in islice(batches(), 2):
        float(step(batch, 0.1, 0))
    figures = {"tokens/s": speed(epoch)}
    assert step.compiled.experimental_get_tracing_count() == 1  # one shape, so one compilation
    return figures


def peer_rows(task: str, corpora: Path) -> list[dict]:
    """The targets are arbitrary, which does not change the work."""
    import transformers

    tokenizer, rows = transformers.AutoTokenizer.from_pretrained(MODEL), []
    for i, example in enumerate(draw(task, corpora)):
        row = tokenizer(*filter(None, example.inputs), truncation=True, max_length=384)
        label = [token % 2 for token in row["input_ids"]] if kind(task) == "ner" else i % 2
        rows.append({**row, **({"start_positions": i % 9, "end_positions": 9} if task == "qa" else {"labels": label})})
    return rows


def peer_class(task: str) -> Any:
    import transformers

    return getattr(transformers, f"BertFor{TASKS[task][3]}")


def tuned_epoch(model: Any, rows: list[dict], task: str, mode: str | None) -> Callable[[], int]:
    import peer_training

    learn, batches = peer_training.learner(model, mode=mode), peer_training.batches(rows, TASKS[task][1])
    by_width, count = np.argsort([batch["input_ids"].shape[1] for batch in batches]), timed_batches(task)
    chosen = [by_width[int((i + 0.5) / count * len(batches))] for i in range(count)]  # from short to long, evenly
    batches = [batches[i] for i in sorted(chosen)]
    tokens = sum(int(batch["attention_mask"].sum()) for batch in batches)
    # In bfloat16, each shape has kernels of its own to set up.
    learn(batches * 3 if GPU else batches if peer_training.BFLOAT16 else batches[:2])

    def epoch() -> int:
        learn(batches)
        return tokens

    return epoch


def tuned_side(task: str, corpora: Path, scratch: Path, mode: str | None = None) -> dict[str, float]:
    model = peer_class(task).from_pretrained(MODEL)
    return {"tokens/s": speed(tuned_epoch(model, peer_rows(task, corpora), task, mode))}


def defaults_side(task: str, corpora: Path, scratch: Path) -> dict[str, float]:
    """The Trainer, which on a CPU gets a quarter as many batches as the other sides."""
    import transformers

    batch_size = TASKS[task][1]
    rows = peer_rows(task, corpora)[: timed_batches(task) // (1 if GPU else 4) * batch_size]
    settings = transformers.TrainingArguments(
        str(scratch), num_train_epochs=1, per_device_train_batch_size=batch_size, save_strategy="no", use_cpu=not GPU
    )
    tokenizer, tags = transformers.AutoTokenizer.from_pretrained(MODEL), kind(task) == "ner"
    pad = transformers.DataCollatorForTokenClassification if tags else transformers.DataCollatorWithPadding
    trainer = transformers.Trainer(peer_class(task).from_pretrained(MODEL), settings, pad(tokenizer), rows)
    seconds = [trainer.train().metrics["train_runtime"] for _ in range(2)]
    return {"tokens/s": sum(len(row["input_ids"]) for row in rows) / seconds[1]}


TUNED = {"transformers tuned": None} | (COMPILED if GPU else {})
SIDES = {
    "transformers defaults": defaults_side,
    **{name: functools.partial(tuned_side, mode=mode) for name, mode in TUNED.items()},
    "tfbert": tfbert_side,
    "tfbert frozen": functools.partial(tfbert_side, frozen_layers=6),  # the one side that does not train all layers
}
MATCHES = [("tfbert", ["transformers defaults"]), ("tfbert", list(TUNED)), ("tfbert frozen", list(TUNED))]
