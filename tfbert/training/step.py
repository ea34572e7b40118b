"""One update, compiled once by XLA."""

import tensorflow as tf

from tfbert.model import BERT
from tfbert.tasks import Task
from tfbert.training import ensemble, optimizer
from tfbert.training.batches import Batch
from tfbert.training.recipe import Recipe


class TrainStep:
    def __init__(self, model: BERT, task: Task, recipe: Recipe, freeze_encoder: bool = False) -> None:
        self.model, self.task = model, task
        head = {id(weight) for weight in (model.head.weights if model.head else [])}
        new = [w.value for w in model.trainable_weights if id(w) in head]
        new += [variable for variable in task.variables if variable.trainable]
        encoder = [w.value for w in model.trainable_weights if id(w) not in head and not freeze_encoder]
        rates = [recipe.learning_rate] * len(encoder) + [recipe.head_learning_rate] * len(new)
        self.optimizer = optimizer.AdamW(encoder + new, rates)
        # float16 rounds small gradients to zero unless the loss is scaled up; bfloat16 has float32's range.
        self.loss_scale = tf.Variable(2.0**15) if model.compute_dtype == "float16" else None
        self.compiled = tf.function(self._update, jit_compile=True, autograph=False)
        self.soft_outputs = tf.function(self._soft_outputs, jit_compile=True, autograph=False)

    def __call__(self, batch: Batch, progress: float) -> tf.Tensor:
        """Learn from `batch`, at `progress` from 0 to 1 through the run, and return its loss."""
        schedules = optimizer.schedule(progress), ensemble.distillation_weight(progress)
        return self.compiled(batch, *(tf.constant(value, tf.float32) for value in schedules))

    def _soft_outputs(self, rows: Batch) -> tf.Tensor:
        """What the model, as it is now, would teach."""
        return tf.exp(self.task.log_probs(self.model(**rows) / ensemble.TEMPERATURE, rows))

    def gradients(self, batch: Batch, teacher_weight: tf.Tensor | float = 0.0) -> tuple[tf.Tensor, list[tf.Tensor]]:
        scale = 1.0 if self.loss_scale is None else self.loss_scale
        rows = {name: array for name, array in batch.items() if name not in ("targets", "teacher")}
        with tf.GradientTape() as tape:
            logits = self.model(**rows, training=True)
            total, count = self.task.loss(logits, batch["targets"], rows)
            if "teacher" in batch:
                learnable = tf.reshape(batch["targets"] >= 0, [*logits.shape[:2], -1])
                taught = tf.where(learnable, batch["teacher"], 0.0)
                total -= teacher_weight * tf.reduce_sum(
                    taught * self.task.log_probs(logits / ensemble.TEMPERATURE, rows)
                )
            loss = total / tf.maximum(count, 1)
            scaled = loss * scale
        return loss, [gradient / scale for gradient in tape.gradient(scaled, self.optimizer.variables)]

    def _update(self, batch: Batch, rate_share: tf.Tensor, teacher_weight: tf.Tensor) -> tf.Tensor:
        loss, gradients = self.gradients(batch, teacher_weight)
        finite = self.optimizer.apply(gradients, rate_share, skip_overflow=self.loss_scale is not None)
        if self.loss_scale is not None:  # halved by an overflow, doubled by a thousand steps without one
            self.loss_scale.assign(self.loss_scale * tf.where(finite, 2 ** (1 / 1000), 0.5))
        return loss
