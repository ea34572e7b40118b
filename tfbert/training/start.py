"""Where a run starts: its tokeniser, its task and its first weights."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfbert import pretrained
from tfbert.config import SCRATCH, TrainOptions
from tfbert.corpora.examples import Example, batches, sample
from tfbert.corpora.splits import Splits
from tfbert.errors import UserError, log
from tfbert.model import BERT
from tfbert.predictor import Predictor
from tfbert.tasks import TRAINABLE, Task, Trainable
from tfbert.text.tokenizer import Tokenizer
from tfbert.training import recipe, scratch

_VOCABULARY_EXAMPLES = 100_000  # that a new vocabulary is learned from


def set_up(task_name: str, data: Splits, options: TrainOptions) -> tuple[Predictor, str | Path]:
    """The model before training, and the name of where it starts."""
    start = options.model or recipe.choose_model(_texts(sample(data.train, 2000)))
    if start != SCRATCH:
        log.info(f"Starting from {start}" + ("" if options.model else ", which suits this text; --model sets another."))
    task = task_for(task_name, data, options, start)
    model = scratch.build(task) if start == SCRATCH else BERT.from_pretrained(start, labels=task.labels, head=task.head)
    return Predictor(model, task), start


def task_for(task_name: str, data: Splits, options: TrainOptions, start: str | Path) -> Trainable:
    kind = TRAINABLE[task_name]
    if start == SCRATCH:
        tokenizer = Tokenizer.train(_texts(sample(data.train, _VOCABULARY_EXAMPLES)))
        return kind.for_training(tokenizer, options.max_seq_len or kind.default_window, data, options)
    longest = pretrained.Checkpoint(start).config.max_seq_len
    window = options.max_seq_len or min(kind.default_window, longest)
    if window > longest:
        raise UserError(
            f"--max_seq_len={window} is more than the {longest} positions of {start}. Longer texts need no flag."
        )
    return kind.for_training(Tokenizer.from_pretrained(start), window, data, options)


def _texts(examples: Sequence[Example]) -> list[str]:
    return [text for example in examples for text in example.inputs]


def measure(task: Task, examples: Sequence[Example]) -> tuple[np.ndarray, float]:
    """Each example's length in pieces, and the share of all those pieces that are [UNK]."""
    lengths, unknown = [], 0
    for batch in batches(examples):
        columns = list(zip(*(example.inputs for example in batch), strict=True))[: len(task.required_names)]
        ids = [task.tokenizer.tokenize(column).ids for column in columns]
        lengths.append(sum(part.row_lengths().numpy() for part in ids))
        unknown += sum(int(np.count_nonzero(part.values == task.tokenizer.unk_id)) for part in ids)
    joined = np.concatenate(lengths)
    return joined, unknown / max(int(joined.sum()), 1)
