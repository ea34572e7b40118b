"""The four commands. Each imports TensorFlow only once its flags are known to be good."""

import importlib
import json
import logging
import os
import sys
import tempfile
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tfbert.config import PRECISIONS, FileOptions, Options, ReadOptions, TrainOptions, option
from tfbert.corpora import inputs, splits

if TYPE_CHECKING:
    from tfbert.predictor import Predictor


@dataclass(frozen=True, kw_only=True)
class _ModelOptions(Options):
    model: str = option("", "A Hugging Face model name or a folder.")


@dataclass(frozen=True, kw_only=True)
class _RunOptions(_ModelOptions):
    precision: str = option("float32", "The number format to compute in.", choices=PRECISIONS)


@dataclass(frozen=True, kw_only=True)
class PredictOptions(FileOptions, _RunOptions):
    input: str | None = option(None, "A .jsonl file, or any other with one text a line. Default: standard input.")
    top_k: int | None = option(None, "how many answers to give at most. Default: 3.", 1, task="qa")


@dataclass(frozen=True, kw_only=True)
class EvaluateOptions(ReadOptions, _RunOptions):
    data: str = option("", "A labelled file.")
    json: bool = option(False, "Print the scores as JSON.")


@dataclass(frozen=True, kw_only=True)
class ExportOptions(_ModelOptions):
    output: str = option("", "The server's model folder. The export goes into <output>/<next version>.")


def train(task: str, options: TrainOptions) -> None:
    data = splits.read(task, options)
    _import_tensorflow()
    from tfbert.training.run import run

    predictor, metrics = run(task, data, options)
    for split in "dev", "test":
        if split in metrics:
            print(f"{split}: {predictor.task.describe(metrics[split])}")


def predict(options: PredictOptions) -> None:
    predictor = _load(options.model, options.precision)
    keys = predictor.task.input_names
    for records in inputs.record_batches(options.input, keys, options.encoding):
        results = predictor.stream((tuple(record[key] for key in keys) for record in records), options.top_k)
        for record, result in zip(records, results, strict=True):
            print(json.dumps(record | predictor.task.to_json(result), ensure_ascii=False))
        sys.stdout.flush()


def evaluate(options: EvaluateOptions) -> None:
    predictor = _load(options.model, options.precision)
    scores = predictor.evaluate(options.data, encoding=options.encoding, tag_column=options.tag_column)
    print(json.dumps(scores, ensure_ascii=False) if options.json else predictor.task.describe(scores))


def export(options: ExportOptions) -> None:
    print(_load(options.model, "float32").export(options.output))


def _load(model: str, precision: str) -> "Predictor":
    _import_tensorflow()
    from tfbert.predictor import load

    return load(model, precision)


def _import_tensorflow() -> None:
    """Quietly. It writes to descriptor 2 before it reads its own log level."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    stderr = os.dup(2)
    with tempfile.TemporaryFile() as sink:
        os.dup2(sink.fileno(), 2)
        try:
            importlib.import_module("tensorflow").config.list_logical_devices()
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
    for name in "tensorflow", "absl":
        logging.getLogger(name).setLevel(logging.ERROR)
