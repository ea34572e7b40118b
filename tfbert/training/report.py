"""A run's pictures: TensorBoard's log, and report.html."""

import base64
import heapq
import io
import shlex
import time
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfbert import display, folders, hardware
from tfbert.config import TrainOptions
from tfbert.tasks import Trainable

N_MISTAKES = 20
_MOST_CONFUSED = 25  # labels in the matrix


class Mistake(NamedTuple):
    confidence: float
    expected: display.Drawing
    predicted: display.Drawing


class Board:
    """TensorBoard's event file, written with TensorFlow alone."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(exist_ok=True)
        for old in folder.glob("events.out.tfevents.*.tfbert"):  # a resumed run writes its whole history again
            old.unlink()
        with hardware.file_errors(folder):
            self._writer = tf.io.TFRecordWriter(str(folder / f"events.out.tfevents.{time.time():.0f}.tfbert"))
        self._write(file_version="brain.Event:2")

    def add(self, group: str, scores: dict[str, Any], step: int) -> None:
        values = [{"tag": f"{group}/{name}", "simple_value": x} for name, x in scores.items() if isinstance(x, float)]
        self._write(step=step, summary={"value": values})

    def _write(self, **event: Any) -> None:
        with hardware.file_errors(self._folder):
            self._writer.write(tf.compat.v1.Event(wall_time=time.time(), **event).SerializeToString())
            self._writer.flush()


def worst_mistakes(task: Trainable, examples: Sequence[Any], results: Sequence[Any]) -> list[Mistake]:
    confidences = (task.mistake(*pair) for pair in zip(examples, results, strict=True))
    worst = heapq.nlargest(N_MISTAKES, ((sure, i) for i, sure in enumerate(confidences) if sure is not None))
    return [Mistake(sure, examples[i].drawing(), task.draw(results[i], *examples[i].inputs)) for sure, i in worst]


def command(task: str, options: TrainOptions) -> str:
    words = ["tfbert", "train", task]
    for spec in fields(options):
        if (value := getattr(options, spec.name)) != spec.default:
            words.append(
                f"--{'' if value else 'no'}{spec.name}" if isinstance(value, bool) else f"--{spec.name}={value}"
            )
    return shlex.join(words)


def write(
    folder: Path,
    task: Trainable,
    options: TrainOptions,
    metrics: dict[str, Any],
    losses: Sequence[float],
    mistakes: Sequence[Mistake],
) -> None:
    dev, epochs = metrics.get("dev", {}), metrics["epochs"]
    by_label = dev.get("per_type") or dev.get("per_class") or {}
    confusion = dev.get("confusion", {})
    labels = sorted({*confusion, *(label for row in confusion.values() for label in row)})
    labels = sorted(sorted(labels, key=lambda label: -sum(confusion.get(label, {}).values()))[:_MOST_CONFUSED])
    means = np.array_split(np.array([np.arange(1, len(losses) + 1), losses]), min(len(losses), 100) or 1, axis=1)
    scores = [epoch["dev"][task.main_score] for epoch in epochs]
    page = display.render(
        "report.html",
        metrics=metrics,
        summaries={name: task.describe(metrics[name]).splitlines()[0] for name in ("dev", "test") if name in metrics},
        charts={
            "Training loss": _chart("step", "loss", [part.mean(axis=1) for part in means if part.size]),
            "Dev score": _chart("epoch", task.main_score.replace("_", " "), list(enumerate(scores, 1))),
        },
        by_label=by_label,
        confusion=confusion,
        labels=labels,
        mistakes=mistakes,
        settings={name: metrics[name] for name in ("model", "precision", "seed", "train_examples")} | metrics["recipe"],
        command=command(task.name, options),
    )
    with folders.writing(folder / folders.REPORT) as path:
        path.write_text(page, encoding="utf-8")


def _chart(x_name: str, y_name: str, points: Sequence[Any]) -> str:
    """As a data URL. It holds none of the user's text, so it needs no fonts for that."""
    from matplotlib.figure import Figure  # slow to import
    from matplotlib.ticker import MaxNLocator

    figure, picture = Figure(figsize=(4.6, 2.8), layout="constrained"), io.BytesIO()
    axes = figure.subplots()
    axes.plot(*zip(*points, strict=True), color="#2563eb", marker="o" if len(points) < 30 else "", markersize=4)
    axes.set(xlabel=x_name, ylabel=y_name)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    figure.savefig(picture, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()
