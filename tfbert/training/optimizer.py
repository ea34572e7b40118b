"""AdamW (Loshchilov and Hutter, 2019), with BERT's warm-up, decay and clipping."""

from collections.abc import Sequence

import tensorflow as tf

BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-8
WEIGHT_DECAY = 0.01
MAX_GRADIENT_NORM = 1.0
WARMUP_SHARE = 0.1
RECENCY = 8  # the running average lags behind by a ninth of the steps so far


def schedule(progress: float) -> float:
    """The share of the peak rate at `progress`, from 0 to 1, through the run: up in a line, then down in one."""
    return min(progress / WARMUP_SHARE, (1 - progress) / (1 - WARMUP_SHARE))


class AdamW:
    def __init__(self, variables: Sequence[tf.Variable], peak_rates: Sequence[float], averaged: bool = False) -> None:
        """`averaged` keeps a running average of each variable, which has less of the noise of the last steps."""
        self.variables, self.peak_rates = variables, peak_rates
        self.means = [tf.Variable(tf.zeros_like(variable)) for variable in variables]
        self.squares = [tf.Variable(tf.zeros_like(variable)) for variable in variables]
        self.steps = tf.Variable(0.0)
        self.averages = [tf.Variable(tf.identity(variable)) for variable in variables if averaged]

    def apply(self, gradients: Sequence[tf.Tensor], rate_share: tf.Tensor, skip_overflow: bool = False) -> tf.Tensor:
        """One update. Returns whether the gradients were finite; with `skip_overflow`, nothing changes when not."""
        norm = tf.linalg.global_norm(gradients)
        finite = tf.math.is_finite(norm)

        def set_to(variable: tf.Variable, value: tf.Tensor) -> None:
            variable.assign(tf.where(finite, value, variable) if skip_overflow else value)

        clip = MAX_GRADIENT_NORM / tf.maximum(norm, MAX_GRADIENT_NORM)
        step = self.steps + 1
        mean_bias, square_bias = 1 / (1 - BETA_1**step), 1 / (1 - BETA_2**step)  # both averages start at zero
        set_to(self.steps, step)
        state = zip(self.variables, gradients, self.peak_rates, self.means, self.squares, strict=True)
        for variable, gradient, peak_rate, mean, square in state:
            set_to(mean, BETA_1 * mean + (1 - BETA_1) * clip * gradient)
            set_to(square, BETA_2 * square + (1 - BETA_2) * tf.square(clip * gradient))
            update = mean * mean_bias / (tf.sqrt(square * square_bias) + EPSILON)
            if variable.shape.rank > 1:  # matrices only: not biases, nor LayerNorm
                update += WEIGHT_DECAY * variable
            set_to(variable, variable - peak_rate * rate_share * update)
        for average, variable in zip(self.averages, self.variables, strict=False):  # polynomial-decay averaging
            set_to(average, average + (variable - average) * (RECENCY / (step + RECENCY - 1)))
        return finite
