"""One class for a text or a pair of texts, read from [CLS]."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf

from tfbert import metrics
from tfbert.config import BertConfig, TrainOptions
from tfbert.corpora import classes
from tfbert.corpora.classes import Labelled, key_of
from tfbert.corpora.examples import sample
from tfbert.corpora.splits import Splits
from tfbert.display import Drawing
from tfbert.errors import log
from tfbert.tasks.base import Row, Rows, Trainable
from tfbert.text.ops import put_back
from tfbert.text.tokenizer import Tokenizer
from tfbert.text.windows import Windows, split_pairs

_LEAST_WINDOW = 128
_MOST_PRINTED = 12  # classes in a confusion matrix


class Classification(NamedTuple):
    label: str
    scores: dict[str, float]


class Classifier(Trainable):
    name = "classifier"
    head = "class"
    input_names = ("text", "text_pair")
    main_score = "macro_f1"
    default_window = 512
    default_epochs = 3
    frozen_share = 0.5
    imbalance_remedy = "Add --class_weights=balanced."

    def __init__(
        self, tokenizer: Tokenizer, labels: Sequence[str], window: int, pairs: bool = False, multi_label: bool = False
    ) -> None:
        super().__init__(tokenizer, labels, window)
        self.required_names = self.input_names[: 1 + pairs]
        self.multi_label = multi_label
        self.class_weights = np.ones(len(labels), np.float32)
        self._ids = {key_of(label): i for i, label in enumerate(labels)}

    @classmethod
    def for_training(cls, tokenizer: Tokenizer, window: int, splits: Splits, options: TrainOptions) -> Self:
        if not options.max_seq_len:  # attention costs by the width of a row, so short texts get narrow ones
            texts = zip(*(example.inputs for example in sample(splits.train, 2000)), strict=True)
            lengths = sum(tokenizer.tokenize(column).ids.row_lengths() for column in texts) + 4
            window = min(window, max(_LEAST_WINDOW, 2 ** int(np.ceil(np.log2(np.percentile(lengths, 95))))))
        counts = Counter(example.label for example in splits.train)
        task = cls(tokenizer, sorted(counts), window, pairs=any(example.pair for example in splits.train))
        if options.class_weights == "balanced":
            task.class_weights[:] = [counts.total() / len(counts) / counts[label] for label in task.labels]
        elif max(counts.values()) > 0.9 * counts.total():
            log.info(f"Over nine in ten examples are of one class. If the others are missed: {cls.imbalance_remedy}")
        return task

    @classmethod
    def for_model(cls, tokenizer: Tokenizer, window: int, config: BertConfig, settings: dict[str, Any]) -> Self:
        return cls(tokenizer, config.labels or (), window, settings.get("pairs", False), config.multi_label)

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"pairs": len(self.required_names) == 2}

    def windows(self, *inputs: tf.Tensor) -> Windows:
        first, second = map(self.tokenizer.tokenize, inputs)
        return split_pairs(self.tokenizer, first, second, self.window)

    def log_probs(self, logits: tf.Tensor, rows: Rows) -> tf.Tensor:
        return tf.math.log_sigmoid(logits) if self.multi_label else tf.nn.log_softmax(logits)

    # Training

    def targets(self, examples: Sequence[Labelled], windows: Windows) -> tf.Tensor:
        """Each window of a text has the text's class, on its [CLS]."""
        targets = np.full(len(windows.token), -1, np.int32)
        targets[windows.ids.row_starts()] = np.array([self._ids[key_of(e.label)] for e in examples])[windows.text]
        return tf.constant(targets)

    def loss(self, logits: tf.Tensor, targets: tf.Tensor, rows: Rows) -> tuple[tf.Tensor, tf.Tensor]:
        gold = tf.one_hot(targets, len(self.labels))  # all zeros for -1
        # By the count, not by the weights: those would cancel out in a batch of one class.
        return -tf.reduce_sum(gold * self.class_weights * self.log_probs(logits, rows)), tf.reduce_sum(gold)

    # Prediction

    def outputs(self, model: Any, rows: Rows) -> tf.Tensor:
        """At each [CLS] alone, which spares the last layer two thirds of its work."""
        is_cls = (rows["position_ids"] == 0) & (rows["sequence_ids"] > 0)
        picked = tf.cast(tf.where(tf.reshape(is_cls, [-1]))[:, 0], tf.int32)
        return put_back(self.log_probs(model(**rows, picked=picked), rows), picked, is_cls)

    def decode(self, outputs: tf.Tensor, windows: Windows, *inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        scores = tf.math.segment_mean(tf.exp(tf.gather(outputs, windows.ids.row_starts())), windows.text)
        return {"label": tf.gather(self.labels, tf.argmax(scores, axis=1)), "scores": scores}

    def result(self, row: Row, *inputs: str) -> Classification:
        scores = dict(zip(self.labels, row["scores"].tolist(), strict=True))
        return Classification(self.labels[row["scores"].argmax()], scores)

    def to_json(self, result: Classification) -> dict[str, Any]:
        return {"label": result.label, "scores": {label: round(score, 6) for label, score in result.scores.items()}}

    def draw(self, result: Classification, *inputs: str) -> Drawing:
        return classes.draw(inputs[0], inputs[1], f"{result.label} ({result.scores[result.label]:.0%})")

    # Scores

    def score(self, examples: Sequence[Labelled], results: Sequence[Classification]) -> dict[str, Any]:
        given = sorted({example.label for example in examples})
        names = {label: self._name(label) for label in given}
        if set(given) <= set(map(str, range(len(self.labels)))) and not any(map(str.isdecimal, self.labels)):
            names = {label: self.labels[int(label)] for label in given}
            log.info(f"The file's labels are numbers, taken as {', '.join(map('='.join, names.items()))}.")
        if unknown := set(names.values()) - set(self.labels):
            log.warning(f"The model has no label {', '.join(sorted(unknown))}; those examples count as missed.")
        return metrics.class_scores([names[e.label] for e in examples], [result.label for result in results])

    def _name(self, label: str) -> str:
        """The model's own spelling."""
        return self.labels[self._ids[key_of(label)]] if key_of(label) in self._ids else label

    def describe(self, scores: dict[str, Any]) -> str:
        summary = (
            "macro F1 {macro_f1:.2f}, accuracy {accuracy:.2f} on {examples:,} examples "
            "(majority: {majority_macro_f1:.2f}, {majority_accuracy:.2f})"
        )
        lines = [summary.format(**scores), *metrics.table(scores["per_class"], "examples")]
        if len(labels := scores["per_class"]) <= _MOST_PRINTED:
            lines.append("Predicted as each class, in the same order:")
            for gold, row in scores["confusion"].items():
                lines.append("".join(f"{row.get(label, 0):8,}" for label in labels) + f"  {gold}")
        return "\n".join(lines)

    def mistake(self, example: Labelled, result: Classification) -> float | None:
        return None if self._name(example.label) == result.label else result.scores[result.label]

    def collapse(self, examples: Sequence[Labelled], results: Sequence[Classification]) -> str | None:
        if len({result.label for result in results}) == 1 < len({example.label for example in examples}):
            return f"gives every text the label {results[0].label!r}"
        return None
