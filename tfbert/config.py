"""Settings, as plain data: a model's sizes, and what a training run is asked to do."""

import math
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from tfbert.errors import UserError

MAX_TEXT_CHARS = 2_000_000
PRECISIONS = ("auto", "float32", "bfloat16", "float16", "int8")
POOLINGS = ("mean", "cls", "max", "tokens")
# A tag for each token; the start and end of a span; a class for the whole text; the piece that a mask hides.
HEADS = ("tags", "span", "class", "words")
SCRATCH = "scratch"
SPAN_LABELS = ("start", "end")


@dataclass(frozen=True)
class BertConfig:
    """Everything that shapes a `BERT`. The fields are its constructor's arguments, in order."""

    n_layers: int
    d_model: int
    n_heads: int
    dff: int
    input_vocab_size: int
    target_vocab_size: int | None = None  # None: no head, the model returns hidden states
    max_seq_len: int = 512
    drop_rate: float = 0.1
    attention_drop_rate: float | None = None  # None: the same as drop_rate
    positions: str = "sinusoidal"  # or "learned"
    type_vocab_size: int = 2  # 0: no type embedding, as in DistilBERT
    pad_id: int = 0
    norm_epsilon: float = 1e-12
    labels: tuple[str, ...] | None = None  # a name for each of the head's outputs
    head: str = "tags"  # one of HEADS
    multi_label: bool = False  # whether the classes are independent, with a sigmoid for each
    pooler_activation: str = "tanh"  # between [CLS] and a "class" head
    family: str = "bert"  # whose names the weights get when they are saved

    def __post_init__(self) -> None:
        sizes = ["n_layers", "d_model", "n_heads", "dff", "input_vocab_size", "max_seq_len"]
        for name in sizes + ["target_vocab_size"] * (self.target_vocab_size is not None):
            if getattr(self, name) < 1:
                raise UserError(f"{name} must be at least 1, not {getattr(self, name)}.")
        if not 0 <= self.drop_rate < 1:
            raise UserError(f"drop_rate must be at least 0 and below 1, not {self.drop_rate}.")
        if self.positions not in ("sinusoidal", "learned"):
            raise UserError(f"positions must be 'sinusoidal' or 'learned', not {self.positions!r}.")
        if self.head not in HEADS:
            raise UserError(f"head must be one of {', '.join(HEADS)}, not {self.head!r}.")
        if self.head != "tags" and (self.head == "words") != (self.target_vocab_size is None):
            raise UserError(f"head={self.head!r} does not go with target_vocab_size={self.target_vocab_size}.")
        if self.labels is not None:
            object.__setattr__(self, "labels", tuple(self.labels))  # JSON gives a list
            if len(self.labels) != self.target_vocab_size:
                raise UserError(f"{len(self.labels)} labels do not fit target_vocab_size={self.target_vocab_size}.")


def option(default: Any, help: str, least: int | None = None, choices: tuple[str, ...] = (), task: str = "") -> Any:
    """A field of `Options`. A default of "" makes it required; `task` keeps it to that task."""
    help = f"{task.upper()}: {help}" if task else help
    help += f" One of: {', '.join(choices)}." if choices else ""
    return field(default=default, metadata={"help": help, "least": least, "choices": choices, "task": task})


@dataclass(frozen=True, kw_only=True)
class Options:
    """Each field of a subclass is both a keyword in Python and a flag of a command."""

    def __post_init__(self) -> None:
        for spec in fields(self):
            value, least, choices = getattr(self, spec.name), spec.metadata["least"], spec.metadata["choices"]
            if spec.default == "" and not value:
                raise UserError(f"--{spec.name} is needed. {spec.metadata['help']}")
            if value is not None and least is not None and value < least:
                raise UserError(f"--{spec.name} must be at least {least}, not {value}.")
            if choices and value is not None:
                check_choice(spec.name, value, choices)

    def check_task(self, task: str) -> None:
        if task == "mlm" and getattr(self, "self_distill", False):
            raise UserError("--self_distill is not for the task mlm, which hides other words in each epoch.")
        for spec in fields(self):
            if spec.metadata["task"] not in ("", task) and getattr(self, spec.name) != spec.default:
                raise UserError(f"--{spec.name} is for the task {spec.metadata['task']}, not {task}.")


@dataclass(frozen=True, kw_only=True)
class FileOptions(Options):
    encoding: str = option("utf-8", "The text encoding of the files.")


@dataclass(frozen=True, kw_only=True)
class ReadOptions(FileOptions):
    """How to read a labelled file."""

    tag_column: int | None = option(None, "which column holds the tags, from 1. Default: by content.", 1, task="ner")
    offsets: str = option("auto", "what spans count in.", choices=("auto", "code_points", "utf16"), task="ner")
    text_column: str | None = option(None, "the text's column, by name or from 1.", task="classifier")
    pair_column: str | None = option(None, "the column of the second text of a pair.", task="classifier")
    label_column: str | None = option(None, "the label's column.", task="classifier")
    labels: str | None = option(None, "The names of labels that the file gives as numbers, from 0: O,B-PER,I-PER.")

    @property
    def label_names(self) -> list[str]:
        return [name.strip() for name in self.labels.split(",")] if self.labels else []


@dataclass(frozen=True, kw_only=True)
class TrainOptions(ReadOptions):
    """What a run is asked to do. `training.recipe` fills in the fields left at None."""

    data: str | Path = option("", "A folder with train, dev and test files, or one file to hold a dev set out of.")
    eval_data: str | Path | None = option(None, "The dev file.")
    model: str | Path | None = option(
        None, "A Hugging Face name, a folder or 'scratch'. Default: the BERT that suits the data's script."
    )
    output: str | Path | None = option(None, "The run's folder. Default: runs/<task>-<name of the data>.")
    overwrite: bool = option(False, "Replace the model that --output already holds.")
    epochs: int | None = option(None, "Passes over the data. Default: by the size of the data.", 1)
    batch_size: int | None = option(None, "Examples per update, on average. Default: by the size of the data.", 1)
    learning_rate: float | None = option(None, "The peak rate. Default: by the width of the model.")
    max_seq_len: int | None = option(None, "Pieces per window; longer texts get several. Default: by the task.", 8)
    seed: int = option(0, "The same seed gives the same weights.", 0)
    limit: int | None = option(None, "Keep only the first N training examples.", 1)
    precision: str = option("auto", "The number format to compute in.", choices=PRECISIONS)
    freeze_encoder: bool = option(False, "Train the head alone.")
    frozen_layers: int | None = option(
        None, "Keep this many of the lowest layers, and the embeddings, as they are. Default: by task and model.", 0
    )
    crf: bool | None = option(None, "learn the transitions between tags too. Default: only from scratch.", task="ner")
    class_weights: str = option("none", "how rare classes count.", choices=("none", "balanced"), task="classifier")
    ensemble: int | None = option(None, "Score the last K epochs together, and keep their mean if it is better.", 2)
    ensemble_weights: str = option("score", "How much each of those epochs counts.", choices=("score", "equal"))
    self_distill: bool = option(False, "Learn from the ensemble of the epochs so far, besides the labels.")
    augment: bool = option(False, "edit the words around the answer in half of the contexts.", task="qa")
    synonyms: str | Path | None = option(None, "for --augment, a file of synonyms. Default: WordNet.", task="qa")
    accumulate: int = option(1, "Compute each batch in this many parts, to need less memory.", 1)
    recompute: bool = option(False, "Compute each layer again in the backward pass, to need less memory.")
    checkpoint_seconds: float | None = option(None, "Time between checkpoints. Default: 2 minutes, or more.", 0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.learning_rate is not None and not 0 < self.learning_rate < math.inf:
            raise UserError(f"--learning_rate must be above 0, not {self.learning_rate}.")
        if self.frozen_layers and self.freeze_encoder:
            raise UserError("--freeze_encoder freezes every layer. Give either it or --frozen_layers.")
        if self.synonyms and not self.augment:
            raise UserError("--synonyms does nothing without --augment.")
        if self.epochs and self.epochs < max(self.ensemble or 0, 2 * self.self_distill):
            raise UserError("--ensemble=K needs at least K --epochs, and --self_distill at least 2.")
        if self.seed >= 2**32:
            raise UserError(f"--seed must be below {2**32}, not {self.seed}.")


def check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise UserError(f"--{name} must be one of {', '.join(choices)}, not {value!r}.")


def check_length(text: str, place: str) -> None:
    if len(text) > MAX_TEXT_CHARS:
        raise UserError(f"{place}: the text is over the limit of {MAX_TEXT_CHARS:,} characters. Split it.")
