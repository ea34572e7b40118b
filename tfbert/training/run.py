"""A training run: an eager loop around the compiled step, which keeps the best epoch."""

import math
import time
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
from tfbert.training import recipe, scratch
from tfbert.training.batches import Batch, Batcher
from tfbert.training.ensemble import Snapshots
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
    plan = recipe.plan(options, predictor.model.config, task, len(data.train), batcher.count_tokens(data.train))
    policy = hardware.policy(options.precision)
    log.info(
        f"Training {start} on the {'GPU' if hardware.gpus() else 'CPU'} in {policy}: {plan.epochs} epochs, "
        f"batch size {plan.batch_size}, learning rate {plan.learning_rate:g}. Compiling the step first."
    )

    # The step trains a copy. The original stays in float32, so that dev scores are those of the model as served.
    step = TrainStep(predictor.model.copy(policy), task, plan, options.freeze_encoder)
    metrics: dict[str, Any] = {"task": task.name, "model": str(start), "seed": options.seed, "precision": policy}
    metrics |= {"recipe": asdict(plan), "train_examples": len(data.train), "epochs": []}
    snapshots = Snapshots(predictor, options)

    def record(**figures: Any) -> None:
        metrics.update(figures, seconds=time.perf_counter() - started)
        folders.write_json(output / folders.METRICS, metrics)

    def keep(scores: dict[str, Any], **which: Any) -> None:
        predictor.save(output, overwrite=options.overwrite or "dev" in metrics)
        metrics.update(which, dev=scores)

    def dev_scores(candidate: Predictor, title: str) -> dict[str, Any]:
        scores = candidate.calibrate(data.dev)
        with tqdm.external_write_mode():
            log.info(f"{title}; dev {task.describe(scores).splitlines()[0]}")
        return scores

    with closing(Progress(plan.epochs)) as progress:
        for epoch in range(plan.epochs):
            teacher = (
                dict(zip(map(id, data.train), snapshots.teacher(), strict=False)) if options.self_distill else None
            )
            rng = np.random.default_rng([options.seed, epoch])
            batches = batcher.epoch(data.train, plan.rows, plan.width, rng, plan.unknown_rate, teacher)
            loss = _train_epoch(step, batches, epoch, plan, progress)

            predictor.model.copy_weights_from(step.model)
            scores = dev_scores(predictor, f"Epoch {epoch + 1}: loss {loss:.4f}")
            if epoch == 0 or scores[task.main_score] >= metrics["dev"][task.main_score]:
                keep(scores, best_epoch=epoch + 1, kept=f"epoch {epoch + 1}")
            metrics["epochs"].append({"epoch": epoch + 1, "loss": loss, "dev": scores})
            record(tokens_per_second=progress.tokens_per_second)

            teaches = options.self_distill and epoch + 1 < plan.epochs
            snapshots.add(
                scores, batcher.outputs(data.train, plan.rows, plan.width, step.soft_outputs) if teaches else []
            )
    del step

    if options.ensemble:
        snapshots.average_weights()
        together = dev_scores(snapshots.ensemble(), f"The ensemble of the last {options.ensemble} epochs")
        averaged = dev_scores(predictor, "The mean of their weights")
        if averaged[task.main_score] > metrics["dev"][task.main_score]:
            keep(averaged, kept="the mean of the weights")
        record(ensemble={"shares": snapshots.shares(), "dev": together, "mean_of_weights_dev": averaged})

    best = load(output)
    if data.test:
        record(test=best.score(data.test))
    log.info(f"{output} holds {metrics['kept']}, which did best on dev.")
    return best, metrics


def set_up(kind: type[Task], data: splits.Splits, options: TrainOptions) -> tuple[Predictor, str | Path]:
    """The model before training, and the name of where it starts."""
    texts = [text for example in data.train for text in example.inputs]
    start = options.model or recipe.choose_model(texts)
    if start == SCRATCH:
        task = kind.for_training(Tokenizer.train(texts), options.max_seq_len or kind.default_window, data, options)
        return Predictor(scratch.build(task), task), start

    log.info(f"Starting from {start}" + ("" if options.model else ", which suits this text; --model chooses another."))
    longest = pretrained.Checkpoint(start).config.max_seq_len
    window = options.max_seq_len or min(kind.default_window, longest)
    if window > longest:
        raise UserError(
            f"--max_seq_len={window} is more than the {longest} positions of {start}. Longer texts need no flag."
        )
    task = kind.for_training(Tokenizer.from_pretrained(start), window, data, options)
    return Predictor(BERT.from_pretrained(start, labels=task.labels, head=task.head), task), start


def _train_epoch(step: TrainStep, batches: list[Batch], epoch: int, plan: recipe.Recipe, progress: Progress) -> float:
    """Returns the mean loss."""
    losses = []
    for i, batch in enumerate(batches):
        started = time.perf_counter()
        losses.append(float(step(batch, (epoch + (i + 0.5) / len(batches)) / plan.epochs)))
        if not math.isfinite(losses[-1]):
            raise UserError(
                f"The loss is {losses[-1]} at step {i + 1} of epoch {epoch + 1}. Try a --learning_rate below "
                f"{plan.learning_rate:g}, or --precision=float32."
            )
        tokens = int(np.count_nonzero(batch["sequence_ids"]))
        progress.step(epoch + (i + 1) / len(batches), float(np.mean(losses[-50:])), tokens, started)
    return float(np.mean(losses))
