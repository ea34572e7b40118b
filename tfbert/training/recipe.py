"""The defaults: which model to start from, and how long and how fast to train it."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from tfbert import scripts
from tfbert.config import SCRATCH, BertConfig, TrainOptions
from tfbert.errors import UserError
from tfbert.tasks import Trainable

ENGLISH, ENGLISH_UNCASED = "google-bert/bert-base-cased", "google-bert/bert-base-uncased"
CHINESE = "google-bert/bert-base-chinese"
MULTILINGUAL = "google-bert/bert-base-multilingual-cased"
_ENGLISH_WORD = re.compile(r"(?i)the|of|and|to|for|with|was|that|you|my|from|at|it|what|this")

NEW_WEIGHTS_RATE = 1e-3  # a head or a CRF starts from nothing, and a fine-tuning rate would hardly move it
MAX_STEP_TOKENS = 4096  # unless --batch_size asks for more


def choose_model(texts: Sequence[str]) -> str:
    sample = " ".join(text[:1000] for text in texts)
    letters = [char for char in sample if char.isalpha()]
    ideographs = len(scripts.IDEOGRAPH.findall(sample))
    if ideographs > 0.3 * len(letters) and len(scripts.KANA.findall(sample)) < 0.1 * ideographs:
        return CHINESE
    words = re.findall(r"[^\W\d]+", sample)
    english_words = sum(bool(_ENGLISH_WORD.fullmatch(word)) for word in words)
    if sum(map(str.isascii, letters)) > 0.97 * len(letters) and english_words > 0.03 * len(words):
        return ENGLISH_UNCASED if sample.islower() else ENGLISH
    return MULTILINGUAL


@dataclass(frozen=True)
class Recipe:
    epochs: int
    batch_size: int
    learning_rate: float
    head_learning_rate: float
    rows: int  # a step's shape is [rows, width]
    width: int
    unknown_rate: float  # the share of training pieces that become [UNK]
    frozen_layers: int = 0  # the lowest ones; with any, the embeddings too
    averaged: bool = False  # whether the model that is scored and kept is a running average of the weights


def _frozen_layers(options: TrainOptions, config: BertConfig, task: Trainable) -> int:
    """A layer below all that learn has no backward pass, which is two thirds of its cost."""
    if options.frozen_layers is None:
        can_spare = config.n_layers >= 12 and config.d_model >= 768  # BERT-base and up
        own_recipe = options.learning_rate or options.freeze_encoder  # a rate from elsewhere is meant for all layers
        return int(task.frozen_share * config.n_layers) if can_spare and not own_recipe else 0
    if options.frozen_layers >= config.n_layers:
        raise UserError(
            f"--frozen_layers must be below the model's {config.n_layers} layers, not {options.frozen_layers}. "
            "--freeze_encoder trains the head alone."
        )
    return options.frozen_layers


def plan(
    options: TrainOptions, config: BertConfig, task: Trainable, n_examples: int, n_tokens: int, devices: int = 1
) -> Recipe:
    scratch, window = options.model == SCRATCH, task.window
    mean_length = n_tokens / n_examples
    # A small set needs its updates more than it needs their speed.
    batch_size = options.batch_size or (32 if n_examples >= 8000 else 16 if n_examples >= 1000 else 8)
    step_tokens = min(batch_size, n_examples) * mean_length
    if not options.batch_size and step_tokens > MAX_STEP_TOKENS:
        batch_size, step_tokens = math.ceil(MAX_STEP_TOKENS / mean_length), MAX_STEP_TOKENS
    rows = max(1, int(step_tokens // window))
    width = max(window, 8 * round(step_tokens / rows / 8))
    if not options.batch_size and rows < devices:  # a row for each
        batch_size, rows = round(devices * width / mean_length), devices

    # Narrower models want higher rates and more steps: 5e-5 at BERT-base's width, 5e-4 at 128.
    narrowness = 768 / config.d_model
    rate = 1e-3 if scratch else 5e-3 if options.freeze_encoder and task.labels else 5e-5 * narrowness**1.3
    frozen = _frozen_layers(options, config, task)
    # With half of the layers frozen, the rest learn at twice the rate, and averaging takes out the noise of that.
    doubled = 2 * frozen >= config.n_layers
    rate *= 1 + doubled
    least_epochs, least_steps, most_epochs = (
        (20, 6000, 60) if scratch else (task.default_epochs, 200 * narrowness**0.6, 25)
    )
    epochs = min(max(least_epochs, round(least_steps * rows * width / n_tokens)), most_epochs)
    epochs = max(epochs, options.ensemble or 0)
    rate = options.learning_rate or float(f"{rate:.1e}")
    head_rate = rate if options.learning_rate and options.freeze_encoder else max(rate, NEW_WEIGHTS_RATE)
    # From scratch, hiding pieces is what teaches a model to read the context of a name that it has never seen.
    unknown_rate = 0.2 if scratch and task.labels else 0
    return Recipe(options.epochs or epochs, batch_size, rate, head_rate, rows, width, unknown_rate, frozen, doubled)
