"""What a task must decide."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import tensorflow as tf

from tfbert.config import BertConfig, TrainOptions
from tfbert.corpora.splits import Splits
from tfbert.text.tokenizer import Tokenizer
from tfbert.text.windows import Windows


class Task(ABC):
    """`windows`, `loss` and `decode` are graph code. Training, prediction and the export all go through them."""

    name: ClassVar[str]
    input_names: ClassVar[tuple[str, ...]]  # the strings that make one input
    main_score: ClassVar[str]  # the key of `score` by which the best epoch is chosen
    default_window: ClassVar[int]

    def __init__(self, tokenizer: Tokenizer, labels: Sequence[str], window: int) -> None:
        self.tokenizer = tokenizer
        self.labels = tuple(labels)  # one for each output of the head
        self.window = window
        self.variables: list[tf.Variable] = []  # what the task learns besides the model

    @classmethod
    @abstractmethod
    def for_training(cls, tokenizer: Tokenizer, window: int, splits: Splits, options: TrainOptions) -> Self:
        """The task that this data calls for."""

    @classmethod
    @abstractmethod
    def for_model(cls, tokenizer: Tokenizer, window: int, config: BertConfig, settings: dict[str, Any]) -> Self | None:
        """The task of a stored model; None if its head is another task's. An imported model has no `settings`."""

    def settings(self) -> dict[str, Any]:
        """What to store with the model, as JSON."""
        return {"task": self.name, "window": self.window}

    @abstractmethod
    def windows(self, *inputs: tf.Tensor) -> Windows:
        """What the model reads, from one tensor of strings for each of `input_names`."""

    def vary(self, examples: Sequence[Any], rng: np.random.Generator) -> Sequence[Any]:
        """The examples as one epoch should see them."""
        return examples

    @abstractmethod
    def targets(self, examples: Sequence[Any], windows: Windows) -> tf.Tensor:
        """[positions, ...] of int32, negative where there is nothing to learn."""

    @abstractmethod
    def loss(self, logits: tf.Tensor, targets: tf.Tensor, position_ids: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The summed loss of packed rows, and the count to divide it by. The targets of padding are -1."""

    @abstractmethod
    def decode(self, logits: tf.Tensor, windows: Windows) -> dict[str, tf.Tensor]:
        """From logits [positions, labels] to the SavedModel's outputs: dense, with one row for each input."""

    @abstractmethod
    def result(self, row: dict[str, np.ndarray], *inputs: str) -> Any:
        """One row of `decode`'s outputs, as `predict` returns it."""

    @abstractmethod
    def to_json(self, result: Any) -> dict[str, Any]:
        """What a result adds to its line of output."""

    @abstractmethod
    def score(self, examples: Sequence[Any], results: Sequence[Any]) -> dict[str, Any]:
        """Metrics, as JSON."""

    @abstractmethod
    def describe(self, scores: dict[str, Any]) -> str:
        """Metrics for a person to read. The first line is a summary."""
