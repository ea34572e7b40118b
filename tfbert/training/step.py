"""One update, compiled once by XLA, and shared out among devices and parts when there are several."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tfbert import hardware
from tfbert.config import TrainOptions
from tfbert.model import BERT
from tfbert.tasks import Trainable
from tfbert.training import ensemble, optimizer
from tfbert.training.batches import Batch, fill_up
from tfbert.training.recipe import Recipe

INT8_WIDTH = 768


def _xla(function: Callable) -> Any:
    return tf.function(function, jit_compile=True, autograph=False)


def working_copy(original: BERT, options: TrainOptions) -> tuple[BERT, str]:
    """The model in the number format that it is to be trained in, and that format's name."""
    model = original.copy(hardware.policy(options.precision))
    # Rounding pays only ahead of a wide product, and a frozen encoder has no backward pass to save on.
    pays = hardware.prefers_int8() and model.config.d_model >= INT8_WIDTH and not options.freeze_encoder
    if options.precision != "int8" and not (options.precision == "auto" and pays):
        return model, model.dtype_policy.name
    for block in model.encoder.blocks:
        for dense in block.attention.qkv, block.attention.out, block.feed_forward.up, block.feed_forward.down:
            dense.int8 = True
    return model, "int8"


def _lowest(model: BERT, n_layers: int) -> list[tf.Variable]:
    """The weights of that many layers and, if there are any, of the embeddings below them."""
    embeddings = [model.token_embedding, model.type_embedding, model.positional_encoding, model.embedding_norm]
    parts = [*embeddings, *model.encoder.blocks[:n_layers]] if n_layers else []
    return [weight.value for part in parts if part for weight in part.weights]


class TrainStep:
    """Make it in the scope of the strategy that it is to run under."""

    def __init__(self, model: BERT, task: Trainable, recipe: Recipe, options: TrainOptions) -> None:
        self.model, self.task, self._parts = model, task, options.accumulate
        self._strategy = tf.distribute.get_strategy()
        new = [weight.value for weight in (model.head.weights if model.head else [])]
        new += [variable for variable in task.variables if variable.trainable]
        trained = (model.word_head.weights if model.word_head else []) if options.freeze_encoder else model.weights
        others = set(map(id, new + _lowest(model, recipe.frozen_layers)))
        old = [weight.value for weight in trained if id(weight.value) not in others]
        rates = [recipe.learning_rate] * len(old) + [recipe.head_learning_rate] * len(new)
        self.optimizer = optimizer.AdamW(old + new, rates, recipe.averaged)
        # float16 rounds small gradients to zero unless the loss is scaled up; bfloat16 has float32's range.
        self.loss_scale = tf.Variable(2.0**15) if model.compute_dtype == "float16" else None
        self._draw: Any = 0
        if options.recompute:
            for block in model.encoder.blocks:
                self._recompute(block)

        self._whole = self._parts == self._strategy.num_replicas_in_sync == 1
        self._compiled_share, self._compiled_apply = _xla(self._share), _xla(self._apply)
        self.compiled = _xla(self._update) if self._whole else tf.function(self._shared_update, autograph=False)
        self.soft_outputs = _xla(self._soft_outputs)

    @property
    def state(self) -> list[tf.Variable]:
        """All that a step changes."""
        adam, scale = self.optimizer, [] if self.loss_scale is None else [self.loss_scale]
        return [*adam.variables, *adam.means, *adam.squares, adam.steps, *scale, *adam.averages]

    def copy_weights_to(self, model: BERT) -> None:
        """What has been learned so far: the running averages, where there are any."""
        averages = dict(zip(map(id, self.optimizer.variables), self.optimizer.averages, strict=False))
        model.set_weights([averages.get(id(weight.value), weight.value) for weight in self.model.weights])

    def __call__(self, batch: Batch, progress: float, number: int) -> tf.Tensor:
        """Learn from `batch`, the run's step `number`, at `progress` from 0 to 1 through it. Returns the loss."""
        schedules = optimizer.schedule(progress), ensemble.distillation_weight(progress)
        arguments = tf.constant(number, tf.int64), *(tf.constant(value, tf.float32) for value in schedules)
        if self._whole:
            return self.compiled(batch, *arguments)
        replicas = self._strategy.num_replicas_in_sync
        filled = fill_up(batch, replicas * self._parts)
        shards = {name: x.reshape(replicas, self._parts, -1, *x.shape[1:]) for name, x in filled.items()}
        own = self._strategy.experimental_distribute_values_from_function(
            lambda context: {name: tf.constant(x[context.replica_id_in_sync_group]) for name, x in shards.items()}
        )
        return self.compiled(own, *arguments)

    def _soft_outputs(self, rows: Batch) -> tf.Tensor:
        """What the model, as it is now, would teach."""
        return tf.exp(self.task.log_probs(self.task.logits(self.model, rows) / ensemble.TEMPERATURE, rows))

    def gradients(self, batch: Batch, teacher_weight: Any = 0.0) -> tuple[tf.Tensor, list[tf.Tensor], tf.Tensor]:
        """The mean loss, its gradients, and what it is the mean of."""
        scale = 1.0 if self.loss_scale is None else self.loss_scale
        rows = {name: array for name, array in batch.items() if name not in ("targets", "teacher")}
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(self.optimizer.variables)
            logits = self.task.logits(self.model, rows, training=True)
            total, count = self.task.loss(logits, batch["targets"], rows)
            if "teacher" in batch:
                learnable = tf.reshape(batch["targets"] >= 0, [*logits.shape[:2], -1])
                taught = tf.where(learnable, batch["teacher"], 0.0)
                total -= teacher_weight * tf.reduce_sum(
                    taught * self.task.log_probs(logits / ensemble.TEMPERATURE, rows)
                )
            loss = total / tf.maximum(count, 1)
            scaled = loss * scale
        gradients = tape.gradient(scaled, self.optimizer.variables)
        return loss, [tf.convert_to_tensor(gradient) / scale for gradient in gradients], count

    def _apply(self, gradients: list[tf.Tensor], rate_share: tf.Tensor, count: Any = 1.0) -> None:
        gradients = [gradient / count for gradient in gradients]
        finite = self.optimizer.apply(gradients, rate_share, skip_overflow=self.loss_scale is not None)
        if self.loss_scale is not None:  # halved by an overflow, doubled by a thousand steps without one
            self.loss_scale.assign(self.loss_scale * tf.where(finite, 2 ** (1 / 1000), 0.5))

    def _update(self, batch: Batch, number: tf.Tensor, rate_share: tf.Tensor, teacher_weight: tf.Tensor) -> tf.Tensor:
        self._seed_dropout(self.model, number)
        loss, gradients, _ = self.gradients(batch, teacher_weight)
        self._apply(gradients, rate_share)
        return loss

    def _share(self, batch: Batch, draw: tf.Tensor, teacher_weight: tf.Tensor) -> list[tf.Tensor]:
        """What one part of a batch adds to the count, the loss and the gradients: sums, because parts are uneven."""
        self._seed_dropout(self.model, draw)
        loss, gradients, count = self.gradients(batch, teacher_weight)
        return [count, *(count * mean for mean in (loss, *gradients))]

    def _shared_update(self, shards: Any, number: tf.Tensor, rate_share: tf.Tensor, teacher_weight: tf.Tensor) -> Any:
        def on_replica(shard: Batch) -> tf.Tensor:
            context = tf.distribute.get_replica_context()
            turn = number * context.num_replicas_in_sync + tf.cast(context.replica_id_in_sync_group, tf.int64)
            sums: list[tf.Tensor] = []
            for i in range(self._parts):
                with tf.control_dependencies(sums):  # one part at a time in memory
                    part = {name: x[i] for name, x in shard.items()}
                    share = self._compiled_share(part, turn * self._parts + i, teacher_weight)
                sums = list(map(tf.add, sums, share, strict=True)) if sums else share
            count, total, *gradients = context.all_reduce("SUM", sums)  # then clip, so that all replicas clip alike
            self._compiled_apply(gradients, rate_share, tf.maximum(count, 1))
            return total / tf.maximum(count, 1)

        return self._strategy.experimental_local_results(self._strategy.run(on_replica, (shards,)))[0]

    def _seed_dropout(self, model: keras.Layer, draw: tf.Tensor) -> None:
        """The masks follow from `draw` alone: other ones for each replica and part, the same ones after a resume."""
        self._draw = draw
        for state in (variable for variable in model.variables if not variable.trainable):
            # Each is a dropout layer's seed and its count of calls, of which a pass makes at most two.
            state.assign(tf.stack([state[0], tf.cast(2 * draw, state.dtype)]))

    def _recompute(self, block: keras.Layer) -> None:
        """Make an encoder layer keep only its input for the backward pass."""
        call = block.call

        def recomputing(
            x: tf.Tensor, mask: tf.Tensor, training: bool = False, return_weights: bool = False, picked: Any = None
        ) -> Any:
            def forward(x: tf.Tensor) -> tf.Tensor:
                self._seed_dropout(block, self._draw)  # or the second pass would drop other units
                return call(x, mask, training=True, picked=picked)

            return (tf.recompute_grad(forward)(x), None) if training else call(x, mask, False, return_weights, picked)

        block.call = recomputing
