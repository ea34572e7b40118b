"""One update, compiled once by XLA."""

import tensorflow as tf

from tfbert.model import BERT
from tfbert.tasks import Task
from tfbert.training.batches import Batch
from tfbert.training.optimizer import AdamW
from tfbert.training.recipe import Recipe


class TrainStep:
    def __init__(self, model: BERT, task: Task, recipe: Recipe, freeze_encoder: bool = False) -> None:
        self.model, self.task = model, task
        head = {id(weight) for weight in (model.head.weights if model.head else [])}
        new = [w.value for w in model.trainable_weights if id(w) in head] + task.variables
        encoder = [w.value for w in model.trainable_weights if id(w) not in head and not freeze_encoder]
        rates = [recipe.learning_rate] * len(encoder) + [recipe.head_learning_rate] * len(new)
        self.optimizer = AdamW(encoder + new, rates)
        # float16 rounds small gradients to zero unless the loss is scaled up; bfloat16 has float32's range.
        self.loss_scale = tf.Variable(2.0**15) if model.compute_dtype == "float16" else None
        self.compiled = tf.function(self._update, jit_compile=True, autograph=False)

    def __call__(self, batch: Batch, rate_share: float) -> tf.Tensor:
        """Learn from `batch`, and return its loss."""
        return self.compiled(batch, tf.constant(rate_share, tf.float32))

    def gradients(self, batch: Batch) -> tuple[tf.Tensor, list[tf.Tensor]]:
        scale = 1.0 if self.loss_scale is None else self.loss_scale
        with tf.GradientTape() as tape:
            logits = self.model(**{name: rows for name, rows in batch.items() if name != "targets"}, training=True)
            total, count = self.task.loss(logits, batch["targets"], batch["position_ids"])
            loss = total / tf.maximum(count, 1)
            scaled = loss * scale
        return loss, [gradient / scale for gradient in tape.gradient(scaled, self.optimizer.variables)]

    def _update(self, batch: Batch, rate_share: tf.Tensor) -> tf.Tensor:
        loss, gradients = self.gradients(batch)
        finite = self.optimizer.apply(gradients, rate_share, skip_overflow=self.loss_scale is not None)
        if self.loss_scale is not None:  # halved by an overflow, doubled by a thousand steps without one
            self.loss_scale.assign(self.loss_scale * tf.where(finite, 2 ** (1 / 1000), 0.5))
        return loss
