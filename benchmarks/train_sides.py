"""The sides of `speed.py --work=train`: BERT-base, in real tokens a second, which counts no padding.

Each trains for two epochs on the same sample, and the second is timed, so that compilation counts against nobody.
"""

import functools
import random
import time
from pathlib import Path

import numpy as np

from tfbert.config import ReadOptions, TrainOptions
from tfbert.corpora import splits

MODEL = "google-bert/bert-base-cased"
TASKS = {  # the file, the batch size, the number of batches, and transformers' name for the head
    "ner": ("ner/conll2003/train.txt", 32, 30, "TokenClassification"),
    "qa": ("qa/squad1/train-part-v1.1.json", 16, 8, "QuestionAnswering"),
    "classifier": ("classification/sst2/train.tsv", 32, 40, "SequenceClassification"),
}


def draw(task: str, corpora: Path) -> list:
    name, batch_size, batches, _ = TASKS[task]
    return random.Random(0).sample(splits.READERS[task](corpora / name, ReadOptions()), batch_size * batches)


def tfbert_side(task: str, corpora: Path, scratch: Path, precision: str = "auto") -> dict[str, float]:
    from tfbert.training import recipe, start
    from tfbert.training.batches import Batcher
    from tfbert.training.step import TrainStep, working_copy

    examples = draw(task, corpora)
    options = TrainOptions(data=corpora, model=MODEL, batch_size=TASKS[task][1], precision=precision)
    predictor, _ = start.set_up(task, splits.Splits(examples, examples, []), options)
    batcher = Batcher(predictor.task)
    plan = recipe.plan(options, predictor.model.config, predictor.task, len(examples), batcher.count_tokens(examples))
    step = TrainStep(working_copy(predictor.model, options)[0], predictor.task, plan, options)
    for epoch in range(2):
        started, tokens = time.perf_counter(), 0
        batches = batcher.epoch(examples, plan.rows, plan.width, np.random.default_rng(epoch))  # packing is timed
        for number, (_, batch) in enumerate(batches):
            float(step(batch, 0.1, number))
            tokens += int(np.count_nonzero(batch["sequence_ids"]))
    assert step.compiled.experimental_get_tracing_count() == 1  # one shape, so one compilation
    return {"tokens/s": tokens / (time.perf_counter() - started)}


def transformers_side(task: str, corpora: Path, scratch: Path, share: int = 1, **tuning: object) -> dict[str, float]:
    """The targets are arbitrary, which does not change the work."""
    import torch
    import transformers

    _, batch_size, batches, head = TASKS[task]
    tokenizer, rows, ended = transformers.AutoTokenizer.from_pretrained(MODEL), [], []
    for i, example in enumerate(draw(task, corpora)[: batches // share * batch_size]):
        row = tokenizer(*filter(None, example.inputs), truncation=True, max_length=384)
        label = [token % 2 for token in row["input_ids"]] if task == "ner" else i % 2
        rows.append({**row, **({"start_positions": i % 9, "end_positions": 9} if task == "qa" else {"labels": label})})

    class Clock(transformers.TrainerCallback):
        def on_epoch_end(self, *args: object, **kwargs: object) -> None:
            ended.append(time.perf_counter())

    settings = transformers.TrainingArguments(
        str(scratch),
        num_train_epochs=2,
        per_device_train_batch_size=batch_size,
        save_strategy="no",
        use_cpu=not torch.cuda.is_available(),
        **tuning,
    )
    model = getattr(transformers, f"AutoModelFor{head}").from_pretrained(MODEL)
    pad = transformers.DataCollatorForTokenClassification if task == "ner" else transformers.DataCollatorWithPadding
    transformers.Trainer(model, settings, pad(tokenizer), rows, callbacks=[Clock()]).train()
    return {"tokens/s": sum(len(row["input_ids"]) for row in rows) / (ended[1] - ended[0])}


SIDES = {
    "transformers defaults": functools.partial(transformers_side, share=8),
    "transformers tuned": functools.partial(
        transformers_side, bf16=True, train_sampling_strategy="group_by_length", optim="adamw_torch_fused"
    ),
    "tfbert": tfbert_side,
}
MATCHES = [("tfbert", ["transformers defaults"]), ("tfbert", ["transformers tuned"])]
