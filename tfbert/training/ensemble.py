"""The last few epochs of a run as one model, and as its teacher: SD-SE-BERT's self-ensemble and self-distillation."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfbert.config import TrainOptions
from tfbert.model import BERT
from tfbert.predictor import Predictor
from tfbert.tasks import Trainable

DEFAULT_SIZE = 3
TEMPERATURE = 2.0


def distillation_weight(progress: float) -> float:
    """λ, as the teacher improves. Learned, as the paper has it, it would only fall: it multiplies a positive loss."""
    return 0.1 + 0.9 * progress


@dataclass(frozen=True)
class _Snapshot:
    merit: float
    weights: list[np.ndarray]  # the model's, then the task's; kept for --ensemble
    outputs: list[np.ndarray]  # softened probabilities for each training example; kept for --self_distill


class Snapshots:
    def __init__(self, predictor: Predictor, options: TrainOptions) -> None:
        self._predictor, self._options = predictor, options
        self._variables = [*predictor.model.weights, *(v for v in predictor.task.variables if v.trainable)]
        self._kept: deque[_Snapshot] = deque(maxlen=options.ensemble or DEFAULT_SIZE)

    def add(self, dev_scores: dict[str, Any], outputs: list[np.ndarray]) -> None:
        """Take one of the predictor as it is now."""
        weights = [variable.numpy() for variable in self._variables] if self._options.ensemble else []
        self._kept.append(_Snapshot(self._predictor.trainable_task.merit(dev_scores), weights, outputs))

    def state(self) -> tuple[list[float], dict[str, np.ndarray]]:
        """For a checkpoint: the merits, and the arrays by name."""
        arrays: dict[str, np.ndarray] = {}
        for i, snapshot in enumerate(self._kept):
            arrays |= {f"snapshot/{i}/weights/{j}": weight for j, weight in enumerate(snapshot.weights)}
            if snapshot.outputs:
                arrays[f"snapshot/{i}/outputs"] = np.concatenate(snapshot.outputs)
                arrays[f"snapshot/{i}/ends"] = np.cumsum(list(map(len, snapshot.outputs)))
        return [snapshot.merit for snapshot in self._kept], arrays

    def restore(self, merits: list[float], arrays: dict[str, np.ndarray]) -> None:
        for i, merit in enumerate(merits):
            weights = [array for name, array in arrays.items() if name.startswith(f"snapshot/{i}/weights/")]
            ends = arrays.get(f"snapshot/{i}/ends")
            outputs = [] if ends is None else np.split(arrays[f"snapshot/{i}/outputs"], ends[:-1])
            self._kept.append(_Snapshot(merit, weights, outputs))

    def shares(self) -> list[float]:
        merits = [snapshot.merit for snapshot in self._kept]
        if self._options.ensemble_weights == "equal" or not any(merits):
            merits = [1.0] * len(merits)
        return [merit / sum(merits) for merit in merits]

    def _mean(self, lists: Sequence[list[np.ndarray]]) -> list[Any]:
        shares = self.shares()
        return [sum(s * x for s, x in zip(shares, arrays, strict=True)) for arrays in zip(*lists, strict=True)]

    def teacher(self) -> list[np.ndarray]:
        """The ensemble's output for each training example; empty before the first snapshot."""
        return self._mean([snapshot.outputs for snapshot in self._kept])

    def average_weights(self) -> None:
        """Give the predictor the mean of the snapshots' weights."""
        for variable, mean in zip(self._variables, self._mean([s.weights for s in self._kept]), strict=True):
            variable.assign(mean)

    def ensemble(self) -> Predictor:
        """A predictor that runs every snapshot and takes the mean of their probabilities."""
        models = [self._predictor.model.copy("float32") for _ in self._kept]
        for model, snapshot in zip(models, self._kept, strict=True):
            model.set_weights(snapshot.weights[: len(model.weights)])
        task = self._predictor.trainable_task
        return Predictor(models[0], task, _Ensemble(models, self.shares(), task))


class _Ensemble:
    """Stands in for a `BERT` on packed rows."""

    def __init__(self, models: list[BERT], shares: list[float], task: Trainable) -> None:
        self._models, self._shares, self._task = models, shares, task

    def __call__(self, **rows: tf.Tensor) -> tf.Tensor:
        log_probs = tf.stack([self._task.log_probs(model(**rows), rows) for model in self._models], axis=-1)
        return tf.reduce_logsumexp(log_probs + tf.math.log(self._shares), axis=-1)
