"""A training run: an eager loop around the compiled step, which keeps the best epoch."""

import math
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tqdm import tqdm

from tfbert import folders, hardware, pretrained
from tfbert.config import SCRATCH, TrainOptions
from tfbert.corpora import splits
from tfbert.errors import UserError, log
from tfbert.model import BERT
from tfbert.predictor import Predictor, load
from tfbert.tasks import TASKS, Task
from tfbert.text.tokenizer import Tokenizer
from tfbert.training import optimizer, recipe, scratch
from tfbert.training.batches import Batcher
from tfbert.training.progress import Progress
from tfbert.training.step import TrainStep


def train(task: str, data: str | Path, **options: Any) -> Predictor:
    """Train a model and return its best epoch. `options` are the flags of `tfbert train`."""
    checked = TrainOptions(data=data, **options)
    return run(task, splits.read(task, checked), checked)[0]


def run(task_name: str, data: splits.Splits, options: TrainOptions) -> tuple[Predictor, dict[str, Any]]:
    """The best epoch, as read back from the run's folder, and the contents of its metrics.json."""
    started = time.perf_counter()
    default_output = Path("runs", f"{task_name}-{Path(options.data).resolve().stem}")
    output = Path(options.output or default_output).expanduser()
    folders.check_output(output, options.overwrite)
    with folders.staging(output):  # a folder that cannot be written should fail now, not after an epoch
        pass

    keras.utils.set_random_seed(options.seed)
    if hardware.gpus():
        tf.config.experimental.enable_op_determinism()
    predictor, start = set_up(TASKS[task_name], data, options)
    task, batcher = predictor.task, Batcher(predictor.task)
    plan = recipe.plan(options, predictor.model.config, task.window, len(data.train), batcher.count_tokens(data.train))
    policy = hardware.policy(options.precision)
    log.info(
        f"Training {start} on the {'GPU' if hardware.gpus() else 'CPU'} in {policy}: {plan.epochs} epochs, "
        f"batch size {plan.batch_size}, learning rate {plan.learning_rate:g}. Compiling the step first."
    )

    # The step trains a copy. The original stays in float32, so that dev scores are those of the model as served.
    step = TrainStep(predictor.model.copy(policy), task, plan, options.freeze_encoder)
    metrics: dict[str, Any] = {"task": task.name, "model": str(start), "seed": options.seed, "precision": policy}
    metrics |= {"recipe": asdict(plan), "train_examples": len(data.train), "epochs": []}
    best = -math.inf
    with closing(Progress(plan.epochs)) as progress:
        for epoch, loss in enumerate(_epochs(step, batcher, data, plan, options.seed, progress), 1):
            with tqdm.external_write_mode():
                predictor.model.copy_weights_from(step.model)
                scores = predictor.score(data.dev)
                log.info(f"Epoch {epoch}: loss {loss:.4f}; dev {task.describe(scores).splitlines()[0]}")
            if scores[task.main_score] >= best:
                predictor.save(output, overwrite=options.overwrite or epoch > 1)
                best = scores[task.main_score]
                metrics |= {"best_epoch": epoch, "dev": scores}
            metrics["epochs"].append({"epoch": epoch, "loss": loss, "dev": scores})
            metrics |= {"tokens_per_second": progress.tokens_per_second, "seconds": time.perf_counter() - started}
            folders.write_json(output / folders.METRICS, metrics)
    del step, predictor

    predictor = load(output)
    if data.test:
        metrics |= {"test": predictor.score(data.test), "seconds": time.perf_counter() - started}
        folders.write_json(output / folders.METRICS, metrics)
    log.info(f"Epoch {metrics['best_epoch']} did best on dev. It is in {output}")
    return predictor, metrics


def set_up(kind: type[Task], data: splits.Splits, options: TrainOptions) -> tuple[Predictor, str | Path]:
    """The model before training, and the name of where it starts."""
    texts = [text for example in data.train for text in example.inputs]
    start = options.model or recipe.choose_model(texts)
    if start == SCRATCH:
        task = kind.for_training(Tokenizer.train(texts), options.max_seq_len or kind.default_window, data, options)
        return Predictor(scratch.build(task.tokenizer.vocab_size, task.labels, task.window), task), start

    log.info(f"Starting from {start}" + ("" if options.model else ", which suits this text; --model chooses another."))
    longest = pretrained.Checkpoint(start).config.max_seq_len
    window = options.max_seq_len or min(kind.default_window, longest)
    if window > longest:
        raise UserError(
            f"--max_seq_len={window} is more than the {longest} positions of {start}. Longer texts need no flag."
        )
    task = kind.for_training(Tokenizer.from_pretrained(start), window, data, options)
    return Predictor(BERT.from_pretrained(start, labels=task.labels), task), start


def _epochs(
    step: TrainStep, batcher: Batcher, data: splits.Splits, plan: recipe.Recipe, seed: int, progress: Progress
) -> Iterator[float]:
    """Train, and pause after each epoch with its mean loss."""
    for epoch in range(plan.epochs):
        rng = np.random.default_rng([seed, epoch])
        batches = batcher.epoch(data.train, plan.rows, plan.width, rng, plan.unknown_rate)
        losses = []
        for i, batch in enumerate(batches):
            started = time.perf_counter()
            losses.append(float(step(batch, optimizer.schedule((epoch + (i + 0.5) / len(batches)) / plan.epochs))))
            if not math.isfinite(losses[-1]):
                raise UserError(
                    f"The loss is {losses[-1]} at step {i + 1} of epoch {epoch + 1}. Try a --learning_rate below "
                    f"{plan.learning_rate:g}, or --precision=float32."
                )
            tokens = int(np.count_nonzero(batch["sequence_ids"]))
            progress.step(epoch + (i + 1) / len(batches), float(np.mean(losses[-50:])), tokens, started)
        yield float(np.mean(losses))
