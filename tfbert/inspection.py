"""What a data set holds, and what is amiss in it, before any training. Without a model, it needs no TensorFlow."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from tfbert import display
from tfbert.config import ReadOptions, TrainOptions
from tfbert.corpora import annotations, classes, files, ner, records, splits, tables
from tfbert.corpora.examples import Example, sample

N_SHOWN = 3
_MOST_LABELS = 30  # that are printed


def guess_task(path: Path, encoding: str) -> str:
    """By the file's look alone, so that a damaged file gets its own reader's message."""
    lines = [line for batch in islice(files.line_batches(path, encoding), 8) for line in batch]
    if records.is_json(path, lines):
        found = records.read(path, files.read_lines(path, encoding))[:1000]
        keys = {key for _, record in found for key in record}
        if "paragraphs" in keys or {"question", "context"} <= keys:
            return "qa"
        if any(annotations.is_ner(record) for _, record in records.accepted(path, found, quiet=True)):
            return "ner"
        return "mlm" if keys <= {"text", "id", "meta", "title", "url"} else "classifier"
    headings = tables.headings(lines)
    if any({"question", "context"} <= names for names in headings):
        return "qa"
    if ner.looks_tagged(lines):
        return "ner"
    is_table = tables.find_separator(lines)[1] > 0.9 or any(len(names & classes.NAMES) > 1 for names in headings)
    return "classifier" if is_table or path.suffix.lower() in (".csv", ".tsv") else "mlm"


def inspect(
    data: str | Path, model: str | Path | None = None, task: str | None = None, **options: Any
) -> dict[str, Any]:
    """Figures for the training file, and under "dev" and "test" for those. `options` are those of `ReadOptions`."""
    checked, paths = ReadOptions(**options), splits.find(Path(data).expanduser(), need_train=False)
    task = task or guess_task(next(iter(paths.values())), checked.encoding)
    sets = splits.read_all(task, paths, checked)
    first, *others = sets
    figures = {name: _figures(examples, paths[name]) for name, examples in sets.items()}
    seen = {hash(example.inputs) for example in sets[first]}
    for name in others:
        figures[name]["also_in_train"] = sum(hash(example.inputs) in seen for example in sets[name])
    shown = sample(sets[first], N_SHOWN)
    figures[first]["shown"] = [display.for_terminal(example.drawing(), short=True) for example in shown]
    if model is not None:
        _add_pieces(figures, sets, shown, task, model)
    return {"task": task} | figures.pop(first) | figures


def _add_pieces(figures: dict, sets: dict, shown: Sequence[Example], task_name: str, model: str | Path) -> None:
    from tfbert.training import batches, start

    train = next(iter(sets.values()))
    options = TrainOptions(data=".", model=model)
    task = start.task_for(task_name, splits.Splits(train, train, []), options, model)
    for name, examples in sets.items():
        lengths, unknown = start.measure(task, examples)
        figures[name] |= {"pieces": spread(lengths), "unknown_percent": 100 * unknown}
    pieces, batcher = task.tokenizer.vocabulary.pieces, batches.Batcher(task)
    first_windows = [batcher.windows([example]).ids[0].numpy() for example in shown]
    next(iter(figures.values()))["shown_pieces"] = [[pieces[i] for i in ids] for ids in first_windows]


def _figures(examples: Any, path: Path) -> dict[str, Any]:
    versions: dict[int, int] = {}
    conflicting, lengths, labels = {}, [], Counter[str]()
    for example in examples:
        drawing, key = example.drawing(), hash(example.inputs)
        if versions.setdefault(key, version := hash((tuple(drawing.spans), drawing.caption))) != version:
            conflicting[key] = drawing.text[:80]
        lengths.append(len(drawing.text))
        labels.update(example.labels)
    return {
        "file": str(path),
        "format": examples.format,
        "examples": len(examples),
        "labels": dict(labels.most_common()),
        "characters": spread(lengths),
        "duplicates": len(examples) - len(versions),
        "conflicts": len(conflicting),
        "conflicting_texts": list(conflicting.values())[:N_SHOWN],
    }


def spread(lengths: Sequence[int] | np.ndarray) -> dict[str, int]:
    return dict(zip(("median", "p95", "max"), map(int, np.percentile(lengths, [50, 95, 100])), strict=True))


def describe(figures: dict[str, Any]) -> str:
    def lengths(unit: str, of: dict[str, int]) -> str:
        return "  length in {unit}: median {median:,}, 95% up to {p95:,}, longest {max:,}".format(unit=unit, **of)

    lines = [f"task: {figures['task']}"]
    for part in figures, *(figures[name] for name in ("dev", "test") if name in figures):
        lines += [
            "",
            "{file}: {examples:,} examples; {format}".format(**part),
            lengths("characters", part["characters"]),
        ]
        if "pieces" in part:
            lines.append(lengths("pieces", part["pieces"]) + f"; {part['unknown_percent']:.2f}% are [UNK]")
        lines.append("  {duplicates:,} duplicates; {conflicts:,} texts with conflicting labels".format(**part))
        lines += [f"    {text!r}" for text in part["conflicting_texts"]]
        if "also_in_train" in part:
            lines.append(f"  {part['also_in_train']:,} are in the first file too")
        total = sum(part["labels"].values())
        lines += [f"  {n:9,} {n / total:6.1%}  {label}" for label, n in islice(part["labels"].items(), _MOST_LABELS)]
        if len(part["labels"]) > _MOST_LABELS:
            lines.append(f"  and {len(part['labels']) - _MOST_LABELS:,} more labels, which --json lists")
    for i, shown in enumerate(figures["shown"]):
        lines += ["", re.sub(r"\s+", " ", shown)]
        if "shown_pieces" in figures:
            lines.append(f"  the model reads: {' '.join(figures['shown_pieces'][i])}")
    return "\n".join(lines)
