"""The commands. Each imports TensorFlow only once its flags and its data are known to be good."""

import gc
import importlib
import json
import logging
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfbert import display, inspection, outputs
from tfbert.config import POOLINGS, PRECISIONS, FileOptions, Options, ReadOptions, TrainOptions, option
from tfbert.corpora import inputs, splits
from tfbert.errors import UserError
from tfbert.process import quiet, without_collection, without_packages

if TYPE_CHECKING:
    from tfbert.predictor import Predictor


@dataclass(frozen=True, kw_only=True)
class _ModelOptions(Options):
    model: str = option("", "A Hugging Face model name or a folder.")


@dataclass(frozen=True, kw_only=True)
class _RunOptions(_ModelOptions):
    precision: str = option("float32", "The number format to compute in.", choices=PRECISIONS)


@dataclass(frozen=True, kw_only=True)
class _UseOptions(_ModelOptions):
    task: str | None = option(None, "What to do instead of the head's own task.", choices=("embedding", "mlm"))
    pooling: str | None = option(None, "Default: the checkpoint's, or mean.", choices=POOLINGS, task="embedding")
    layers: str | None = option(None, "the layers to join, such as -1,-2. Default: the last.", task="embedding")

    def choices(self) -> dict[str, Any]:
        try:
            layers = None if self.layers is None else [int(layer) for layer in self.layers.split(",")]
        except ValueError:
            raise UserError(f"--layers must be numbers with commas between, not {self.layers!r}.") from None
        return {"task": self.task, "pooling": self.pooling, "layers": layers}


@dataclass(frozen=True, kw_only=True)
class PredictOptions(FileOptions, _RunOptions, _UseOptions):
    input: str | None = option(None, "A .jsonl file, or any other with one text a line. Default: standard input.")
    output: str | None = option(None, "A new file: .npy for embeddings, else JSON Lines. Default: standard output.")
    top_k: int | None = option(None, "how many answers to give at most. Default: 3.", 1, task="qa")
    show: bool = option(False, "Print the texts with their labels, in colour on a terminal, instead of JSON.")
    attention: bool = option(False, "Add the attention weights of each layer and head.")


@dataclass(frozen=True, kw_only=True)
class EvaluateOptions(ReadOptions, _RunOptions):
    data: str = option("", "A labelled file.")
    json: bool = option(False, "Print the scores as JSON.")


@dataclass(frozen=True, kw_only=True)
class InspectOptions(ReadOptions):
    data: str = option("", "A file, or a folder with train, dev and test files.")
    model: str | None = option(None, "Count in this model's pieces too.")
    task: str | None = option(None, "Default: by the content.", choices=tuple(splits.READERS))
    json: bool = option(False, "Print the figures as JSON.")


@dataclass(frozen=True, kw_only=True)
class ExportOptions(_UseOptions):
    output: str = option("", "The server's model folder. The export goes into <output>/<next version>.")


def train(task: str, options: TrainOptions) -> None:
    data = splits.read(task, options)
    _import_tensorflow(join_workers=True)
    from tfbert.training.run import run

    predictor, metrics = run(task, data, options)
    for split in "dev", "test":
        if split in metrics:
            _print(f"{split}: {predictor.trainable_task.describe(metrics[split])}")


def predict(options: PredictOptions) -> None:
    with outputs.writer(options.output) as output:
        predictor = _load(options.model, precision=options.precision, **options.choices())
        colours = not options.output and sys.stdout.isatty() and not os.environ.get("NO_COLOR")
        for record, result in _results(predictor, options, output):
            if isinstance(output, outputs.Matrix):
                output.add(result)
            elif options.show:
                print(display.for_terminal(predictor.draw(record, result), colours), file=output)
            else:
                line = record | predictor.task.to_json(result)
                if options.attention:
                    found = predictor.attention(record)
                    line["attention"] = [{"pieces": p, "weights": w.astype(float).round(5).tolist()} for p, w in found]
                print(_json(line), file=output)


def _results(predictor: Predictor, options: PredictOptions, output: Any) -> Iterator[tuple[dict[str, Any], Any]]:
    batches = inputs.record_batches(options.input, predictor.task.required_names, options.encoding)
    for number, records in enumerate(batches):
        yield from zip(records, predictor.stream(records, options.top_k, once=number == 0), strict=True)
        output.flush()


def evaluate(options: EvaluateOptions) -> None:
    _import_tensorflow()
    from tfbert.predictor import task_of
    from tfbert.pretrained import Checkpoint

    task = task_of(Checkpoint(options.model))
    task = task if task in splits.READERS else "mlm"  # the one score of a model without a fine-tuned head
    (examples,) = splits.read_all(task, {"dev": Path(options.data).expanduser()}, options).values()
    predictor = _load(options.model, precision=options.precision, task=task)
    scores = predictor.score(examples)
    _print(_json(scores) if options.json else predictor.trainable_task.describe(scores))


def inspect(options: InspectOptions) -> None:
    if options.model:
        _import_tensorflow()
    reading = {spec.name: getattr(options, spec.name) for spec in fields(ReadOptions)}
    figures = inspection.inspect(options.data, options.model, options.task, **reading)
    _print(_json(figures) if options.json else inspection.describe(figures))


def export(options: ExportOptions) -> None:
    print(_load(options.model, **options.choices()).export(options.output))


def _json(value: Any) -> str:
    return display.harmless(json.dumps(value, ensure_ascii=False))


def _print(text: str) -> None:
    print(display.harmless(text))


def _load(model: str, **choices: Any) -> Predictor:
    _import_tensorflow()
    import tensorflow as tf

    from tfbert import hardware
    from tfbert.predictor import load

    # On a CPU, optimising the graph takes over a second and gains nothing.
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": not hardware.gpus()})
    with without_collection():
        return load(model, **choices)


def _import_tensorflow(join_workers: bool = False) -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with quiet(), without_collection(), without_packages("jax", "matplotlib", "pandas", "scipy", "sklearn"):
        tensorflow = importlib.import_module("tensorflow")
        if join_workers:  # which must come before the devices are set up
            importlib.import_module("tfbert.hardware").strategy()
        tensorflow.config.list_logical_devices()
        gc.freeze()  # modules live to the end, so no later collection need look through them
    for name in "tensorflow", "absl":
        logging.getLogger(name).setLevel(logging.ERROR)
