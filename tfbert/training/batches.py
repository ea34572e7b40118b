"""An epoch of examples as packed batches of one shape."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfbert.corpora import splits
from tfbert.tasks import Task
from tfbert.text import packing
from tfbert.text.tokenizer import STRINGS, to_tensor
from tfbert.text.windows import Windows

Batch = dict[str, np.ndarray]  # "targets", and the arguments of `BERT.call`; each [rows, width]


class Batcher:
    def __init__(self, task: Task) -> None:
        self.task = task
        self._windows = tf.function(task.windows, [STRINGS] * len(task.input_names), autograph=False)
        lengths, width = tf.TensorSpec([None], tf.int64), tf.TensorSpec([], tf.int32)
        self._best_fit = tf.function(packing.best_fit, [lengths, width], autograph=False)

    def windows(self, examples: Sequence[Any]) -> Windows:
        return self._windows(*map(to_tensor, zip(*(example.inputs for example in examples), strict=True)))

    def count_tokens(self, examples: Sequence[Any]) -> int:
        return sum(len(self.windows(part).ids.values) for part in splits.batches(examples))

    def pack(self, examples: Sequence[Any], width: int) -> Batch:
        with tf.device("CPU"):
            windows = self.windows(examples)
            rows = self._best_fit(windows.ids.row_lengths(), width)
            targets = rows.pack(self.task.targets(examples, windows), -1)
            return {name: x.numpy() for name, x in (packing.model_inputs(windows, rows) | {"targets": targets}).items()}

    def epoch(
        self, examples: Sequence[Any], rows: int, width: int, rng: np.random.Generator, unknown_rate: float = 0
    ) -> list[Batch]:
        examples = self.task.vary(examples, rng)
        shuffled = (examples[i] for i in rng.permutation(len(examples)))
        parts = [self.pack(part, width) for part in splits.batches(shuffled)]
        arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

        if unknown_rate:
            ids, tokenizer = arrays["token_ids"], self.task.tokenizer
            hidden = (rng.random(ids.shape) < unknown_rate) & ~np.isin(ids, [tokenizer.cls_id, tokenizer.sep_id])
            ids[hidden] = tokenizer.unk_id

        order = rng.permutation(len(arrays["targets"]))  # packing sorted them by length
        for name, array in arrays.items():
            empty_rows = np.full((-len(order) % rows, *array.shape[1:]), -1 if name == "targets" else 0, array.dtype)
            arrays[name] = np.concatenate([array[order], empty_rows])
        return [{name: array[i : i + rows] for name, array in arrays.items()} for i in range(0, len(order), rows)]
