"""A training run: an eager loop around the compiled step, which keeps the best epoch and can go on after a stop."""

import math
import time
from contextlib import closing
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tqdm import tqdm

from tfbert import folders, hardware
from tfbert.config import TrainOptions
from tfbert.corpora import splits
from tfbert.errors import UserError, log
from tfbert.predictor import Predictor, load
from tfbert.training import checkpoints, recipe, report, start
from tfbert.training.batches import Batcher
from tfbert.training.diagnosis import Doctor, Failure
from tfbert.training.ensemble import Snapshots
from tfbert.training.frozen import Frozen
from tfbert.training.interrupts import Interrupts
from tfbert.training.progress import Progress
from tfbert.training.step import TrainStep, working_copy

_KEPT = ("kept", "best_epoch", "dev", "collapse")  # what metrics.json says about the model beside it


def train(task: str, data: str | Path, **options: Any) -> Predictor:
    """Train a model and return its best epoch. `options` are the flags of `tfbert train`."""
    checked = TrainOptions(data=data, **options)
    return run(task, splits.read(task, checked), checked)[0]


def run(task_name: str, data: splits.Splits, options: TrainOptions) -> tuple[Predictor, dict[str, Any]]:
    """The best epoch, as read back from the run's folder, and the contents of its metrics.json."""
    output = Path(options.output or Path("runs", f"{task_name}-{Path(options.data).resolve().stem}")).expanduser()
    identity = checkpoints.identity(task_name, data, options)
    with closing(checkpoints.RunFolder(output, identity, options)) as folder:
        try:
            return _Run(task_name, data, options, folder).finish()
        except tf.errors.ResourceExhaustedError, MemoryError:
            raise UserError(
                f"Out of memory. Add --accumulate={2 * options.accumulate}, --recompute or both, which learn the same "
                "in less of it; or lower --batch_size or --max_seq_len."
            ) from None
        except tf.errors.UnavailableError, tf.errors.AbortedError:
            raise UserError("Another worker has stopped. Start all of them again with the same command.") from None


class _Run:
    def __init__(self, task: str, data: splits.Splits, options: TrainOptions, folder: checkpoints.RunFolder) -> None:
        self.data, self.options, self.folder, self.started = data, options, folder, time.perf_counter()
        if notice := hardware.unused_gpu_notice():
            log.warning(notice)
        keras.utils.set_random_seed(options.seed)
        if hardware.gpus():
            tf.config.experimental.enable_op_determinism()
        devices = hardware.strategy().num_replicas_in_sync

        with hardware.strategy().scope():
            self.predictor, origin = start.set_up(task, data, options)
        model, self.task = self.predictor.model, self.predictor.trainable_task
        self.batcher = Batcher(self.task)
        sizes = len(data.train), self.batcher.count_tokens(data.train), devices
        self.plan = recipe.plan(options, model.config, self.task, *sizes)
        if stopped := folder.state():  # the defaults and the number of devices may have changed since
            self.plan = recipe.Recipe(**stopped.metrics["recipe"])
        without_rate = replace(options, learning_rate=None, frozen_layers=self.plan.frozen_layers)
        usual = recipe.plan(without_rate, model.config, self.task, *sizes)
        self.doctor = Doctor(self.task, data, options, self.plan.learning_rate, usual.learning_rate)
        self.doctor.check_vocabulary()

        # The step trains a copy. The original stays in float32, so that dev scores are those of the model as served.
        with hardware.strategy().scope():
            trained, policy = working_copy(model, options)
            self.step = TrainStep(trained, self.task, self.plan, options)
        self.frozen = Frozen(self.step.model, jit_compile=True) if options.freeze_encoder else None
        self.scorer = Predictor(model, self.task, Frozen(model)) if options.freeze_encoder else self.predictor
        self.snapshots, self.interrupts = Snapshots(self.predictor, options), Interrupts()
        self.mistakes: list[report.Mistake] | None = None

        metrics = {"task": task, "model": str(origin), "seed": options.seed, "precision": policy, "run": folder.id}
        metrics |= {"recipe": asdict(self.plan), "train_examples": len(data.train), "epochs": [], "seconds": 0.0}
        self.state = stopped or checkpoints.State(metrics)
        self._resume()
        frozen = f", the lowest {self.plan.frozen_layers} layers frozen" if self.plan.frozen_layers else ""
        log.info(
            f"Training {origin} on {devices} {'GPU' if hardware.gpus() else 'CPU'}{'s' * (devices > 1)} in {policy}: "
            f"{self.plan.epochs} epochs, batch size {self.plan.batch_size}, learning rate {self.plan.learning_rate:g}"
            f"{frozen}. Compiling the step first."
        )

    @property
    def metrics(self) -> dict[str, Any]:
        return self.state.metrics

    def finish(self) -> tuple[Predictor, dict[str, Any]]:
        try:
            with self.interrupts.saving_with(self._stop), closing(Progress(self.plan.epochs)) as progress:
                while self.state.epoch < self.plan.epochs:
                    self._train_epoch(progress)
                    self._end_epoch(progress)
            del self.step, self.frozen, self.scorer
            if self.options.ensemble:
                self._try_ensemble()
            self.doctor.check_model(self.metrics["collapse"], len(self.state.losses))
        except Failure as failure:
            self.metrics["failure"] = str(failure)
            self.folder.clear()
            if not self._report():
                raise
            kept = f" It holds {self.metrics['kept']}; --overwrite replaces that." if "kept" in self.metrics else ""
            raise Failure(f"{failure} See {folders.REPORT} in {self.folder.path}.{kept}") from None
        if not self.folder.writes:
            return self.predictor, self.metrics

        best = load(self.folder.path, task=self.task.name)
        if self.data.test:
            self.metrics["test"] = best.score(self.data.test)
        if self.mistakes is None:  # it was kept before a stop
            results = list(best.stream(example.inputs for example in self.data.dev))
            self.mistakes = report.worst_mistakes(self.task, self.data.dev, results)
        self._report()
        self.folder.finish()
        log.info(f"{self.folder.path} holds {self.metrics['kept']}, which did best on dev, and {folders.REPORT}.")
        return best, self.metrics

    def _train_epoch(self, progress: Progress) -> None:
        state, plan, teacher = self.state, self.plan, None
        if self.options.self_distill:
            teacher = dict(zip(map(id, self.data.train), self.snapshots.teacher(), strict=False))
        # A frozen encoder gets the same rows in every epoch, so that it computes each once.
        rng = np.random.default_rng([self.options.seed, 0 if self.frozen else state.epoch])
        batches = self.batcher.epoch(self.data.train, plan.rows, plan.width, rng, plan.unknown_rate, teacher)
        for share, batch in islice(batches, state.step, None):
            started = time.perf_counter()
            inputs = self.frozen.with_states(batch) if self.frozen else batch
            with self.interrupts.held():
                loss = float(self.step(inputs, (state.epoch + share) / plan.epochs, len(state.losses)))
                if not math.isfinite(loss):
                    raise self.doctor.bad_loss(loss, len(state.losses) + 1)
                state.losses.append(loss)
                state.step += 1
            self._plot("train", {"loss": loss}, len(state.losses))
            tokens = int(np.count_nonzero(batch["sequence_ids"]))
            progress.step(state.epoch + share, float(np.mean(state.losses[-50:])), tokens, started)
            if self.folder.due():
                self._save()

    def _end_epoch(self, progress: Progress) -> None:
        state, plan, number = self.state, self.plan, self.state.epoch + 1
        loss = float(np.mean(state.losses[-state.step :]))
        self.step.copy_weights_to(self.predictor.model)
        scores, results = self._score(self.scorer, f"Epoch {number}: loss {loss:.4f}")
        collapse, main = self.task.collapse(self.data.dev, results), self.task.main_score
        teaches = self.options.self_distill and number < plan.epochs
        outputs = (
            self.batcher.outputs(self.data.train, plan.rows, plan.width, self.step.soft_outputs) if teaches else []
        )

        with self.interrupts.held():
            summary = {"epoch": number, "step": len(state.losses), "loss": loss, "dev": scores, "collapse": collapse}
            self.metrics["epochs"].append(summary)
            self.metrics["tokens_per_second"] = progress.tokens_per_second
            if "dev" not in self.metrics or scores[main] >= self.metrics["dev"][main]:
                self._keep(scores, results, best_epoch=number, kept=f"epoch {number}")
            else:
                self._write_metrics()
            self.snapshots.add(scores, outputs)
            state.epoch, state.step = number, 0
        self._plot("dev", scores, len(state.losses))
        self.doctor.check_epoch([epoch["collapse"] for epoch in self.metrics["epochs"]], len(state.losses))

    def _try_ensemble(self) -> None:
        self.snapshots.average_weights()
        together, _ = self._score(self.snapshots.ensemble(), f"The ensemble of the last {self.options.ensemble} epochs")
        averaged, results = self._score(self.predictor, "The mean of their weights")
        self.metrics["ensemble"] = {"shares": self.snapshots.shares(), "dev": together, "mean_of_weights_dev": averaged}
        if averaged[self.task.main_score] > self.metrics["dev"][self.task.main_score]:
            self._keep(averaged, results, kept="the mean of the weights")

    def _score(self, candidate: Predictor, title: str) -> tuple[dict[str, Any], list[Any]]:
        scores, results = candidate.calibrate(self.data.dev)
        with tqdm.external_write_mode():
            log.info(f"{title}; dev {self.task.describe(scores).splitlines()[0]}")
        return scores, results

    # What goes into the folder

    def _keep(self, scores: dict[str, Any], results: list[Any], **which: Any) -> None:
        self.metrics.update(which, dev=scores, collapse=self.task.collapse(self.data.dev, results))
        self.mistakes = report.worst_mistakes(self.task, self.data.dev, results)
        if self.folder.writes:
            with folders.replacing(self.folder.path) as stage:
                self.predictor.write_files(stage)
                folders.write_json(stage / folders.METRICS, self._timed_metrics())

    def _timed_metrics(self) -> dict[str, Any]:
        self.metrics["seconds"] = time.perf_counter() - self.started
        return self.metrics

    def _write_metrics(self) -> None:
        if self.folder.writes:
            with folders.writing(self.folder.path / folders.METRICS) as path:
                folders.write_json(path, self._timed_metrics())

    def _report(self) -> bool:
        """Not beside the model of another run."""
        if not self.folder.writes or ("kept" not in self.metrics and (self.folder.path / folders.SETTINGS).exists()):
            return False
        self._write_metrics()
        report.write(self.folder.path, self.task, self.options, self.metrics, self.state.losses, self.mistakes or [])
        return True

    def _plot(self, group: str, scores: dict[str, Any], step: int) -> None:
        if self.board:
            self.board.add(group, scores, step)

    def _variables(self) -> dict[str, tf.Variable]:
        return {f"step/{i}": variable for i, variable in enumerate(self.step.state)}

    def _save(self) -> None:
        self._timed_metrics()
        self.state.merits, arrays = self.snapshots.state()
        self.folder.save(self.state, self._variables() | arrays)

    def _stop(self) -> None:
        if self.state.losses:
            self._save()
            log.info(f"\nStopped after step {len(self.state.losses):,}. The same command goes on from there.")

    def _resume(self) -> None:
        if self.state.losses:
            self.snapshots.restore(self.state.merits, self.folder.restore(self._variables()))
            self.started -= self.metrics["seconds"]
            log.info(f"Going on from step {len(self.state.losses):,}, in epoch {self.state.epoch + 1}.")
        stored = folders.read_json(self.folder.path / folders.METRICS) if self.folder.resumes else {}
        if stored.get("run") == self.folder.id:  # the best model can be newer than the checkpoint
            self.metrics.update({key: stored[key] for key in _KEPT if key in stored})
        if not hardware.all_agree(len(self.state.losses)):
            raise UserError("The workers found different checkpoints. Give them one --output, on a shared disk.")

        self.board = report.Board(self.folder.path / "tensorboard") if self.folder.writes else None
        for step, loss in enumerate(self.state.losses, 1):
            self._plot("train", {"loss": loss}, step)
        for epoch in self.metrics["epochs"]:
            self._plot("dev", epoch["dev"], epoch["step"])
