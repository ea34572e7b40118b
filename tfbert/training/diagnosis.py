"""Whether a run has failed, and the likely cause."""

from collections import Counter
from dataclasses import dataclass

from tfbert.config import TrainOptions
from tfbert.corpora.examples import sample
from tfbert.corpora.splits import Splits
from tfbert.errors import UserError, log
from tfbert.tasks import Trainable
from tfbert.training import start

HOPELESS_UNKNOWN, HARMFUL_UNKNOWN = 0.5, 0.1  # shares of [UNK]
FAR = 5  # times the default rate, or a part of it
SWAMPED = 0.8  # the share of the commonest label
LEAST_DEV = 10  # fewer examples can all get one label by chance
FEW_STEPS = 100


class Failure(UserError):
    """A run that has not learned."""


@dataclass
class Doctor:
    task: Trainable
    data: Splits
    options: TrainOptions
    rate: float
    default_rate: float

    def __post_init__(self) -> None:
        self.unknown = start.measure(self.task, sample(self.data.train, 2000))[1]

    def check_vocabulary(self) -> None:
        if self.unknown > HOPELESS_UNKNOWN:
            raise Failure(f"The model cannot read this text. {self._vocabulary()}")
        if self.unknown > HARMFUL_UNKNOWN:
            log.warning(self._vocabulary())

    def bad_loss(self, loss: float, step: int) -> Failure:
        remedy = f"Try a --learning_rate below {self.rate:g}, or --precision=float32; else --model may be damaged."
        return Failure(f"The loss is {loss} at step {step}. {self._high_rate() or remedy}")

    def check_epoch(self, collapses: list[str | None], steps: int) -> None:
        """Many a healthy run says one thing for some epochs, so only a known cause stops one early."""
        lasting = len(collapses) > 1 and collapses[-2] and steps >= FEW_STEPS // 5
        if collapses[-1] and (lasting or steps >= FEW_STEPS) and self._high_rate():
            self.check_model(collapses[-1], steps)

    def check_model(self, collapse: str | None, steps: int) -> None:
        if not collapse or len(self.data.dev) < LEAST_DEV:
            return
        symptom = f"On the {len(self.data.dev):,} dev examples the model {collapse}."
        cut_short = steps < FEW_STEPS and (self.options.epochs or self.options.limit)
        if cut_short and not self._high_rate() and not self._swamped():
            log.warning(f"{symptom} The run had only {steps} updates; raise --epochs or --limit.")
            return
        causes = [self._high_rate(), self._swamped()]
        if self.unknown > HARMFUL_UNKNOWN:
            causes.append(self._vocabulary())
        if self.rate * FAR < self.default_rate:
            causes.append(f"The rate {self.rate:g} is far too low. Try --learning_rate={self.default_rate:g}.")
        if self.options.freeze_encoder:
            causes.append("A head alone may be too little for this data. Leave out --freeze_encoder.")
        last_resort = (
            f"No setting looks wrong. {len(self.data.train):,} examples and {steps:,} updates may be too few (raise "
            "--epochs, or start from a larger pretrained --model), or the labels may not follow from the text (look "
            "at them with `tfbert inspect`)."
        )
        raise Failure(f"{symptom} {' '.join(filter(None, causes)) or last_resort}")

    def _high_rate(self) -> str | None:
        if self.rate < FAR * self.default_rate:
            return None
        return (
            f"The rate {self.rate:g} is {self.rate / self.default_rate:,.3g} times the default for this model, which "
            f"wipes out what it knows. Try --learning_rate={self.default_rate:g}."
        )

    def _vocabulary(self) -> str:
        return (
            f"Its vocabulary turns {self.unknown:.0%} of the training text's pieces into [UNK]. Choose a --model for "
            "this language, or --model=scratch; if the text itself is garbled, check --encoding."
        )

    def _swamped(self) -> str | None:
        examples = sample(self.data.train, 10_000)
        counts = Counter(label for example in examples for label in example.labels[:1] or ["none"])
        label, count = counts.most_common(1)[0]
        if count < SWAMPED * len(examples) or not self.task.imbalance_remedy or self.options.class_weights != "none":
            return None
        return f"{count / len(examples):.0%} of the examples have the label {label!r}. {self.task.imbalance_remedy}"
