"""A trained model in use: predict, evaluate, export, save."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tfbert import export, folders, hardware
from tfbert.config import ReadOptions, check_length
from tfbert.corpora import splits
from tfbert.errors import UserError
from tfbert.model import BERT
from tfbert.tasks import TASKS, Task
from tfbert.tasks.base import Row
from tfbert.text.tokenizer import Tokenizer, to_tensor

BATCH_CHARS = 32_000


class Predictor:
    """A model, and the task that turns text into its input and its output into results."""

    def __init__(self, model: BERT, task: Task) -> None:
        if task.tokenizer.vocab_size > model.config.input_vocab_size:
            raise UserError(
                f"The vocabulary has {task.tokenizer.vocab_size:,} pieces, but the model has vectors for only "
                f"{model.config.input_vocab_size:,}. They come from different checkpoints."
            )
        self.model, self.task = model, task
        self._serve = export.serving_function(model, task)

    def predict(self, inputs: Iterable[Any], top_k: int | None = None) -> list[Any]:
        """One result for each input, in order.

        NER: a string gives a list of `Entity`. QA: a (question, context) gives its `top_k` best `Answer`s.
        """
        return list(self.stream(inputs, top_k))

    def stream(self, inputs: Iterable[Any], top_k: int | None = None) -> Iterator[Any]:
        """`predict` for inputs without end: it reads only a batch ahead of the results."""
        for row, strings in self._rows(inputs):
            yield self.task.top(self.task.result(row, *strings), top_k)

    def _rows(self, inputs: Iterable[Any]) -> Iterator[tuple[Row, tuple[str, ...]]]:
        if isinstance(inputs, str):
            raise UserError("Give a list of inputs, not one string: predict([text]).")
        checked = (self._strings(item, f"Input {i}") for i, item in enumerate(inputs))
        for batch in splits.batches(checked, BATCH_CHARS, lambda strings: sum(map(len, strings))):
            outputs = self._serve(*map(to_tensor, zip(*batch, strict=True)))
            arrays = {name: tensor.numpy() for name, tensor in outputs.items()}
            for i, strings in enumerate(batch):
                yield {name: array[i] for name, array in arrays.items()}, strings

    def _strings(self, item: Any, place: str) -> tuple[str, ...]:
        if isinstance(item, dict):
            item = [item.get(name) for name in self.task.input_names]
        strings = tuple(item) if isinstance(item, tuple | list) else (item,)
        if len(strings) != len(self.task.input_names) or not all(isinstance(string, str) for string in strings):
            raise UserError(f"{place} must be a string for each of {list(self.task.input_names)}, not {item!r:.60}.")
        for string in strings:
            check_length(string, place)
        return strings

    def evaluate(self, data: str | Path, **options: Any) -> dict[str, Any]:
        """Scores on a labelled file. `options` are the fields of `ReadOptions`."""
        checked = ReadOptions(**options)
        checked.check_task(self.task.name)
        return self.score(splits.READERS[self.task.name](Path(data).expanduser(), checked))

    def score(self, examples: Sequence[splits.Example]) -> dict[str, Any]:
        return self.task.score(examples, self.predict(example.inputs for example in examples))

    def calibrate(self, examples: Sequence[splits.Example]) -> dict[str, Any]:
        """Score a dev set, after letting the task settle what it chooses there, such as a threshold."""
        rows = self.task.calibrate(examples, lambda: [row for row, _ in self._rows(e.inputs for e in examples)])
        return self.task.score(examples, [self.task.result(r, *e.inputs) for r, e in zip(rows, examples, strict=True)])

    def export(self, folder: str | Path) -> Path:
        """Write a float32 SavedModel to `folder`/<next version>, and return that path."""
        return export.write(self.model, self.task, Path(folder).expanduser())

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Write a model folder, for `load` and for transformers."""
        folder = Path(folder).expanduser()
        folders.check_output(folder, overwrite)
        with folders.replacing(folder) as stage:
            self.model.save_pretrained(stage)
            self.task.tokenizer.save_pretrained(stage)
            folders.write_settings(stage, self.task.settings())


def load(name: str | Path, precision: str = "float32") -> Predictor:
    """Open a Hugging Face model name or a run's folder. The task follows from the model's head."""
    policy = hardware.policy(precision)
    settings = folders.read_settings(folders.find(name))
    model = BERT.from_pretrained(name, dtype=policy)
    if not model.config.labels:
        raise UserError(f"{name} has no head for a task that tfbert knows. Train one with `tfbert train`.")
    (kind,) = (kind for kind in TASKS.values() if kind.head == model.config.head)
    window = settings.get("window", min(kind.default_window, model.config.max_seq_len))
    return Predictor(model, kind.for_model(Tokenizer.from_pretrained(name), window, model.config, settings))
