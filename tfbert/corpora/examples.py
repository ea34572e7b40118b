"""What the examples of every task have in common."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol

from tfbert.display import Drawing
from tfbert.errors import UserError


class Example(Protocol):
    @property
    def inputs(self) -> tuple[str, ...]:
        """The strings that the model reads."""

    @property
    def group(self) -> object:
        """Examples of one group stay on one side of a split."""

    @property
    def labels(self) -> Sequence[str]:
        """What it adds to the counts of labels."""

    def drawing(self) -> Drawing: ...


class Examples(list):
    """What a file holds, and the name of its format."""

    def __init__(self, examples: Iterable[Example], format: str) -> None:
        super().__init__(examples)
        self.format = format


class Unlabelled(UserError):
    """A file has texts and no labels, as the test files of competitions do."""


def sample[T](examples: Sequence[T], most: int) -> Sequence[T]:
    """At most `most`, evenly spaced."""
    return examples[:: -(-len(examples) // most) or 1]


def cost(strings: Sequence[str]) -> int:
    """How many characters one input counts as. An empty one is not free."""
    return sum(map(len, strings)) + 16


def batches[T](items: Iterable[T], chars: int = 500_000, strings: Any = lambda e: e.inputs) -> Iterator[list[T]]:
    """Consecutive items, about `chars` characters at a time, so that memory does not grow with their number."""
    batch: list[T] = []
    total = 0
    for item in items:
        batch.append(item)
        total += cost(strings(item))
        if total >= chars:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch
