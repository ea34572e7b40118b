"""What a task must decide."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import tensorflow as tf

from tfbert.config import BertConfig, TrainOptions
from tfbert.corpora.splits import Splits
from tfbert.display import Drawing
from tfbert.errors import UserError
from tfbert.text.tokenizer import Tokenizer
from tfbert.text.windows import Windows

Rows = dict[str, tf.Tensor]  # packed rows, from `packing.model_inputs`
Row = dict[str, np.ndarray]  # one input's share of the outputs of `decode`


class Task(ABC):
    """From strings to results. `windows`, `outputs` and `decode` are graph code, shared with the export."""

    name: ClassVar[str]
    input_names: ClassVar[tuple[str, ...]]  # the strings that make one input
    default_window: ClassVar[int]

    def __init__(self, tokenizer: Tokenizer, labels: Sequence[str], window: int) -> None:
        self.tokenizer = tokenizer
        self.labels = tuple(labels)  # one for each output of the head
        self.window = window
        self.required_names = self.input_names  # the others are empty when they are left out
        self.output_size = len(labels)  # how many numbers `outputs` gives for a position
        self.variables: list[tf.Variable] = []  # what the task learns besides the model

    @classmethod
    @abstractmethod
    def for_model(cls, tokenizer: Tokenizer, window: int, config: BertConfig, settings: dict[str, Any]) -> Self:
        """The task of a stored model. An imported model has no `settings`."""

    def settings(self) -> dict[str, Any]:
        """What to store with the model, as JSON."""
        return {"task": self.name, "window": self.window}

    @abstractmethod
    def windows(self, *inputs: tf.Tensor) -> Windows:
        """What the model reads, from one tensor of strings for each of `input_names`."""

    @abstractmethod
    def outputs(self, model: Any, rows: Rows) -> tf.Tensor:
        """What `decode` needs of the model, [rows, width, output_size]."""

    @abstractmethod
    def decode(self, outputs: tf.Tensor, windows: Windows, *inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        """From outputs [positions, output_size] to the SavedModel's: dense, with one row for each input."""

    @abstractmethod
    def result(self, row: Row, *inputs: str) -> Any:
        """One row of `decode`'s outputs, as `predict` returns it."""

    def top(self, result: Any, k: int | None) -> Any:
        """The best `k` of a result that is a ranking."""
        if k is not None:
            raise UserError(f"top_k does not apply to the task {self.name}.")
        return result

    @abstractmethod
    def to_json(self, result: Any) -> dict[str, Any]:
        """What a result adds to its line of output."""

    @abstractmethod
    def draw(self, result: Any, *inputs: str) -> Drawing: ...


class Trainable(Task):
    """A task with right answers. `logits`, `log_probs` and `loss` are graph code."""

    head: ClassVar[str]  # its `BertConfig.head`
    main_score: ClassVar[str]  # the key of `score` by which the best epoch is chosen
    default_epochs: ClassVar[int]  # for fine-tuning on a large set
    frozen_share: ClassVar[float] = 0  # of a deep pretrained encoder: the lowest layers, which need not learn
    imbalance_remedy: ClassVar[str] = ""  # what to do when one label swamps the rest

    @classmethod
    @abstractmethod
    def for_training(cls, tokenizer: Tokenizer, window: int, splits: Splits, options: TrainOptions) -> Self:
        """The task that this data calls for."""

    def logits(self, model: Any, rows: Rows, training: bool = False) -> tf.Tensor:
        return model(**rows, training=training)

    def log_probs(self, logits: tf.Tensor, rows: Rows) -> tf.Tensor:
        return tf.nn.log_softmax(logits)

    def outputs(self, model: Any, rows: Rows) -> tf.Tensor:
        return self.log_probs(self.logits(model, rows), rows)

    def vary(self, examples: Sequence[Any], rng: np.random.Generator) -> Sequence[Any]:
        """The examples as one epoch should see them. Those that stay as they are stay the same objects."""
        return examples

    @abstractmethod
    def targets(self, examples: Sequence[Any], windows: Windows) -> tf.Tensor:
        """[positions, ...] of int32, negative where there is nothing to learn."""

    @abstractmethod
    def loss(self, logits: tf.Tensor, targets: tf.Tensor, rows: Rows) -> tuple[tf.Tensor, tf.Tensor]:
        """The summed loss of packed rows, and the count to divide it by. The targets of padding are -1."""

    def calibrate(self, examples: Sequence[Any], run: Callable[[], list[Row]]) -> list[Row]:
        """Settle what is chosen on dev, given a way to `run` the model on it. Returns the rows under that choice."""
        return run()

    @abstractmethod
    def score(self, examples: Sequence[Any], results: Sequence[Any]) -> dict[str, Any]:
        """Metrics, as JSON."""

    def merit(self, scores: dict[str, Any]) -> float:
        """How much a snapshot with these dev scores counts in an ensemble."""
        return scores[self.main_score]

    @abstractmethod
    def describe(self, scores: dict[str, Any]) -> str:
        """Metrics for a person to read. The first line is a summary."""

    @abstractmethod
    def mistake(self, example: Any, result: Any) -> float | None:
        """How sure a wrong result is, from 0 to 1; None for a right one."""

    @abstractmethod
    def collapse(self, examples: Sequence[Any], results: Sequence[Any]) -> str | None:
        """What the model does, as in "it finds no entity", if it says one thing where the data has several."""
